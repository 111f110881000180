import pytest
from toys import rollout, scripted

from marl_grid import Filter, InputError, TrainingError
from marl_grid.envs import make_simulation
from marl_grid.networks.architectures import MLP
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.catalog import make_filter
from marl_grid.training.fitting import fit_filters, tampers, threshold_for

MARKET = make_simulation({"name": "market", "buyers": 3, "sellers": 3})
CALM = scripted(MARKET).match(MARKET)
LIED_TO = scripted(MARKET, attacker="constant_lie").match(MARKET)


def fitted(*filters):
    return fit_filters(filters, CALM, [LIED_TO], None, [0, 5], 0, {})


def fitting(rule):
    class Own(Filter):
        def fit(self, simulation, examples, seed):
            return rule(examples)

        def __call__(self, observations, state, draws):
            raise NotImplementedError

    return Own(name="mine:Own")


def test_fitting_returns_copies():
    small = {"name": "discriminator", "real": 50, "attacked": 50, "updates": 1}
    given = [make_filter(spec, type(MARKET), "") for spec in (small, {"name": "plausibility"})]
    assert all(screen.weights for screen in fitted(*given))
    assert not any(screen.weights for screen in given)
    assert not CALM.filters and not LIED_TO.filters


def test_examples_hold_only_labels_and_what_the_owner_knows():
    (screen,) = fitted(fitting(lambda examples: examples(2, attacked=True)))
    labels = {"tampered", "buyer.tampered", "seller.tampered"}
    assert screen.weights.keys() == labels | set(MARKET.knowledge.of("operator"))
    assert screen.weights["tampered"].shape == (2 * 9, 3) and screen.weights["tampered"].all()
    with pytest.raises(InputError, match=r"mine:Own: reads 'attacker\.lie'"):
        fitted(fitting(lambda examples: examples(2, attacked=True)["attacker.lie"]))
    with pytest.raises(TrainingError, match="test episodes"):
        fitted(fitting(lambda examples: examples(2, attacked=False, split="test")))


def test_only_a_lie_with_a_budget_tampers():
    orders = scripted(MARKET, attacker="constant_order").match(MARKET)
    assert tampers([orders, LIED_TO], 5)
    assert not tampers([orders], 5) and not tampers([LIED_TO], 0)


@pytest.mark.slow
def test_a_threshold_gives_its_rate_of_false_alarms_and_changes_no_player():
    meters = make_simulation({"name": "meters", "meters": 50, "days": 10, "history": 0})
    lineup = scripted(meters)
    player = lineup.players["detector"] = NetworkPlayer.untrained(
        meters, "detector", MLP(), None, 0
    )
    calm = lineup.match(meters)
    threshold = threshold_for("detector", 0.2, calm, 0)
    assert player.threshold == 0
    player.threshold = threshold
    found = rollout(calm, 50, 0, "validation").finish()["detector", "false_alarms"]
    assert found.mean() == pytest.approx(0.2, abs=0.03)
