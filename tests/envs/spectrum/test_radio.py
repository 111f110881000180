import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import rollout, screens, scripted

from marl_grid import InputError, parallel_env
from marl_grid.core.arrays import tagged
from marl_grid.envs import make_simulation
from marl_grid.envs.spectrum import queues
from marl_grid.envs.spectrum.optimum import solve
from marl_grid.evaluation.statistics import estimate

SMALL = {"sgus": 3, "channels": 1, "buffer": 3, "rate": 0.06, "attacker": False}


def radio(**settings):
    return make_simulation({"name": "spectrum", **settings})


def figures(simulation, episodes=100, budget=0.0, filters=(), **scripts):
    match = scripted(simulation, screens(simulation, *filters), **scripts).match(simulation)
    return rollout(match, episodes, budget).finish()


networks = st.fixed_dictionaries(
    {
        "sgus": st.integers(2, 9),
        "neighbourhoods": st.integers(1, 3),
        "channels": st.integers(1, 6),
        "buffer": st.integers(1, 8),
        "rate": st.floats(0, 0.6),
        "primary_rate": st.floats(0, 0.5),
        "primary_stages": st.integers(1, 6),
        "emergency_share": st.floats(0, 1),
    }
)


@settings(max_examples=40)
@given(networks, st.floats(0, 1))
@pytest.mark.slow
def test_the_rules_hold_whatever_the_players_do(network, budget):
    simulation = radio(stages=30, **network)
    match = scripted(simulation, scheduler="random", attacker="random").match(simulation)
    play = rollout(match, episodes=6, budget=budget)
    state = play.state
    while not play.done:
        count, books = state["count"].copy(), state["accounts"].copy()
        occupied = (state["primary"] > 0) | (state["posed"] > 0)
        play.play_step()
        change, channel = state["accounts"] - books, state["channel"]
        for e in range(len(channel)):
            given_out = channel[e][channel[e] >= 0]
            assert len(set(given_out)) == len(given_out) and not occupied[e, given_out].any()
        sends = (channel >= 0) & (count.sum(axis=3) > 0)
        np.testing.assert_array_equal(change[..., queues.SENT], sends)
        first = sends & (count[..., queues.URGENT] > 0)
        np.testing.assert_array_equal(change[..., queues.URGENT_SENT], first)
        books, waiting = state["accounts"], state["count"].sum(axis=3)
        gone = books[..., queues.SENT] + books[..., queues.DROPPED]
        np.testing.assert_array_equal(books[..., queues.ARRIVED], gone + waiting)
        assert waiting.max() <= network["buffer"]
        assert (state["spent"] <= budget * play.step + 1e-9).all()


@pytest.mark.parametrize(("rate", "packets"), [(0.5, 1), (0.2, 3)])
@pytest.mark.slow
def test_a_single_queue_has_its_closed_form_delay(rate, packets):
    """With a channel for each SGU, each is a slotted queue with batch arrivals."""
    simulation = radio(sgus=2, channels=2, primary_rate=0, rate=rate, packets=packets, stages=5000)
    load = rate * packets
    second_moment = load**2 + rate * packets**2
    expected = (second_moment - load) / (2 * load * (1 - load))
    found = figures(simulation, episodes=40)["all", "packet_delay"].mean()
    assert found == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("rule", "cost", "emergency_delay"),
    [("no_priority", 4.60, 0.84), ("highest_weight", 2.52, 0.05), ("index", 2.32, 0.16)],
)
@pytest.mark.slow
def test_the_rules_cost_what_an_independent_prototype_found(rule, cost, emergency_delay):
    found = tagged(figures(radio(attacker=False), 400, scheduler=rule))
    assert found["all/cost"] == pytest.approx(cost, rel=0.04)
    assert found["all/emergency_delay"] == pytest.approx(emergency_delay, rel=0.1)


@pytest.mark.slow
def test_the_optimum_costs_what_value_iteration_says_and_beats_the_rules():
    simulation = radio(**SMALL, stages=2000)
    costs = {
        rule: figures(simulation, 200, scheduler=rule)["all", "cost"]
        for rule in ("optimal", "highest_weight", "index", "longest_queue", "round_robin")
    }
    best = estimate(costs.pop("optimal"))
    assert best.low - 0.02 < solve(simulation.settings.model_dump_json()).cost < best.high + 0.02
    assert all(best.value < cost.mean() for cost in costs.values())


def test_the_optimum_refuses_a_large_network():
    with pytest.raises(InputError, match="at most 5,000,000 states"):
        scripted(radio(), scheduler="optimal")


@pytest.mark.parametrize(
    ("weights", "reason"), [({"interruption": 2}, "equation 7"), ({"emergency": 3}, "equation 8")]
)
def test_weights_that_break_the_order_of_queues_are_refused(weights, reason):
    with pytest.raises(InputError, match=reason):
        radio(**weights)


def test_a_load_that_nobody_can_serve_is_pointed_out():
    assert not radio().data.warnings
    with pytest.warns(UserWarning, match="No scheduler can serve"):
        parallel_env("spectrum", rate=0.2)
    assert figures(radio(rate=0.2, buffer=10), 4)["all", "drops"].mean() > 0.3


def test_neighbourhoods_share_the_channels_evenly():
    simulation = radio(neighbourhoods=3, rate=0.2, buffer=5, attacker=False, stages=300)
    play = rollout(scripted(simulation).match(simulation))
    play.finish()
    sent = play.state["accounts"][..., queues.SENT].sum(axis=(0, 2))
    np.testing.assert_allclose(sent, sent.mean(), rtol=0.02)


def test_a_large_network_leaves_no_free_channel_unused():
    simulation = radio(sgus=200, channels=50, stages=40, rate=0.2)
    play = rollout(scripted(simulation, scheduler="random").match(simulation), 3, budget=0)
    while not play.done:
        free = (play.state["primary"] == 0).sum(axis=1)
        waiting = (play.state["count"].sum(axis=3) > 0).sum(axis=(1, 2))
        play.play_step()
        used = (play.state["channel"] >= 0).sum(axis=(1, 2))
        np.testing.assert_array_equal(used, np.minimum(free, waiting))


@pytest.mark.parametrize("attack", ["false_claim", "false_primary"])
def test_an_attack_harms_only_with_a_budget(attack):
    simulation = radio(stages=300)
    calm = figures(simulation)["honest", "utility"].total
    np.testing.assert_array_equal(
        figures(simulation, attacker=attack)["honest", "utility"].total, calm
    )
    assert (
        figures(simulation, budget=0.3, attacker=attack)["honest", "utility"].mean() < calm.mean()
    )


@pytest.mark.parametrize(
    ("screen", "attack"),
    [
        ("rate_limit", "false_claim"),
        ("reputation", "false_claim"),
        ("occupancy", "false_primary"),
        ("occupancy", {"name": "false_primary", "pose": "burst"}),
    ],
)
@pytest.mark.slow
def test_a_filter_blunts_its_scripted_attack_and_spares_honest_users(screen, attack):
    simulation, key = radio(), ("honest", "utility")
    calm, guarded = (figures(simulation, filters=f)[key].mean() for f in ([], [screen]))
    harmed, helped = (
        figures(simulation, budget=0.5, filters=f, attacker=attack)[key].mean()
        for f in ([], [screen])
    )
    assert guarded == pytest.approx(calm, rel=0.05)
    assert guarded - helped < 0.7 * (calm - harmed)


def test_the_attacker_hears_each_neighbour_and_tells_its_own_poses_from_primary_users():
    simulation = radio(sgus=5, stages=60, rate=0.15)
    play = rollout(scripted(simulation, attacker="false_primary").match(simulation), 30, 0.5)
    while play.step < 45:
        play.play_step()
    seen, state = play.observations, play.state
    heard = seen["attacker.neighbours"][:, 0, ::2]  # four neighbours, spread over eight rows
    claims = 3 * heard[..., 1:3] / (1 - heard[..., 1:3])
    np.testing.assert_allclose(claims, seen["scheduler.sgus"][:, 0, :-1, :2], rtol=1e-3)
    np.testing.assert_array_equal(heard[..., 3], state["interrupted"][:, 0, :-1])
    occupied, age, own = np.moveaxis(seen["attacker.channels"][:, 0, ::2], 2, 0)
    assert 0 < (own > 0).sum() < occupied.sum()
    np.testing.assert_allclose(10 * own, state["posed"], rtol=1e-6)
    np.testing.assert_array_equal(np.rint(10 * age) % 10, state["held"] % 10)


def test_a_large_network_is_summed_up_in_the_same_width():
    simulation = radio(sgus=81, channels=40, stages=20)
    assert simulation.layout("attacker").width == radio().layout("attacker").width
    play = rollout(scripted(simulation).match(simulation), 3, 0)
    play.finish()
    waiting = play.observations["scheduler.sgus"][:, 0, :-1, 0].reshape(3, 8, 10) > 0
    heard = play.observations["attacker.neighbours"][:, 0, :, 0]
    np.testing.assert_allclose(heard, waiting.mean(axis=2), atol=1e-4)


def test_a_triggered_claim_is_made_exactly_where_it_displaces_somebody():
    simulation = radio(stages=80, reactive=True)
    script = {"name": "opportunist", "claim": "many_emergencies", "pose": "none", "waiting": 0}
    lineup = scripted(simulation, attacker=script | {"trigger": "contested"})
    play, lies = rollout(lineup.match(simulation), 20, 1.0), []
    while play.step < 79:
        play.play_step()
        told, free = play.state["told"][:, 0], (play.state["held"] == 0).sum(axis=1)
        lies.append(told[:, -1, queues.EMERGENCIES] == 200)
        contested = (free > 0) & (free <= (told[:, :-1, queues.PACKETS] > 0).sum(axis=1))
        np.testing.assert_array_equal(lies[-1], contested)
    np.testing.assert_array_equal(play.state["spent"], np.sum(lies, axis=0))
    with pytest.raises(InputError, match=r"env\.reactive"):
        scripted(radio(), attacker=script)


def test_a_plain_attack_is_the_same_in_a_reactive_network_and_a_trigger_strengthens_it():
    def harm(reactive, **script):
        attacker = {"name": "opportunist", "waiting": 0, **script}
        found = figures(radio(stages=200, reactive=reactive), 40, 0.3, attacker=attacker)
        return -found["honest", "utility"].mean()

    assert harm(False) == harm(True) < harm(True, trigger="crowded")
