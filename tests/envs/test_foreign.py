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
@pytest.mark.slow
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
        ({"path": "toys:Nameless"}, "must list its agents in possible_agents"),
        ({"path": "nowhere:env"}, "can't import"),
    ],
)
def test_what_cannot_train_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        marl_grid.parallel_env("pettingzoo", **settings)


@pytest.mark.parametrize(("algorithm", "mask_in"), [("dqn", "infos"), ("ppo", "observations")])
@pytest.mark.slow
def test_action_masks_hold_in_training_behind_filters_and_under_attack(
    tmp_path, algorithm, mask_in
):
    """The environment itself asserts that nobody takes a shut door."""
    method = {"name": algorithm, "batch": 600, "minibatch": 100, "lr": 0.01}
    guarded = {"filters": ["guard"], "learn": {"guard": None}, "algorithm": method, "steps": 600}
    config = write_config(
        tmp_path,
        env={"name": "pettingzoo", "path": "toys:Doors", "args": {"mask_in": mask_in}},
        budgets=[0, 1],
        stages=[
            {"name": "a", "learn": {"walker": None}, "algorithm": method, "steps": 6000},
            {"name": "smoothed", "base": "a", "filters": ["smoothing"]},
            {"name": "guarded", "base": "a", "attack": "fgsm", **guarded},
        ],
        attacks={"fgsm": "fgsm"},
        evaluation={"episodes": 50},
    )
    table = marl_grid.run(config, out=tmp_path / "run", quiet=True).table
    earned = figure(table, attack="none", defense="none", metric="return").value
    assert earned / 20 == pytest.approx(5 / 3, abs=0.05)  # always the highest open door


def test_the_view_shows_a_mask_and_refuses_what_it_forbids():
    env = marl_grid.parallel_env("pettingzoo", path="toys:Doors")
    _, infos = env.reset(seed=0)
    shut = infos["walker_0"]["action_mask"].argmin()
    with pytest.raises(InputError, match=f"walker_0: its mask forbids action {shut}"):
        env.step({"rival_0": None, "walker_0": shut})


@pytest.mark.slow
def test_the_budget_limits_a_learned_attacker(tmp_path):
    env = {"name": "pettingzoo", "path": "toys:Doors", "args": {"mask_in": None}}
    method = {"name": "ppo", "batch": 1200, "minibatch": 100, "lr": 0.01}
    stage = {"name": "a", "learn": {"rival": {"discount": 0}}, "algorithm": method, "steps": 9000}
    config = write_config(
        tmp_path,
        env=env | {"attacker": "rival"},
        budgets=[0, 0.25, 1],
        stages=[stage],
        evaluation={"episodes": 100},
    )
    table = marl_grid.run(config, out=tmp_path / "run", quiet=True).table
    for budget in (0, 0.25, 1):  # its own door pays 2, and a random one 1
        own = figure(table, attack="a", budget=budget, role="rival", metric="utility")
        assert own.value / 20 == pytest.approx(1 + budget, abs=0.06)
