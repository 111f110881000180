"""Tests that start a real Ray."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env
from toys import wait_for, write_config

import marl_grid
from marl_grid.networks.architectures import weights_of
from marl_grid.policies.storage import load_stage
from marl_grid.training.local_ray import local_ray

pytestmark = pytest.mark.slow
TESTS = str(Path(__file__).parent.parent)
WORKERS = min(2, len(psutil.Process().cpu_affinity()))
SMALL = {
    "market": {"buyers": 2, "sellers": 2},
    "meters": {"meters": 3, "days": 3},
    "spectrum": {"stages": 20},
    "grid": {"households": 6, "days": 2, "slots": 2, "stages": 3},
}


def test_a_run_with_workers_stays_on_loopback_and_leaves_nothing(tmp_path):
    home, scratch = tmp_path / "home", Path(os.environ.get("TMPDIR", "/tmp"))
    home.mkdir()
    before = set(scratch.glob("mg*"))
    stages = [{"name": "a", "learn": {"buyer": None}, "steps": 9}]
    config = write_config(tmp_path, env="market", stages=stages, evaluation={"episodes": 9})
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {
            key: value
            for key, value in os.environ.items()
            if not any(w in key for w in ("RAY", "XDG", "MPL"))
        }
        env |= {"HOME": str(home), "http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}
        program = Path(sys.executable).with_name("marl-grid")
        words = [program, "run", config, "workers=1", "--out", "./results"]
        process = psutil.Popen(words, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL)
        children, listeners = set(), set()
        while process.poll() is None:
            try:
                children.update(process.children(recursive=True))
                for child in [process, *process.children(recursive=True)]:
                    found = child.net_connections("tcp")
                    listeners |= {c.laddr.ip for c in found if c.status == "LISTEN"}
                process.wait(0.5)
            except psutil.Error:
                continue
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert process.returncode == 0
    assert listeners and listeners <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    _, alive = psutil.wait_procs(children, timeout=10)
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    assert sorted(path.name for path in tmp_path.iterdir()) == [config.name, "home", "results"]
    assert not list(home.iterdir())
    assert set(scratch.glob("mg*")) == before


def own_ray(launch, tmp_path, **more):
    stages = [{"name": "a", "learn": {"guesser": None}, "steps": 10**9}]
    config = write_config(tmp_path, env="toys:Guess", stages=stages, **more)
    process = launch("train", config, "--out", "run")
    wait_for(lambda: any(tmp_path.glob("run/tensorboard/**/a/*")), process)
    return process, psutil.Process(process.pid).children(recursive=True)


def test_a_signal_to_all_its_processes_ends_a_run_on_ray_at_once(launch, tmp_path):
    process, children = own_ray(launch, tmp_path, seed=[0, 1], workers=1)
    for one in (process, *children):
        with suppress(psutil.NoSuchProcess):
            one.terminate()
    errors = process.communicate(timeout=45)[1]
    assert process.returncode == 143 and "Stopped, and saved" in errors, errors
    _, alive = psutil.wait_procs(children, timeout=10)
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]


def test_a_lost_raylet_gets_one_message(launch, tmp_path):
    process, children = own_ray(launch, tmp_path, workers=1)
    next(child for child in children if child.name() == "raylet").kill()
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "Traceback" not in errors, errors


@pytest.fixture(scope="module")
def ray_running():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", TESTS)
        with local_ray(WORKERS):
            yield


@pytest.mark.usefixtures("ray_running")
class TestRemoteRunners:
    def test_they_learn_what_the_local_runner_learns(self, tmp_path, charges):
        """With one minibatch a round, the order in which rows arrive doesn't matter."""
        method = {"name": "ppo", "batch": 4000, "minibatch": 10**6, "lr": 0.01, "replicas": 2}
        stages = [{"name": "a", "learn": {"seller": None}, "algorithm": method, "steps": 12_000}]
        config = write_config(
            tmp_path, env={"name": "market", "charging": str(charges)}, stages=stages
        )
        curves = []
        for workers in (0, WORKERS):
            out = marl_grid.train(
                config, [f"workers={workers}"], out=tmp_path / str(workers), quiet=True
            )
            curves.append(pd.read_csv(out / "progress.csv")[["agent_steps", "seller/utility"]])
        assert len(curves[0]) > 2
        np.testing.assert_allclose(*curves, rtol=1e-3)

    def test_several_learners_learn_what_one_does(self, tmp_path):
        method = {"name": "dqn", "batch": 500, "updates": 5, "minibatch": 33}
        stages = [{"name": "a", "learn": {"buyer": None}, "algorithm": method, "steps": 1500}]
        config, weights = write_config(tmp_path, env="market", stages=stages), []
        for learners in (0, WORKERS):
            out = marl_grid.train(
                config, [f"learners={learners}"], out=tmp_path / str(learners), quiet=True
            )
            weights.append(weights_of(load_stage(out, "a").players["buyer"].network))
        for name, array in weights[0].items():
            np.testing.assert_allclose(weights[1][name], array, atol=2e-4)

    def test_a_run_goes_on_with_workers_that_get_its_weights(self, tmp_path):
        """A stale worker would guess at random, and score 1/9."""
        method = {"name": "ppo", "batch": 1000, "minibatch": 125, "lr": 0.005}
        stage = {"name": "a", "learn": {"guesser": None}, "algorithm": method, "steps": 15_000}
        config = write_config(tmp_path, env="toys:Guess", stages=[stage])
        out = marl_grid.train(config, out=tmp_path / "run", quiet=True)
        marl_grid.resume(out, [f"workers={WORKERS}", "stages.a.steps=17000"], quiet=True)
        later = pd.read_csv(out / "progress.csv").query("agent_steps > 15500")
        assert len(later) and (later["guesser/utility"] > 0.9).all()

    def test_a_worker_that_cannot_start_stops_the_run(self, tmp_path):
        stages = [
            {"name": "a", "filters": ["toys:Homebound"], "learn": {"buyer": None}, "steps": 9}
        ]
        config = write_config(tmp_path, env="market", stages=stages, workers=1)
        with pytest.raises(marl_grid.TrainingError, match="it can't travel"):
            marl_grid.train(config, out=tmp_path / "run", quiet=True)

    def test_a_learner_that_is_lost_while_it_starts_is_done_without(self, tmp_path, capfd):
        stages = [{"name": "a", "filters": ["toys:Seasick"], "learn": {"buyer": None}, "steps": 9}]
        config = write_config(tmp_path, env="market", stages=stages, learners=1)
        assert "buyer" in load_stage(marl_grid.train(config, out=tmp_path / "run"), "a").learned
        assert "Learning goes on in the stage's own process" in capfd.readouterr().err

    def test_a_bug_in_a_worker_stops_the_run(self, tmp_path):
        stages = [{"name": "a", "filters": ["toys:Broken"], "learn": {"buyer": None}, "steps": 100}]
        config = write_config(tmp_path, env="market", stages=stages, workers=1)
        with pytest.raises(ZeroDivisionError, match=rf"a bug in process (?!{os.getpid()}\b)"):
            marl_grid.train(config, out=tmp_path / "run", quiet=True)


@pytest.mark.usefixtures("ray_running")
@pytest.mark.parametrize(
    ("name", "algorithm"),
    [*((name, "ppo") for name in SMALL), ("market", "dqn"), ("meters", "dqn")],
)
def test_unmodified_rllib_trains(name, algorithm, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
    register_env(name, lambda _: ParallelPettingZooEnv(marl_grid.parallel_env(name, **SMALL[name])))
    roles = set(marl_grid.parallel_env(name, **SMALL[name]).names)
    if algorithm == "ppo":
        config = PPOConfig().training(train_batch_size=100, minibatch_size=50, num_epochs=2)
    else:
        replay = {"type": "MultiAgentEpisodeReplayBuffer", "capacity": 1000}
        config = DQNConfig().training(
            replay_buffer_config=replay, num_steps_sampled_before_learning_starts=20
        )
        config.reporting(min_sample_timesteps_per_iteration=40, min_time_s_per_iteration=0)
    config.environment(name).env_runners(num_env_runners=0)
    config.multi_agent(
        policies=roles, policy_mapping_fn=lambda agent, *_, **__: agent.rsplit("_", 1)[0]
    )
    stock = config.build_algo()
    before = {role: [w.copy() for w in part.values()] for role, part in stock.get_weights().items()}
    result = stock.train()
    for role, part in stock.get_weights().items():
        assert np.isfinite(result["learners"][role]["total_loss"])
        assert any(
            not np.array_equal(a, b) for a, b in zip(before[role], part.values(), strict=True)
        )
    assert set(before) == roles
    stock.stop()
