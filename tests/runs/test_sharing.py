"""Runs get passed around. They run no code unasked, and tell nobody where the data was."""

import json
import shutil

import pytest
from toys import write_config

import marl_grid
from marl_grid import InputError

pytestmark = pytest.mark.slow
MINE = """
from pathlib import Path
from marl_grid import Filter, Filtered

Path("imported").touch()

class Idle(Filter):
    def __call__(self, observations, state, draws):
        return Filtered({})
"""


def test_a_saved_run_imports_nothing_unless_it_is_trusted(tmp_path, command, monkeypatch):
    (tmp_path / "stranger.py").write_text(MINE)
    stages = [{"name": "a", "filters": ["stranger:Idle"]}]
    config = write_config(tmp_path, env="market", stages=stages, evaluation={"episodes": 2})
    assert command("train", config, "--out", "run").returncode == 0
    (tmp_path / "imported").unlink()

    monkeypatch.chdir(tmp_path)
    borrowing = write_config(tmp_path, env="market", stages=[{"name": "a", "run": "run"}])
    for opening in (
        lambda: marl_grid.evaluate("run"),
        lambda: marl_grid.resume("run"),
        lambda: marl_grid.load_policy("run", "buyer", stage="a"),
        lambda: marl_grid.detect("run", "readings.csv"),
        lambda: marl_grid.train(borrowing, out="other"),
    ):
        with pytest.raises(InputError, match=r"would run the code of 'stranger:Idle'.*--trust"):
            opening()
    assert not (tmp_path / "imported").exists()

    assert command("evaluate", "run", "--trust").returncode == 0
    assert command("resume", "run", "stages.a.filters.0.name=stranger:Idle").returncode == 0


def test_an_imported_module_is_no_way_to_call_any_function(smoke, tmp_path):
    run = shutil.copytree(smoke.folder, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    target = tmp_path / "made"
    record["config"]["env"] = {
        "name": "pettingzoo",
        "path": "os:mkdir",
        "args": {"path": str(target)},
    }
    (run / "run.json").write_text(json.dumps(record))
    (run / "config.yaml").unlink()
    with pytest.raises(InputError, match="would run the code of 'os:mkdir'"):
        marl_grid.evaluate(run)
    assert not target.exists()


def test_policies_and_reports_hold_no_path_of_a_data_file(tmp_path, charges):
    (folder := tmp_path / "customer-4711").mkdir()
    files = [str(shutil.copy(charges, folder / f"account-{n}-4711.csv")) for n in (1, 2)]
    stages = [{"name": "a", "learn": {"buyer": None}, "steps": 9}]
    sweep, attacks = {"grid": {"env.charging": files}}, {"order": "constant_order"}
    config = write_config(
        tmp_path,
        env="market",
        stages=stages,
        sweep=sweep,
        attacks=attacks,
        evaluation={"episodes": 4},
    )
    run = marl_grid.run(config, out=tmp_path / "run", quiet=True).folder
    shared = [run / "report.html", *run.glob("*.csv"), *run.glob("policies/*/*/*")]
    assert len(shared) > 8
    assert not [path.name for path in shared if b"-4711" in path.read_bytes()]
    assert marl_grid.evaluate([run, run], quiet=True).findings
