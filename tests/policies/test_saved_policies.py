import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from toys import rollout, write_config

import marl_grid
from marl_grid import InputError, load_policy, parallel_env
from marl_grid.experiment.display import Display
from marl_grid.experiment.interrupts import Stop
from marl_grid.experiment.launch import Experiment
from marl_grid.experiment.loading import load_config


@pytest.mark.parametrize("flagged", ["repair", "refuse"])
def test_a_loaded_policy_acts_as_it_did_in_training(tmp_path, flagged):
    overrides = [
        f"stages.defended.filters.discriminator.flagged={flagged}",
        "stages.victims.steps=8000",
    ]
    config = load_config("market-smoke", [*overrides, "stages.rigger_vs_defended.steps=1"])
    config.stages = [config.stages[place] for place in (0, 2, 3)]
    experiment = Experiment(config)
    (plan,) = experiment.plans
    with Display(quiet=True) as display:
        experiment.train(tmp_path, display, Stop(tmp_path))
    in_memory = plan.steps["rigger_vs_defended"].lineup.match(plan.simulation)

    env = parallel_env("market", buyers=4, sellers=4, split="test")
    policies = [load_policy(tmp_path, role, stage="rigger_vs_defended") for role in env.names]
    alarms = 0
    for seed in range(15):
        expected = rollout(in_memory, 1, seed=seed)
        env.reset(seed=seed)
        while env.agents:
            alarms += expected.flags["buyer"].sum()
            rewards = env.step({agent: act for p in policies for agent, act in p.act(env).items()})[
                1
            ]
            assert list(rewards.values()) == [
                r for part in expected.play_step().values() for r in part[0]
            ]
    assert alarms


def test_observations_alone_do_only_without_filters(smoke):
    env = parallel_env("market", buyers=30, sellers=30)
    seen, _ = env.reset(seed=0)
    policy = load_policy(smoke.folder, "buyer")
    actions = policy.act(env)
    assert policy.act(seen["buyer_3"]) == actions["buyer_3"]
    assert policy.act([seen[agent] for agent in actions]).tolist() == list(actions.values())
    with pytest.raises(InputError, match=r"call act\(env\)"):
        load_policy(smoke.folder, "buyer", stage="defended").act(seen["buyer_3"])
    env.step(dict.fromkeys(env.agents, 0))
    with pytest.raises(InputError, match="must see every step"):
        load_policy(smoke.folder, "buyer", stage="defended").act(env)


def test_a_policy_keeps_the_filters_that_it_was_trained_behind(tmp_path):
    learn = {"buyer": {"network": "toys:Linear"}}
    stages = [
        {"name": "blind", "filters": ["toys:Blindfold"], "learn": learn, "steps": 100},
        {"name": "later", "players": {"buyer": "blind", "seller": "zic"}},
    ]
    run = marl_grid.train(
        write_config(tmp_path, env="market", stages=stages), out=tmp_path / "a", quiet=True
    )
    filters = load_policy(run, "buyer", stage="later").lineup.filters
    assert [screen.name for screen in filters] == ["toys:Blindfold"]


@pytest.mark.parametrize(
    ("role", "options", "message"),
    [
        ("attacker", {}, "Set stage= to one of"),
        ("buyers", {}, "Did you mean 'buyer'"),
        ("buyer", {"stage": "victim"}, "Did you mean 'victims'"),
        ("buyer", {"trial": 3}, "trial 3"),
    ],
)
def test_unclear_requests(smoke, role, options, message):
    with pytest.raises(InputError, match=message):
        load_policy(smoke.folder, role, **options)


def test_damaged_and_newer_files_are_refused(smoke, tmp_path):
    stage = shutil.copytree(smoke.folder / "policies/0/victims", tmp_path / "victims")
    assert np.isscalar(load_policy(stage, "seller").act(np.zeros(5)))
    (stage / "weights.safetensors").write_bytes((stage / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        load_policy(stage, "seller")
    (stage / "lineup.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="has format 99"):
        load_policy(stage, "seller")


def test_loading_and_evaluating_import_no_ray(smoke, tmp_path):
    code = """if True:
        import sys, marl_grid
        marl_grid.load_policy(sys.argv[1], "buyer", stage="defended")
        marl_grid.evaluate(sys.argv[1], ["evaluation.episodes=2"], out=sys.argv[2], quiet=True)
        assert "ray" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, smoke.folder, tmp_path / "out"], check=True)
