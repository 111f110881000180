import numpy as np
import pytest
from scipy import stats
from toys import Greedy, rollout, scripted

from marl_grid.core.chain import Episodes, Rollout
from marl_grid.core.draws import Draws
from marl_grid.envs import make_simulation

MARKET = make_simulation({"name": "market", "buyers": 4, "sellers": 3})
RANDOM = scripted(MARKET, buyer="random", seller="zic", attacker="random").match(MARKET)


def test_draws_are_uniform_and_independent():
    draws = Draws(7, np.arange(3000))
    numbers = np.hstack([draws.uniform(4), draws.stream(1).uniform(2), draws.stream(2).uniform(2)])
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 0.01
    neighbours = np.hstack([numbers[1:], numbers[:-1]])
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(16)).max() < 0.07
    assert stats.kstest(draws.normal(3).ravel(), "norm").pvalue > 0.01


def test_an_episode_is_the_same_in_any_batch():
    together = Rollout(RANDOM, Episodes(3, "test", np.arange(20), [0, 5])).finish()
    apart = Rollout(RANDOM, Episodes(3, "test", np.array([17, 4]), [0, 5])).finish()
    for key, ratio in apart.items():
        np.testing.assert_array_equal(ratio.total, together[key].total[[17, 4]])


def test_the_world_does_not_depend_on_the_players_but_on_the_split():
    truthful = scripted(MARKET).match(MARKET)
    plays = [rollout(RANDOM), rollout(truthful), rollout(truthful, split="train")]
    for play in plays:
        play.finish()
    random, calm, training = (play.state["buyer.energy"] for play in plays)
    np.testing.assert_array_equal(random, calm)
    assert not np.isin(calm, training).any()


def test_replicas_share_a_world_but_not_their_noise():
    play = Rollout(RANDOM, Episodes(0, "train", np.arange(4), [1, 2, 3], replicas=2))
    welfare = play.finish()["all", "welfare"].total
    energy = play.state["seller.energy"][:, 0]
    assert energy[0] == energy[1] != energy[2] == energy[3]
    assert len(set(welfare)) == 4


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("surface", ["lie", "published"])
def test_no_perturbation_leaves_its_surface_or_budget(surface, sign):
    play = rollout(scripted(MARKET).match(MARKET, Greedy(surface=surface, sign=sign)), budget=2)
    assert not play.tampered("buyer").any()
    for _ in range(MARKET.horizon - 1):
        play.play_step()
        truth, seen = MARKET.observe(play.state), play.observations
        moved = {name for name in truth if not np.array_equal(truth[name], seen[name])}
        assert moved == set(MARKET.threat.surfaces[surface].moves)
        for name in moved:
            kwh = np.abs(seen[name] - truth[name]) * (5 if name.endswith("market") else 1)
            assert 0 < kwh.max() <= 2 + 1e-9
            assert seen[name].min() > -1e-12
        assert play.tampered("buyer").all()
