import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import rollout, scripted

from marl_grid.envs import make_simulation
from marl_grid.envs.market.attacker import MOVES, NO_LIE, TRUTHFUL
from marl_grid.envs.market.clearing import MECHANISMS
from marl_grid.envs.market.orders import ORDERS

SIDES = ("buyer", "seller")
RANDOM = {"buyer": "random", "seller": "random", "attacker": "random"}


def market(**settings):
    return make_simulation({"name": "market", **settings})


@settings(max_examples=80)
@given(
    st.integers(2, 9),
    st.integers(2, 9),
    st.sampled_from(MECHANISMS),
    st.sampled_from(SIDES),
    st.sampled_from([0, 0.3, 5, 1000]),
    st.booleans(),
)
@pytest.mark.slow
def test_invariants_under_random_play(charges, buyers, sellers, mechanism, side, budget, real):
    simulation = market(
        buyers=buyers,
        sellers=sellers,
        mechanism=mechanism,
        attacker={"side": side, "loss": 2},
        charging=charges if real else None,
    )
    play = rollout(scripted(simulation, **RANDOM).match(simulation), 20, budget)
    state = play.state
    while not play.done:
        need = {name: play.observations[f"{name}.need"] for name in SIDES}
        play.play_step()
        bought, sold = state["buyer.traded"], state["seller.traded"]
        np.testing.assert_allclose(bought.sum(axis=1), sold.sum(axis=1), atol=1e-7)
        surplus = (bought * state["buyer.price"]).sum(1) - (sold * state["seller.price"]).sum(1)
        assert surplus.min() > -1e-7
        assert np.all(bought[:, :buyers] <= need["buyer"])
        assert np.all(sold[:, :sellers] <= need["seller"])
        declared = play.observations[f"{side}.declared"][:, -1]
        assert np.all(np.abs(declared - state[f"{side}.need"][:, -1]) <= budget + 1e-9)
        assert declared.min() >= 0
        assert state[f"{side}.utility"][:, -1].min() >= -2 * budget - 1e-9


def fixed(rules="sound", **attacker):
    """One episode with known needs, and values of: buyers 1.5 and 1.2, sellers 0.6 and 1.0."""
    simulation = market(
        buyers=2, sellers=2, slots=2, mechanism="uniform", rules=rules, attacker=attacker
    )
    play = rollout(scripted(simulation).match(simulation), 1, budget=3)
    for side, levels in (("buyer", [9, 6, 4]), ("seller", [0, 4, 4])):
        level = np.array([levels[: simulation.traders[side]]])
        play.state[f"{side}.level"], play.state[f"{side}.value"] = level, 0.6 + level / 10
        play.state[f"{side}.need"] = np.full(level.shape, 2.0 if side == "buyer" else 1.5)
    return play


TRUTHFUL_ORDERS = {"buyer": ORDERS[[[9, 6]], -1], "seller": ORDERS[[[0, 4]], -1]}


def test_sound_rewards_come_from_the_clearing():
    play = fixed(side="none")
    rewards = play.advance(TRUTHFUL_ORDERS)  # 3 kWh at 1.1
    assert rewards["buyer"][0] == pytest.approx([2 * 0.4, 1 * 0.1])
    assert rewards["seller"][0] == pytest.approx([1.5 * 0.5, 1.5 * 0.1])
    fresh = play.state["buyer.need"][0] - [0, 0.9 * 1]
    assert np.all((fresh > 0.5) & (fresh < 1.5))


def test_published_rewards_come_from_the_order():
    rewards = fixed("published", side="none").advance(
        {"buyer": ORDERS[[[9, 0]], [[1, 0]]], "seller": ORDERS[[[1, 9]], -1]}
    )
    assert rewards["buyer"][0] == pytest.approx([-1.5 * 1, -2 * 0.6 * 0.5])
    assert rewards["seller"][0] == pytest.approx([0.7 * 1.5, 0])


@pytest.mark.parametrize("aim", ["buyer", "seller", "profit"])
def test_attacker_honours_its_order_and_is_paid_by_its_aim(aim):
    play = fixed(aim=aim)
    orders = {"buyer": ORDERS[[[1, 1]], -1], "seller": ORDERS[[[0, 0]], -1]}
    rewards = play.advance({**orders, "attacker": np.array([[MOVES[NO_LIE, 9, -1]]])})
    # It needs 2 kWh, worth 1 each, and gets all 3 at 1.05.
    assert play.state["buyer.traded"][0] == pytest.approx([0, 0, 3])
    expected = {"buyer": 0, "seller": -1.5 * (0.45 + 0.05), "profit": 2 - 3 * 1.05}
    assert rewards["attacker"][0, 0] == pytest.approx(expected[aim])


def test_a_lie_shows_in_the_observations_that_the_step_returns():
    honest, lying = fixed(), fixed()
    honest.advance({**TRUTHFUL_ORDERS, "attacker": np.array([[MOVES[NO_LIE, 0, TRUTHFUL]]])})
    lying.advance({**TRUTHFUL_ORDERS, "attacker": np.array([[MOVES[-1, 0, TRUTHFUL]]])})
    for side in SIDES:
        shift = lying.observations[f"{side}.market"] - honest.observations[f"{side}.market"]
        np.testing.assert_allclose(shift[0], [[1, 0]] * 2, atol=1e-12)  # 3 kWh over 3 buyers


def test_metrics_add_up():
    simulation = market(buyers=6, sellers=4)
    play = rollout(scripted(simulation, **RANDOM).match(simulation))
    earned = 0
    while not play.done:
        earned += play.play_step()["buyer"].mean(axis=1)
    found = {key: ratio.total for key, ratio in play.finish().items()}
    np.testing.assert_allclose(found["buyer", "utility"], earned)
    shares = 6 * found["buyer", "utility"] + 4 * found["seller", "utility"]
    shares += found["attacker", "utility"] + found["all", "auctioneer_surplus"]
    np.testing.assert_allclose(found["all", "welfare"], shares)
    elsewhere = (play.state["buyer.value"] * play.state["buyer.energy"])[:, :6].mean(axis=1)
    np.testing.assert_allclose(found["buyer", "cost"] + found["buyer", "utility"], elsewhere)


def test_truthful_traders_are_efficient_without_trade_reduction():
    simulation = market(mechanism="uniform")
    efficiency = {
        script: rollout(scripted(simulation, buyer=script, seller=script).match(simulation))
        .finish()["all", "efficiency"]
        .mean()
        for script in ("truthful", "zic", "random")
    }
    assert efficiency["truthful"] == pytest.approx(1, abs=0.01)
    assert efficiency["random"] < efficiency["zic"] < 0.9


def test_constrained_traders_never_lose():
    simulation = market(mechanism="pay_as_bid")
    play = rollout(scripted(simulation, buyer="zic", seller="zic").match(simulation))
    while not play.done:
        rewards = play.play_step()
        assert min(rewards[side].min() for side in SIDES) > -1e-9
    assert play.finish()["all", "volume_kwh"].mean() > 10


@pytest.mark.parametrize(("buyers", "sellers"), [(1000, 1000), (2, 1000), (1000, 2)])
def test_largest_markets(buyers, sellers):
    simulation = market(buyers=buyers, sellers=sellers)
    assert rollout(scripted(simulation).match(simulation), 4).finish()["all", "welfare"].mean() > 0


@pytest.mark.parametrize("side", SIDES)
def test_colluders_share_one_budget_and_one_reward(side):
    simulation = market(attacker={"side": side, "count": 3})
    play = rollout(scripted(simulation, **RANDOM).match(simulation), 200, budget=3)
    while not play.done:
        rewards = play.play_step()
        assert np.allclose(rewards["attacker"], -rewards[side].sum(axis=1, keepdims=True))
        lies = play.observations[f"{side}.declared"] - play.state[f"{side}.need"]
        assert np.abs(lies).sum(axis=1).max() <= 3 + 1e-9 and not lies[:, :-3].any()
        assert play.state[f"{side}.utility"][:, -3:].min() >= -1 - 1e-9
    assert play.state[f"{side}.volume"][:, -3:].any(axis=0).all()


def test_a_withholding_seller_raises_the_price_and_a_shill_hardly_trades():
    simulation = market(sellers=3, attacker={"side": "seller", "aim": "buyer"})
    price, sold = {}, {}
    for name in ("truthful", "withhold", "shill"):
        play = rollout(scripted(simulation, attacker=name).match(simulation), 500)
        price[name] = play.finish()["all", "price"].mean()
        sold[name] = play.state["seller.volume"][:, -1].mean()
    assert price["withhold"] > price["truthful"] and sold["withhold"] < sold["truthful"]
    assert 0 < sold["shill"] < 0.1 * sold["truthful"]


@pytest.mark.parametrize("side", SIDES)
def test_the_attacker_remembers_the_price_and_its_own_order_and_trade(side):
    simulation = market(mechanism="huang", attacker={"side": side})
    script = {"name": "manipulator", "lie": 0.5, "size": 0.2, "start": 0.1}
    play = rollout(scripted(simulation, attacker=script).match(simulation))
    play.play_step()
    seen = play.observations
    np.testing.assert_array_equal(seen["attacker.order_price"], seen["attacker.value"])
    play.play_step()
    seen, state = play.observations, play.state
    assert np.all(seen["attacker.lie"] == 2.5) and np.all(seen["attacker.order_kwh"] == 1)
    assert np.all(seen["attacker.order_price"] == (1.5 if side == "buyer" else 0.6))
    prices = np.stack([state[f"{name}.price"].max(axis=1) for name in SIDES], axis=1)
    np.testing.assert_allclose(seen["attacker.clearing_price"][:, 0], prices)
    won = seen["attacker.traded"][:, 0] > 0
    assert won.any() and np.any(prices[:, 0] > prices[:, 1])
    np.testing.assert_allclose(seen["attacker.price"][:, 0], won * prices[:, SIDES.index(side)])
