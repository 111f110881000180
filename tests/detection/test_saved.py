"""Ranking a user's meters with the detector of a saved run."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from toys import figure, rollout, write_config, write_readings

import marl_grid
from marl_grid import InputError
from marl_grid.data.readings import Readings
from marl_grid.envs import make_simulation
from marl_grid.envs.meters.audit import Audit
from marl_grid.envs.meters.scripts import Beta
from marl_grid.policies.storage import load_stage

pytestmark = pytest.mark.slow
THIEF, DEAD, NEW = "home-007", "home-011", "=1+1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return marl_grid.train("meters-smoke", out=tmp_path_factory.mktemp("runs") / "a", quiet=True)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """30 homes on two feeders. One starts to steal, one meter dies, and one is new."""
    folder = tmp_path_factory.mktemp("export")
    true = write_readings(folder / "true.csv", homes=30, days=24)
    day = (true["timestamp"] - true["timestamp"].min()).dt.days
    told = true.copy()
    told.loc[(true["meter"] == THIEF) & (day >= 17), "kwh"] *= 0.2
    told.loc[true["meter"] == DEAD, "kwh"] = 0.0
    new = true[(true["meter"] == "home-000") & (day < 3)].assign(meter=NEW)
    pd.concat([told, new]).round({"kwh": 3}).to_csv(folder / "export.csv", index=False)
    feeder = "F" + (true["meter"].str[-3:].astype(int) // 15).astype(str)
    true.assign(feeder=feeder)[["meter", "feeder"]].drop_duplicates().to_csv(
        folder / "map.csv", index=False
    )
    supply = true[true["meter"] != DEAD].assign(meter=feeder).groupby(["meter", "timestamp"]).sum()
    noise = np.random.default_rng(0).normal(1.06, 0.02, len(supply))
    supply.assign(kwh=supply["kwh"] * noise).round(3).to_csv(folder / "feeders.csv")
    stolen = (true["kwh"] - told["kwh"])[true["meter"] == THIEF].sum()
    return folder, stolen


def test_the_command_ranks_the_thief_first_and_excuses_the_dead_meter(
    run, export, command, tmp_path
):
    result = command("detect", run, export[0] / "export.csv", "--out", "ranking.csv")
    assert result.returncode == 0, result.stderr
    assert "trained, own_history" in result.stdout and "feeder_balance didn't" in result.stdout
    assert "synthetic" in result.stdout and "assumed honest" in result.stdout
    assert "home-0" not in result.stdout
    table = pd.read_csv(tmp_path / "ranking.csv").set_index("meter")
    assert table.index[0] == THIEF and table["score"].dropna().is_monotonic_decreasing
    assert table.loc[THIEF, "flagged_days"] >= 3
    assert table.loc[DEAD, "status"] == "dead" and np.isnan(table.loc[DEAD, "score"])
    assert table.loc[f"'{NEW}", "status"] == "unscored"
    assert not table["trained_on"].any()

    again = command("detect", run, export[0] / "export.csv", "--out", "ranking.csv")
    assert again.returncode == 2 and "exists already" in again.stderr


def test_data_says_what_was_read(export, command):
    figures = json.loads(command("data", export[0] / "export.csv", "--json").stdout)
    assert (figures["meters"], figures["readings"]) == (31, (30 * 24 + 3) * 48)
    wrong = command("data", export[0] / "export.csv", "dattes=day-first")
    assert wrong.returncode == 2 and "Did you mean 'dates'" in wrong.stderr


def test_it_imports_no_ray(run, export):
    code = "import sys, marl_grid; marl_grid.detect(*sys.argv[1:]); assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, run, export[0] / "export.csv"], check=True)


def test_feeder_readings_bring_the_balance_in(run, export):
    folder = export[0]
    files = {"feeders": folder / "map.csv", "feeder_readings": folder / "feeders.csv"}
    found = marl_grid.detect(run, folder / "export.csv", **files)
    assert "trained, own_history, feeder_balance." in " ".join(found.notes)
    assert "Losses: 6." in " ".join(found.notes)
    alone = marl_grid.detect(run, folder / "export.csv").table
    assert found.table["meter"][0] == THIEF and found.table["score"][0] > alone["score"][0]
    assert found.table["meter"][found.table["inspect"]].tolist() == [THIEF]
    assert found.table["missing_kwh"][0] == pytest.approx(export[1], rel=0.2)
    assert found.table.set_index("meter").loc[DEAD, "status"] == "dead"
    with pytest.raises(InputError, match="both"):
        marl_grid.detect(run, folder / "export.csv", feeders=folder / "map.csv")


def test_the_feeder_file_takes_options_of_its_own(run, export, command, tmp_path):
    folder, supply = export[0], pd.read_csv(export[0] / "feeders.csv")
    register = supply.groupby("meter")["kwh"].cumsum() - supply["kwh"] + 5000
    supply.assign(kwh=register.round(3)).to_csv(tmp_path / "register.csv", index=False)
    meters, feeders = folder / "export.csv", folder / "map.csv"
    files = {"feeders": feeders, "feeder_readings": tmp_path / "register.csv"}
    with pytest.raises(InputError, match=r"Set feeder\.cumulative=true.*feeder\.cumulative=false"):
        marl_grid.detect(run, meters, **files)
    with pytest.raises(InputError, match=r"feeder\.units: .*Did you mean 'unit'"):
        marl_grid.detect(run, meters, **files, feeder_options={"units": "Wh"})
    with pytest.raises(InputError, match="needs --feeder-readings"):
        marl_grid.detect(run, meters, feeder_options={"unit": "Wh"})
    flags = ["--feeders", feeders, "--feeder-readings", "register.csv", "--out", "ranking.csv"]
    result = command("detect", run, meters, "feeder.cumulative=true", "unit=kWh", *flags)
    assert "Losses: 6." in result.stdout, result.stderr


def silenced(export, folder, since, value, supplied):
    """A meter reads `value` from a day on. Returns the files, and the kWh that it doesn't show."""
    true = pd.read_csv(export[0] / "true.csv", parse_dates=["timestamp"])
    day = (true["timestamp"] - true["timestamp"].min()).dt.days
    told = true.assign(kwh=true["kwh"].mask((true["meter"] == THIEF) & (day >= since), value))
    told.to_csv(folder / "told.csv", index=False)
    feeder = true["meter"].map(pd.read_csv(export[0] / "map.csv").set_index("meter")["feeder"])
    supply = (true if supplied else told).assign(meter=feeder).groupby(["meter", "timestamp"]).sum()
    supply["kwh"] *= np.random.default_rng(0).normal(1.06, 0.02, len(supply))
    supply.round(3).to_csv(folder / "supply.csv")
    files = {"feeders": export[0] / "map.csv", "feeder_readings": folder / "supply.csv"}
    return files | {"files": folder / "told.csv"}, (true["kwh"] - told["kwh"]).sum()


@pytest.mark.parametrize(
    ("since", "value", "reads"),
    [(17, 0, "zero"), (10, 0, "zero"), (0, 0, "zero"), (10, 0.02, "one constant value")],
)
def test_a_dead_meter_that_its_feeder_supplies_is_ranked(
    run, export, tmp_path, since, value, reads
):
    files, stolen = silenced(export, tmp_path, since, value, supplied=True)
    found = marl_grid.detect(run, **files)
    first = found.table.iloc[0]
    assert (first["meter"], first["status"]) == (THIEF, "scored")
    assert first["reason"].startswith(f"reads {reads} while its feeder still supplies it")
    assert first["flagged_days"] >= 24 - since
    assert first["missing_kwh"] == pytest.approx(stolen, rel=0.3)
    losses = re.search(r"Losses: ([\d.]+)%", " ".join(found.notes))[1]
    assert float(losses) == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize("since", [0, 10])
def test_an_empty_home_leaves_no_gap_and_stays_dead(run, export, tmp_path, since):
    files, _ = silenced(export, tmp_path, since, 0, supplied=False)
    assert marl_grid.detect(run, **files).table.set_index("meter").loc[THIEF, "status"] == "dead"


def test_finer_readings_are_summed_and_coarser_ones_refused(run, export, tmp_path):
    table = pd.read_csv(export[0] / "export.csv", parse_dates=["timestamp"])
    later = table.assign(timestamp=table["timestamp"] + pd.Timedelta(minutes=15), kwh=0.0)
    pd.concat([table, later]).to_csv(tmp_path / "fine.csv", index=False)
    plain, fine = (
        marl_grid.detect(run, f).table for f in (export[0] / "export.csv", tmp_path / "fine.csv")
    )
    pd.testing.assert_frame_equal(plain, fine)
    table[table["timestamp"].dt.minute == 0].to_csv(tmp_path / "coarse.csv", index=False)
    with pytest.raises(InputError, match=r"every 30 minutes.*every 60\. Train one on such"):
        marl_grid.detect(run, tmp_path / "coarse.csv")


def test_coarsely_rounded_readings_are_refused(run, export, tmp_path):
    table = pd.read_csv(export[0] / "export.csv")
    table.round({"kwh": 2}).to_csv(tmp_path / "fine.csv", index=False)
    assert marl_grid.detect(run, tmp_path / "fine.csv").table["meter"][0] == THIEF
    coarse = table.round({"kwh": 1})
    coarse.loc[0, "kwh"] = 0.15
    coarse.to_csv(tmp_path / "coarse.csv", index=False)
    with pytest.raises(InputError, match=r"steps of 0\.001 kWh.*env\.resolution=0\.1\."):
        marl_grid.detect(run, tmp_path / "coarse.csv")
    assert make_simulation({"name": "meters", "resolution": 0.1}).data.facts["resolution"] == 0.1


def test_a_one_day_detector_scores_a_new_meter(run, export):
    table = marl_grid.detect(run, export[0] / "export.csv", stage="one_day").table
    assert table.set_index("meter").loc[NEW, "scored_days"] == 3


def test_short_readings_are_pointed_to_the_stages_without_history(run, tmp_path):
    write_readings(tmp_path / "short.csv", homes=10, days=5)
    notes = marl_grid.detect(run, tmp_path / "short.csv").notes
    assert notes[-1].endswith("--stage that needs none: hardened, one_day.")


def test_it_gives_the_verdicts_that_the_simulation_gives(run):
    lineup = load_stage(run, "chain")
    simulation = make_simulation(lineup.env | {"attacker": {"veterans": 0}})
    homes, played = simulation.homes, rollout(lineup.match(simulation, Beta()), 1, 1.0)
    kwh = homes.kwh[played.state["first"][0, :, None] + np.arange(12)]
    for day in range(5):
        played.play_step()
        kwh[:, 7 + day] = played.state["reported"][0]
        played.play_step()

    def readings(values):
        count, dates = len(values), np.datetime64("2024-01-01") + np.arange(12)
        ids = np.array([f"{n:02}" for n in range(count)])
        return Readings(
            ids, np.arange(count).repeat(12), np.tile(dates, count), values.reshape(count * 12, -1)
        )

    audit = Audit(readings(kwh), history=7)
    feeder_of = {f"{n:02}": f"{n // 10:02}" for n in range(40)}
    audit.run(lineup.filters, None, audit.feeders(feeder_of, readings(played.state["supplied"][0])))
    assert not audit.dead.any()
    expected = played.state["suspicion"][0].T
    np.testing.assert_allclose(audit.suspicion.reshape(40, 12)[:, 7:], expected, atol=1e-3)
    assert 0 < (expected > 0.5).mean() < 0.3


def test_real_labels_train_and_score(tmp_path):
    table = write_readings(tmp_path / "true.csv", homes=80, days=10)
    ids = table["meter"].unique()
    thief = table["meter"].isin(ids[::4])
    table.assign(kwh=table["kwh"].mask(thief, table["kwh"].clip(upper=0.03))).to_csv(
        tmp_path / "a.csv", index=False
    )
    pd.DataFrame({"meter": ids[::4], "label": 1}).to_csv(tmp_path / "labels.csv", index=False)
    env = {"name": "meters", "meters": 40, "attackers": 0, "days": 5, "history": 0}
    env |= {"readings": str(tmp_path / "a.csv"), "labels": str(tmp_path / "labels.csv")}
    stages = [{"name": "fit", "filters": [{"name": "logistic", "examples": 3000}]}]
    config = write_config(tmp_path, env=env, stages=stages, evaluation={"episodes": 10})
    result = marl_grid.run(config, out=tmp_path / "run", quiet=True)
    assert figure(result.table, role="detector", metric="roc_auc").value > 0.95
    assert "60 unlabelled homes are assumed honest" in (result.folder / "report.html").read_text()

    found = marl_grid.detect(result.folder, tmp_path / "a.csv", labels=tmp_path / "labels.csv")
    assert found.table["trained_on"].sum() == 64
    assert (found.table["label"][:20] == 1).all()
    assert "labels of 16 meters" in found.notes[-1] and "ROC-AUC 1.000" in found.notes[-1]
    assert "and labelled thieves." in " ".join(found.notes)

    stages[0]["attack"] = "beta"
    config = write_config(
        tmp_path, env=env | {"attackers": 4}, stages=stages, attacks={"beta": "beta"}
    )
    both = marl_grid.train(config, out=tmp_path / "both", quiet=True)
    notes = marl_grid.detect(both, tmp_path / "a.csv").notes
    assert "labelled thieves as well as injected theft." in " ".join(notes)


def test_a_market_run_has_no_detector(smoke, export):
    with pytest.raises(InputError, match="has no theft detector"):
        marl_grid.detect(smoke.folder, export[0] / "export.csv")
