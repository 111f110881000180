import subprocess
import sys

import pytest
import yaml

pytestmark = pytest.mark.slow


def test_train_then_evaluate_with_a_filter_from_the_working_folder(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from marl_grid import Filter, Filtered\n"
        "class Idle(Filter):\n"
        "    def __call__(self, observations, state, draws): return Filtered({})\n"
    )
    trained = command("train", "market-smoke", "stages.robust.filters=[mine:Idle]", "--out", "a=b")
    assert trained.returncode == 0, trained.stderr
    assert "WARNING" not in trained.stderr and not (tmp_path / "a=b/results.csv").exists()
    evaluated = command("evaluate", "a=b", "--trust")
    assert evaluated.returncode == 0, evaluated.stderr
    assert "Worst attack" in evaluated.stdout
    assert {path.name for path in (tmp_path / "a=b").iterdir()} == {
        *("config.yaml", "progress.csv", "results.csv", "verdict.csv", "report.html"),
        *("tensorboard", "checkpoints", "policies", "run.json", ".lock", "games", "timings.csv"),
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "markt"], "Did you mean 'market'"),
        (["run", "market-smoke", "--out", "."], "is not empty"),
        (["train", "market-smoke", "--out", "notes.txt"], "can't be the output folder"),
        (["config", "market", "seeed=1"], "Did you mean 'seed'"),
        (["evaluate", "."], "not a run's folder"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(command, tmp_path, words, message):
    (tmp_path / "notes.txt").write_text("mine")
    result = command(*words)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_diverging_run_gives_status_1(command):
    result = command("train", "market-smoke", "stages.victims.algorithm.lr=1e20", "--out", "a")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "last good checkpoint is in a/checkpoints/0/victims" in result.stderr


def test_config_and_list(command):
    config = yaml.safe_load(command("config", "market", "env.buyers=20").stdout)
    assert (config["env"]["buyers"], config["env"]["mechanism"]) == (20, "mcafee")
    listed = command("list").stdout
    assert all(word in listed for word in ("market-smoke", "plausibility", "fgsm", "dqn"))


def test_help_imports_nothing_heavy():
    code = "import sys, marl_grid.cli; assert not {'numpy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
