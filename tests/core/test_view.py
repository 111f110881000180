import numpy as np
import pytest
from toys import rollout, scripted

from marl_grid import InputError, parallel_env


@pytest.fixture
def env():
    env = parallel_env("market", buyers=3, sellers=2)
    env.reset(seed=0)
    return env


def test_the_view_plays_the_same_episode_as_the_batch(env):
    assert env.agents == ["buyer_0", "buyer_1", "buyer_2", "seller_0", "seller_1", "attacker_0"]
    simulation = env.simulation
    match = scripted(simulation, buyer="zic", attacker="random").match(simulation)
    batch = rollout(match, 7, split="train")
    while env.agents:
        actions = {
            r: p.act(batch.observations, batch.player_draws(r)) for r, p in match.players.items()
        }
        expected = batch.advance(actions)
        chosen = {n: actions[role][0, i] for role in actions for i, n in enumerate(env.names[role])}
        rewards = env.step(chosen)[1]
        assert list(rewards.values()) == [value for role in actions for value in expected[role][0]]
    assert env.metrics()["all", "welfare"] == batch.finish()["all", "welfare"].total[0] != 0


@pytest.mark.parametrize("action", [np.nan, np.inf, -1, 100, 2.5, "3", [1, 2], 10**30])
def test_bad_actions_are_named_and_change_nothing(env, action):
    with pytest.raises(InputError, match="buyer_1"):
        env.step({**dict.fromkeys(env.agents, 0), "buyer_1": action})
    assert env.rollout.step == 0


def test_misuse(env):
    with pytest.raises(InputError, match="buyer_0: no action"):
        env.step({})
    with pytest.raises(InputError, match="Did you mean 'seller_1'"):
        env.step({"seler_1": 0})
    with pytest.raises(InputError, match="budget"):
        env.reset(options={"budget": -1})
    with pytest.raises(InputError, match="reset"):
        parallel_env("market").step({})
    with pytest.raises(InputError, match=r"env\.byers: unknown key\. Did you mean 'buyers'"):
        parallel_env("market", byers=3)


def test_none_sits_a_step_out():
    env = parallel_env("market", mechanism="uniform")
    env.reset(seed=0)
    keen = {agent: 99 if agent.startswith("buyer") else 9 for agent in env.agents}
    env.step({**keen, "buyer_0": None, "attacker_0": None})
    bought = env.rollout.state["buyer.traded"][0]
    assert bought[0] == bought[-1] == 0 < bought.sum()


def test_masked_actions_are_ignored(charges):
    env = parallel_env("market", charging=charges)
    _, infos = env.reset(seed=0)
    assert not infos["buyer_0"]["acts"]
    assert env.step({**dict.fromkeys(env.agents, 0), "buyer_0": np.nan})[1]["buyer_0"] == 0
