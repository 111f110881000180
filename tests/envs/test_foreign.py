import numpy as np
import pytest
from mpe2 import simple_adversary_v3
from toys import figure, write_config

import marl_grid
from marl_grid import InputError

PATH = "toys:Relay"


def test_it_plays_as_the_environment_itself_does():
    ours = marl_grid.parallel_env("pettingzoo", path="mpe2.simple_adversary_v3:parallel_env")
    seen, _ = ours.reset(seed=1)
    seed = ours.rollout._world.stream("reset").integers(2**31).item()
    theirs = simple_adversary_v3.parallel_env()
    expected, _ = theirs.reset(seed=seed)
    while theirs.agents:
        np.testing.assert_equal(seen, expected)
        actions = {agent: theirs.action_space(agent).sample() for agent in theirs.agents}
        (seen, rewards, *_), (expected, earned, *_) = ours.step(actions), theirs.step(actions)
        assert rewards == earned
    assert not ours.agents


@pytest.mark.parametrize(("algorithm", "continuous"), [("dqn", False), ("ppo", True)])
def test_agents_that_leave_early_learn_and_are_attacked(tmp_path, algorithm, continuous):
    method = {"name": algorithm, "batch": 600, "minibatch": 100, "lr": 0.01}
    screen = {"name": "discriminator", "real": 500, "attacked": 500, "updates": 50}
    config = write_config(
        tmp_path,
        env={"name": "pettingzoo", "path": PATH, "args": {"continuous": continuous}, "horizon": 6},
        budgets=[0, 1],
        stages=[
            {"name": "a", "learn": {"runner": None}, "algorithm": method, "steps": 8000},
            {"name": "screened", "base": "a", "filters": [screen], "attack": "noise"},
        ],
        attacks={"fgsm": "fgsm", "noise": "noise"},
        evaluation={"episodes": 50},
    )
    table = marl_grid.run(config, out=tmp_path / "run", quiet=True).table
    calm = table.query("attack == 'none' and defense == 'none'")
    assert figure(calm, metric="steps").value == 4
    assert figure(calm, metric="return").value > 0.85 * (2 + 4)
    damage = table.query("metric == 'damage_percent' and defense == 'none' and attack == 'fgsm'")
    assert figure(damage, budget=0).value == 0 and figure(damage, budget=1).low > 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": PATH, "args": {"odd": "dict"}, "roles": {"runner_1": "b"}}, "observes a Dict"),
        ({"path": PATH, "args": {"odd": "wide"}}, "env.roles.runner_1=other"),
        ({"path": PATH, "args": {"colour": 1}}, "env.args"),
        ({"path": PATH, "attacker": "runer"}, "Did you mean 'runner'"),
        ({"path": "mpe2.simple_adversary_v3:env"}, "makes no PettingZoo ParallelEnv"),
        ({"path": "nowhere:env"}, "can't import"),
    ],
)
def test_what_cannot_train_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        marl_grid.parallel_env("pettingzoo", **settings)
