"""Runs that commit 4d213f6 wrote, without their reports. Never write them again with newer code.

They are the four smoke presets, with `algorithm.replay=200` to keep them small, and a league of two
seeds that was killed in the middle of a stage. killed.csv is that league's unbroken results.csv.
"""

import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import marl_grid
from marl_grid import InputError
from marl_grid.plan.stored import StoredRun
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.storage import load_lineup, load_stage, saved_stages

pytestmark = pytest.mark.slow
# A learning stage, and a role of it.
STAGES = {
    "market": ("rigger", "attacker"),
    "meters": ("hardened", "detector"),
    "spectrum": ("scheduler", "scheduler"),
    "grid": ("scheduled", "scheduler"),
}


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def assert_same_verdict(now, file):
    keys = ["trial", "attack", "budget", "defense", "role", "metric"]
    then = pd.read_csv(file).query("metric in ('utility', 'damage_percent')")
    if "scheduler" in set(then.role):  # gradient attacks on it have become stronger
        then = then.query("attack not in ('fgsm', 'worst')")
    both = then.merge(now.astype({"trial": then.trial.dtype}), "left", keys)
    assert len(both) > 10 and both.adapted_x.tolist() == both.adapted_y.tolist()
    assert both.value_y.tolist() == pytest.approx(both.value_x.tolist(), rel=1e-3, abs=1e-3)


def content(lineup):
    """Thresholds are computed again when a stage ends, so they may differ by rounding."""
    graded = [p for p in lineup.players.values() if getattr(p, "threshold", None) is not None]
    for player in graded:
        player.threshold = round(player.threshold, 4)
    return fingerprint(lineup)


@pytest.mark.parametrize("name", STAGES)
def test_a_smoke_run_loads_evaluates_and_resumes(stored, name):
    run, (stage, role) = stored / name, STAGES[name]
    old = shutil.copy(run / "results.csv", stored)
    before = {name: content(load_lineup(path)) for name, path in saved_stages(run).items()}
    assert role in marl_grid.load_policy(run, role, stage=stage).lineup.learned
    assert_same_verdict(marl_grid.evaluate(run, quiet=True).table, old)

    shutil.rmtree(run / "policies/0" / stage)  # as if it had been stopped at its last checkpoint
    assert_same_verdict(marl_grid.resume(run, quiet=True).table, old)
    assert {name: content(load_stage(run, name)) for name in before} == before
    assert not any(run.glob("superseded/*/policies"))
    assert Path(old).read_bytes() in [file.read_bytes() for file in run.rglob("results.csv")]


def test_charging_days_still_start_at_noon(stored):
    file = stored / "market/config.yaml"
    file.write_text(file.read_text().replace("charging: null", "charging: charges.csv"))
    assert StoredRun(stored / "market").config.env["start_hour"] == 12


def test_a_stage_trains_longer_from_its_checkpoint(stored):
    run = stored / "spectrum"
    hdp, old = fingerprint(load_stage(run, "hdp")), pd.read_csv(run / "progress.csv")
    marl_grid.resume(run, ["stages.scheduler.steps=60000"], quiet=True)
    aside = {path.name for path in (run / "superseded/1/policies/0").iterdir()}
    assert aside == {"scheduler", "defended", "attacker"}
    assert fingerprint(load_stage(run, "hdp")) == hdp
    new, old = (
        rows.query("stage == 'scheduler'") for rows in (pd.read_csv(run / "progress.csv"), old)
    )
    assert new.seconds[: len(old)].equals(old.seconds) and new.agent_steps.max() >= 60_000


def test_a_killed_league_goes_on_to_the_results_that_it_would_have_had(stored):
    assert_same_verdict(
        marl_grid.resume(stored / "killed", quiet=True).table, stored / "killed.csv"
    )
    curves = (
        pd.read_csv(stored / "killed/progress.csv").groupby(["stage", "trial"]).size().unstack()
    )
    assert len(curves) == 3 and curves[0].equals(curves[1])


def test_an_edited_config_is_noticed_though_it_has_no_copy(stored):
    file = stored / "market/config.yaml"
    file.write_text(file.read_text().replace("mcafee", "uniform"))
    with pytest.raises(
        InputError, match=r"config\.yaml: isn't as the run wrote it.*mechanism=mcafee"
    ):
        marl_grid.evaluate(stored / "market")


def test_zeroed_weights_are_noticed_though_they_have_no_digest(stored):
    with (stored / "market/policies/0/victims/weights.safetensors").open("r+b") as file:
        file.seek(20_000)
        file.write(bytes(32_000))
    with pytest.raises(InputError, match=r"victims/weights\.safetensors: is damaged"):
        marl_grid.evaluate(stored / "market")
    with pytest.raises(InputError, match="is damaged"):
        marl_grid.load_policy(stored / "market", "buyer")
