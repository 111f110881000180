"""A real cluster of two nodes, on loopback."""

import os
import secrets
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd
import pytest
from ray.cluster_utils import Cluster
from toys import wait_for, write_config

import marl_grid
from marl_grid.training.local_ray import _TOKEN
from marl_grid.training.ray_internals import loopback_only

pytestmark = pytest.mark.slow
SMALL = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000}


@pytest.fixture(scope="module")
def cluster():
    with TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # With these, Ray asks no metadata address and sends its one usage ping to nobody.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_TOKEN": _TOKEN,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with patch.dict(os.environ, quiet), loopback_only():
            nodes = Cluster(True, head_node_args=SMALL | {"include_dashboard": False})
            yield nodes
            nodes.shutdown()


def test_both_nodes_sample_without_the_data_and_one_may_go(cluster, launch, tmp_path, charges):
    second, seen = cluster.add_node(**SMALL), tmp_path / "seen"
    seen.mkdir()
    # This path means the file to the run's own process, and nothing to any other.
    name = secrets.token_hex(4) + ".csv"
    shutil.copy(charges, tmp_path / name)
    learn = {"learn": {"seller": None}, "algorithm": {"name": "ppo", "batch": 2000}}
    stages = [
        {"name": "a", "filters": [{"name": "toys:Witness", "folder": str(seen)}], **learn}
        | {"steps": 100_000},
        {"name": "b", "steps": 2000, **learn},
    ]
    env = {"name": "market", "charging": f"/proc/self/cwd/{name}"}
    config = write_config(tmp_path, env=env, stages=stages, workers=2, evaluation={"episodes": 9})
    rarely = "checkpoint_seconds=1000"  # since each checkpoint adds a row
    process = launch("run", config, rarely, "--address", cluster.address, "--out", "run")
    log = tmp_path / "run/progress.csv"
    wait_for(lambda: log.exists() and log.read_text().count("\n") > 2, process)
    assert {path.name for path in seen.iterdir()} == {cluster.head_node.node_id, second.node_id}
    cluster.remove_node(second, allow_graceful=False)
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors
    assert "A runner was lost. Going on with 1." in errors
    rows = pd.read_csv(log)
    steps = rows.query("stage == 'a'").agent_steps
    assert (steps.diff()[1:] > 0).all() and steps.max() >= 100_000 and rows.stage.iloc[-1] == "b"
    assert len(pd.read_csv(tmp_path / "run/results.csv"))


def test_a_cluster_that_grows_is_waited_for(cluster, launch, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    stages = [{"name": "a", "learn": {"buyer": None}, "steps": 9}]
    process = launch("train", write_config(tmp_path, env="market", stages=stages, workers=2))
    assert "for 2 CPUs: 1 of the cluster's 1 CPUs are free" in process.stderr.readline()
    node = cluster.add_node(**SMALL)
    errors = process.communicate(timeout=200)[1]
    cluster.remove_node(node)
    assert process.returncode == 0, errors


def test_stages_and_games_spread_over_nodes_and_survive_losing_one(cluster, launch, tmp_path):
    second, method = cluster.add_node(**SMALL), {"name": "ppo", "batch": 1000}
    stages = [{"name": "a", "learn": {"buyer": None}, "algorithm": method, "steps": 150_000}]
    more = {"seed": [0, 1], "attacks": {"fgsm": "fgsm"}, "evaluation": {"episodes": 9}}
    config = write_config(tmp_path, env="market", stages=stages, checkpoint_seconds=1, **more)
    process = launch("run", config, "--address", cluster.address, "--out", "run")
    wait_for(lambda: len(list(tmp_path.glob("run/tensorboard/*/a"))) == 2, process)
    cluster.remove_node(second, allow_graceful=False)
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0 and "its node was lost" in errors, errors
    assert launch("run", config, "--out", "here").wait() == 0
    assert len({(tmp_path / run / "results.csv").read_bytes() for run in ("run", "here")}) == 1


def test_a_node_with_another_version_is_named(cluster, launch, tmp_path):
    copy = shutil.copytree(Path(marl_grid.__file__).parent, tmp_path / "old/marl_grid")
    (copy / "cli.py").write_text("")
    with patch.dict(os.environ, PYTHONPATH=str(copy.parent)):
        node = cluster.add_node(**SMALL)
    process = launch("train", "market-smoke", "--address", cluster.address, "--out", "run")
    errors = process.communicate(timeout=200)[1]
    cluster.remove_node(node)
    assert f"({node.node_id[:8]}) has another version of marl_grid" in errors
    assert process.returncode == 2


def test_a_busy_cluster_is_waited_for_with_a_reason_and_a_limit(cluster, launch, tmp_path):
    stages = [{"name": "a", "learn": {"buyer": None}, "steps": 10**9}]
    config = write_config(tmp_path, env="market", stages=stages, workers=1, wait=4)
    first = launch("train", config, "--address", cluster.address, "--out", "first")
    wait_for(lambda: (tmp_path / "first/checkpoints/0/a/0").exists(), first)
    second = launch("train", config, "--address", cluster.address, "--out", "second")
    errors = second.communicate(timeout=200)[1]
    assert "Waiting up to 4 s for 1 CPUs: 0 of the cluster's 1 CPUs are free" in errors
    assert second.returncode == 2
