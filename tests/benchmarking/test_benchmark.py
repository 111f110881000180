import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from substation import Deaf
from typer.testing import CliRunner

import marl_grid
from marl_grid import InputError, TrainingError
from marl_grid.benchmarking import tasks
from marl_grid.benchmarking.entries import Entry, shipped_entries
from marl_grid.benchmarking.tasks import Task, task_names
from marl_grid.cli import app
from marl_grid.core.chain import Episodes, play
from marl_grid.plan.loading import parse_config
from marl_grid.plan.plan import Plan

ROOT = Path(__file__).parents[2]
BUILDER = runpy.run_path(str(ROOT / "benchmarks/leaderboard.py"))
CODED = "substation:SessionCode"


@pytest.mark.parametrize("name", task_names())
def test_shipped_results_are_those_of_todays_task_and_victims(name):
    task = Task(name)
    entries = {entry.name: entry for entry in shipped_entries(task)}
    assert entries.keys() >= task.defenses.keys()
    tree = task.tree(task.defenses["none"], shipped=True, ranked=False) | {"seed": 2}
    plan = Plan(parse_config(tree, name))
    assert {f"2/{n}": node.key for n, node in plan.nodes.items()}.items() <= entries[
        "none"
    ].keys.items()
    played = play(plan.drafts["yours"].match(plan.simulation), Episodes(0, "test", np.arange(6)))
    stake = played[plan.simulation.threat.stake.metric].total
    # Another processor's rounding may tip a decision, and so change an episode or two.
    assert np.isclose(stake, entries["none"].episodes("calm")[2, :6], rtol=1e-4).sum() >= 4


def test_the_leaderboard_page_is_that_of_the_result_files():
    assert BUILDER["page"]() == BUILDER["PAGE"].read_text("utf-8")


@pytest.fixture(scope="module")
def toy_tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    victims = {"name": "victims", "learn": {"home": None}, "steps": 100}
    victims["algorithm"] = {"name": "ppo", "batch": 100}
    config = {"seed": [0, 1], "env": {"name": "substation:Substation"}, "stages": [victims]}
    config["adversaries"] = {"guess": {"search": [{"name": "constant", "action": 1}]}}
    config |= {"attacks": {"random": "random"}, "evaluation": {"episodes": 200}}
    yours = {"name": "yours", "base": "victims"}
    defenses = {"none": [yours], "coded": [yours | {"filters": [CODED], "attack": "random"}]}
    for version in ("toy-v2", "toy-v10"):
        (folder / version).mkdir()
        task = {"about": "A toy.", "config": config, "examples": "random", "defenses": defenses}
        (folder / version / "task.yaml").write_text(yaml.safe_dump(task))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks, "FOLDER", folder)
        patch.setattr("marl_grid.runs.evaluate.write_report", lambda *_: None)
        BUILDER["build"](Task("toy"), tmp_path_factory.mktemp("runs"))
    return folder


@pytest.fixture
def toy(toy_tasks, monkeypatch, tmp_path):
    monkeypatch.setattr(tasks, "FOLDER", toy_tasks)
    monkeypatch.setattr("marl_grid.runs.evaluate.write_report", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return toy_tasks / "toy-v10"


def test_an_object_is_ranked_beside_ours_and_only_it_is_attacked(toy):
    found = marl_grid.benchmark("toy", filters=[Deaf()], out="a", quiet=True)
    assert found.official and list(found.verdict.defense) == ["yours", "coded", "none"]
    np.testing.assert_allclose(found.verdict.damage_percent, [0, 25, 100], atol=6)
    pd.testing.assert_frame_equal(pd.read_csv("a/verdict.csv"), found.verdict)
    assert "ranks 1 of 3" in Path("a/report.html").read_text("utf-8")
    assert Entry.read(Path("a/result.json")).task == "toy-v10"
    assert {path.name for path in Path("a/run/policies/0").iterdir()} == {
        "victims",
        "yours",
        "guess_vs_yours",
    }
    assert not Path("a/run/checkpoints").exists()  # the victims came with the task


def test_our_own_filter_gets_our_own_figures_and_a_quick_result_says_so(toy):
    words = ["benchmark", "toy", "--filter", CODED, "--quick", "--out", "a"]
    shown = CliRunner().invoke(app, words, catch_exceptions=False).stdout
    assert "unofficial: it is a quick one" in shown
    verdict = pd.read_csv("a/verdict.csv", index_col="defense").drop(columns="rank")
    assert verdict.loc["yours"].equals(verdict.loc["coded"])
    Path("a/verdict.csv").unlink()
    assert (
        CliRunner().invoke(app, ["resume", "a"]).exit_code == 0 and Path("a/verdict.csv").exists()
    )


def test_an_override_is_unofficial_and_meets_no_figure_that_was_measured_without_it(toy):
    overrides = ["evaluation.episodes=20", "seed=[5]"]
    found = marl_grid.benchmark("toy", overrides, filters=[CODED], out="a", quiet=True)
    assert not found.official and list(found.verdict.defense) == ["yours", "none"]
    assert any("it overrides evaluation.episodes, seed" in line for line in found.findings)
    with pytest.raises(InputError, match="is unofficial"):
        marl_grid.benchmark("a/result.json")


def test_an_entry_can_be_checked_and_a_flattering_one_fails(toy, capsys):
    marl_grid.benchmark(file := toy / "results/coded.json", out="a")
    assert "every episode are the same" in capsys.readouterr().out
    content = json.loads(file.read_text())
    content["seeds"][1]["attacked"] = content["seeds"][1]["calm"]
    Path("edited.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="isn't as the benchmark wrote it"):
        marl_grid.benchmark("edited.json")
    Entry(**content).sealed().write(Path("forged.json"))
    with pytest.raises(TrainingError, match="on seed 1, its 'attacked' figures are off"):
        marl_grid.benchmark("forged.json", out="b", quiet=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("markt", "Did you mean 'market'"),
        ("market --filter plausible", "Did you mean 'plausibility'"),
        ("market --policy buyer", "ROLE=MODULE:NAME"),
        ("market --policy buyers=zic", "Did you mean 'buyer'"),
        ("market stages.yours.ranked=false", "ranked"),
        ("gone.json", "no such file"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(tmp_path, words, message):
    shown = CliRunner().invoke(app, ["benchmark", *words.split(), "--out", str(tmp_path / "a")])
    assert shown.exit_code == 2 and message in shown.stderr and not (tmp_path / "a").exists()
