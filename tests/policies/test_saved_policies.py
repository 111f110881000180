import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from toys import rollout, write_config

import marl_grid
from marl_grid import InputError, load_policy, parallel_env
from marl_grid.runs import work

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("flagged", ["repair", "refuse"])
def test_a_loaded_policy_acts_as_it_did_in_training(tmp_path, flagged, monkeypatch):
    overrides = [
        f"stages.defended.filters.discriminator.flagged={flagged}",
        "stages.victims.steps=8000",
    ]
    overrides += ["stages.rigger_vs_defended.steps=1", "stages.rigger.steps=1", "parallel=1"]
    in_memory, pack = [], work.pack
    monkeypatch.setattr(work, "pack", lambda lineup: in_memory.append(lineup) or pack(lineup))
    marl_grid.train("market-smoke", overrides, out=tmp_path, quiet=True)
    defended = next(lineup for lineup in in_memory if len(lineup.filters) == 2)

    env = parallel_env("market", buyers=4, sellers=4, split="test")
    policies = [load_policy(tmp_path, role, stage="defended") for role in ("buyer", "seller")]
    rigger = next(one for one in reversed(in_memory) if "attacker" in one.players).players[
        "attacker"
    ]
    policies.append(load_policy(tmp_path, "attacker", stage="rigger_vs_defended"))
    trained = defended.match(env.simulation, rigger)
    alarms = 0
    for seed in range(15):
        expected = rollout(trained, 1, seed=seed)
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
