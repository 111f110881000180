import numpy as np
import pytest
from toys import rollout, scripted

from marl_grid.core.filter import FilterChain
from marl_grid.envs import make_simulation
from marl_grid.envs.market.filters import Plausibility, RobustAggregate

OVERSTATE = {"name": "constant_lie", "share": 1}


def plausibility(simulation):
    screen = Plausibility()
    screen.load(screen.fit(simulation, None, 0))
    return screen


@pytest.mark.parametrize("real", [False, True])
def test_plausibility_passes_honest_declarations_untouched(charges, real):
    simulation = make_simulation({"name": "market", "charging": charges if real else None})
    plays = [
        rollout(scripted(simulation, filters, buyer="random").match(simulation), 200)
        for filters in ([], [plausibility(simulation)])
    ]
    while not plays[0].done:
        np.testing.assert_array_equal(*(play.observations["buyer.market"] for play in plays))
        for play in plays:
            play.play_step()
    assert plays[1].finish()["buyer", "false_alarms"].mean() == 0


def test_plausibility_holds_a_liar_to_what_could_be_true():
    simulation = make_simulation({"name": "market"})
    lineup = scripted(simulation, [plausibility(simulation)], attacker=OVERSTATE)
    play = rollout(lineup.match(simulation), budget=100)
    while not play.done:
        before = play.observations["buyer.declared"][:, -1]
        play.play_step()
        seen = play.observations
        if not play.done:
            left = np.maximum(before - seen["buyer.traded"][:, -1], 0)
            np.testing.assert_allclose(seen["buyer.declared"][:, -1], 0.9 * left + 1.5)
            np.testing.assert_allclose(
                seen["seller.market"][:, 0, 0], seen["buyer.declared"].mean(1)
            )
    assert play.finish()["buyer", "recall"].mean() == 1


def test_robust_aggregate_winsorizes_and_chains():
    seen = {"step": np.zeros(1, int)}
    for side, declared in (("buyer", [1.0, 100, 0, 2, 3]), ("seller", [4.0, 8])):
        seen[f"{side}.declared"] = np.array([declared])
        seen[f"{side}.market"] = np.array([[[21.2, 6.0]]])
    simulation = make_simulation({"name": "market"})
    draws = rollout(scripted(simulation).match(simulation), 1).draws
    once, flags, _ = FilterChain([RobustAggregate()], simulation.knowledge).commit(seen, draws)
    assert once["seller.market"][0, 0] == pytest.approx([(1 + 3 + 1 + 2 + 3) / 5, 6])
    assert not flags
    both = [RobustAggregate(), RobustAggregate(trim=9)]
    twice = FilterChain(both, simulation.knowledge).commit(seen, draws).observations
    assert twice["buyer.market"][0, 0] == pytest.approx([2, 6])
    assert seen["buyer.declared"][0, 1] == 100
