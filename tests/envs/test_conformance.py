"""What every environment must do."""

import os
import subprocess
import sys

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from toys import screens, scripted

from marl_grid import parallel_env
from marl_grid.core.arrays import join_metrics
from marl_grid.core.chain import Episodes, play
from marl_grid.envs import make_simulation

CASES = {
    "market": ("market", {}),
    "market-published": ("market", {"rules": "published", "buyers": 2, "sellers": 7}),
    "market-seller": ("market", {"attacker": {"side": "seller"}, "budget": 1000, "carry_over": 1}),
    "market-calm": ("market", {"attacker": {"side": "none"}, "slots": 1}),
    "market-charging": ("market", {"charging": "charges", "budget": 1000}),
    "meters": ("meters", {"meters": 12, "feeder_size": 5, "days": 3, "thieves": 1}),
    "meters-published": ("meters", {"meters": 6, "days": 1, "history": 0}),
    "meters-tricks": (
        "meters",
        {"meters": 12, "feeder_size": 5, "days": 3, "history": 2, "evidence": "voltages"}
        | {"attacker": {"tricks": True, "veterans": 0.5}, "changes": {"wrong_feeder": 0.2}},
    ),
    "meters-calm": ("meters", {"meters": 4, "attackers": 0, "days": 2}),
    "spectrum": ("spectrum", {"stages": 60, "budget": 1}),
    "spectrum-shared": (
        "spectrum",
        {"stages": 30, "neighbourhoods": 3, "channels": 14, "buffer": 2},
    ),
    "grid": ("grid", {"households": 8, "days": 2, "slots": 2, "stages": 3, "budget": 10}),
    "grid-charging": (
        "grid",
        {"households": 27, "days": 1, "slots": 3, "stages": 3, "charging": "charges"},
    ),
    "foreign": ("pettingzoo", {"path": "mpe2.simple_adversary_v3:parallel_env"}),
    "spectrum-calm": ("spectrum", {"stages": 30, "attacker": False, "decide": "always"}),
}


@pytest.fixture(params=CASES)
def make(request, charges):
    name, settings = CASES[request.param]
    settings = {key: charges if value == "charges" else value for key, value in settings.items()}
    return lambda: parallel_env(name, **settings)


@pytest.mark.filterwarnings("error")
def test_api(make):
    parallel_api_test(make(), num_cycles=100)


def test_seed(make):
    parallel_seed_test(make)


def episode(env, seed):
    for place, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(place)
    steps = [env.reset(seed=seed)[0]]
    while env.agents:
        seen, rewards, terminated, truncated, infos = env.step(
            {a: env.action_space(a).sample() for a in env.agents}
        )
        assert set(seen) == set(rewards) == set(infos) == set(env.possible_agents)
        assert {terminated[a] or truncated[a] for a in seen} == {not env.agents}
        # RLlib's test for an episode's end.
        assert (all(terminated.values()) or all(truncated.values())) == (not env.agents)
        steps.append(seen)
    return steps


def test_observations_stay_inside_their_spaces(make):
    env = make()
    for seed in range(10):
        for seen in episode(env, seed):
            for agent, vector in seen.items():
                assert env.observation_space(agent).contains(vector), (agent, vector)


def test_state_lies_in_its_space_and_follows_the_episode(make):
    env = make()
    first = episode(env, 0)[0]
    last = env.state()
    env.reset(seed=0)
    assert env.state_space.contains(last) and env.state_space.contains(env.state())
    np.testing.assert_array_equal(env.state(), np.concatenate(list(first.values())))


@pytest.mark.parametrize(
    ("case", "ended"),
    [
        ("market", {"buyer", "seller", "attacker"}),
        ("meters", {"attacker"}),
        ("spectrum", set()),
        ("grid", {"buyer", "seller", "attacker"}),
        ("foreign", set()),
    ],
)
def test_a_time_limit_terminates_only_those_who_see_it_coming(case, ended):
    env = parallel_env(CASES[case][0], **CASES[case][1])
    env.reset(seed=0)
    while env.agents:
        _, _, terminated, truncated, _ = env.step(dict.fromkeys(env.agents))
    assert terminated == {agent: agent.rpartition("_")[0] in ended for agent in terminated}
    assert set(truncated.values()) == {case != "market"}


@pytest.mark.parametrize(
    ("case", "filters"),
    [
        ("market", ["plausibility"]),
        ("meters", []),
        ("meters-tricks", []),
        ("spectrum", ["reputation", "occupancy"]),
        ("grid", ["plausibility", "rate_limit"]),
    ],
)
def test_no_metric_depends_on_how_episodes_are_batched(case, filters):
    name, settings = CASES[case]
    simulation = make_simulation(
        {"name": name} | {k: settings[k] for k in settings.keys() - {"budget"}}
    )
    lineup = scripted(simulation, screens(simulation, *filters), attacker="random")
    match, episodes = lineup.match(simulation), Episodes(0, "test", np.arange(6), [0, 1])
    together = play(match, episodes)
    apart = join_metrics([play(match, episodes.part(slice(e, e + 1))) for e in range(6)])
    assert together.keys() == apart.keys()
    for key, ratio in together.items():
        np.testing.assert_allclose(apart[key], ratio, rtol=1e-6, atol=1e-9, err_msg=str(key))


def test_a_seed_fixes_the_episodes_after_it_too(make):
    def trace(seed):
        env = make()
        return [
            np.concatenate([v for s in episode(env, k) for v in s.values()]) for k in (seed, None)
        ]

    first, again, other = trace(1), trace(1), trace(2)
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(*first)
    assert not any(np.array_equal(a, b) for a in first for b in other)


@pytest.mark.slow
def test_making_an_environment_imports_neither_ray_nor_torch():
    code = """if True:
        import sys, marl_grid
        from marl_grid.envs import ENVIRONMENTS
        for name in ENVIRONMENTS.keys() - {"pettingzoo"}:
            marl_grid.parallel_env(name).reset()
        assert not {"ray", "torch"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_everything_imports_and_plays_where_no_cache_can_be_written():
    code = """if True:
        import importlib, pkgutil, marl_grid
        for module in pkgutil.walk_packages(marl_grid.__path__, "marl_grid."):
            importlib.import_module(module.name)
        env = marl_grid.parallel_env("pettingzoo", path="mpe2.simple_adversary_v3:parallel_env")
        env.reset()  # its draws and features are compiled loops"""
    # Permissions don't stop root, so numba is left with only a folder that nobody has named.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    subprocess.run([sys.executable, "-c", code], env=os.environ | nowhere, check=True)
