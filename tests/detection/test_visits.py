"""`detect` on an export alone."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest

import marl_grid
from marl_grid import InputError
from marl_grid.data.synthetic import SyntheticHomes, synthetic_fleet
from marl_grid.envs.meters.changes import CHANGES
from marl_grid.power.generated import generate_feeder

HOMES, DAYS, START = 40, 100, 50
DATES = np.datetime64("2024-01-01") + np.arange(DAYS)
HOURS = [f"{n // 2:02}:{n % 2 * 30:02}" for n in range(48)]
THIEF = 7


@cache
def honest():
    homes = SyntheticHomes(homes=HOMES, days=DAYS, vacant=0, faulty=0, solar=0)
    kwh, rng = (
        synthetic_fleet(homes).readings.kwh.reshape(HOMES, DAYS, 48),
        np.random.default_rng(1),
    )
    for home, change in enumerate([*CHANGES.values()] * 2, start=16):
        kwh[home] = change(kwh[home], DATES, rng)
    kwh.flags.writeable = False
    return kwh


def table_of(values, ids=None):
    ids = np.array(ids or [f"m{n:02}" for n in range(len(values))])
    table = pd.DataFrame(values.reshape(-1, 48).astype(float).round(3), columns=HOURS)
    return table.assign(meter=ids.repeat(DAYS), date=np.tile(DATES, len(values)))


def export(folder, true, told, voltages=False, listed=None):
    """Two feeders of 20 homes. Returns `detect`'s arguments."""
    rng, ids = np.random.default_rng(0), [f"m{n:02}" for n in range(HOMES)]
    table_of(told).to_csv(folder / "meters.csv", index=False)
    supplied = true.reshape(2, 20, DAYS, 48).sum(axis=1) * rng.normal(1.04, 0.01, (2, DAYS, 48))
    table_of(supplied, ["A", "B"]).to_csv(folder / "supply.csv", index=False)
    pd.DataFrame({"meter": ids, "feeder": listed or [*"A" * 20, *"B" * 20]}).to_csv(
        folder / "map.csv", index=False
    )
    files = {"files": "meters.csv", "feeders": "map.csv", "feeder_readings": "supply.csv"}
    if voltages:
        streets = 2 * true.reshape(2, 20, -1).mT
        volts = np.array(
            [generate_feeder(20, n).voltages(kw, kw / 4).T for n, kw in enumerate(streets)]
        )
        volts = 230 * volts * rng.normal(1, 0.005, (2, 1, DAYS * 48)) + rng.normal(
            0, 0.1, volts.shape
        )
        table_of(volts.reshape(true.shape)).to_csv(folder / "volts.csv", index=False)
        files["voltages"] = "volts.csv"
    return {name: folder / file for name, file in files.items()}


def stolen(forge, since=START):
    told = honest().copy()
    told[THIEF, since:] = forge(told[THIEF, since:])
    return told


def marked(found):
    return found.table["meter"][found.table["inspect"]].tolist()


def test_honest_change_is_not_marked(tmp_path):
    files = export(tmp_path, honest(), honest(), voltages=True)
    assert marked(marl_grid.detect(files["files"])) == marked(marl_grid.detect(**files)) == []


FORGERIES = {
    "scale": lambda kwh: kwh / 2,
    "cap": lambda kwh: np.minimum(kwh, np.median(kwh)),
    "window": lambda kwh: kwh * (np.arange(48) < 34),
    "replay": lambda kwh: np.roll(kwh, 3, axis=0) / 3,
    "zero": lambda kwh: 0 * kwh,
}


@pytest.mark.parametrize("since", [0, START])
@pytest.mark.parametrize("kind", FORGERIES)
def test_a_thief_is_named_with_its_start_and_energy(tmp_path, kind, since):
    told = stolen(FORGERIES[kind], since)
    found = marl_grid.detect(**export(tmp_path, honest(), told), price=0.5)
    first, hidden = found.table.iloc[0], (honest() - told).sum()
    assert marked(found) == [first["meter"]] == ["m07"]
    assert abs(np.datetime64(first["since"]) - DATES[since]) <= np.timedelta64(2, "D")
    assert first["missing_kwh"] == pytest.approx(hidden, rel=0.25)
    assert first["missing_kwh_low"] < hidden < first["missing_kwh_high"]
    assert first["missing_money"] == pytest.approx(first["missing_kwh"] / 2, abs=0.1)


def test_only_voltages_find_a_load_that_is_wired_round_the_meter(tmp_path):
    true = honest().copy()
    true[THIEF] += np.roll(true[30], 5, axis=0)
    files = export(tmp_path, true, honest(), voltages=True)
    assert marked(marl_grid.detect(**files)) == ["m07"]
    found = marl_grid.detect(**files | {"voltages": None}, out=tmp_path / "out.csv")
    assert not marked(found) and "No home could be tied to" in found.page.read_text()


def test_a_thief_who_bills_a_neighbour_is_named_and_not_the_neighbour(tmp_path):
    told = stolen(FORGERIES["scale"])
    told[3] += honest()[THIEF] - told[THIEF]
    assert marked(marl_grid.detect(**export(tmp_path, honest(), told))) == ["m07"]


def test_a_feeder_that_balances_clears_a_fall(tmp_path):
    told = stolen(lambda kwh: kwh / 6)
    files = export(tmp_path, told, told)
    assert marked(marl_grid.detect(files["files"])) == ["m07"]
    assert marked(marl_grid.detect(**files)) == []


def test_a_visit_must_be_worth_its_cost(tmp_path):
    files = export(tmp_path, honest(), stolen(FORGERIES["scale"]))
    found = marl_grid.detect(**files, visit_cost=10_000)
    assert not marked(found) and "too little is missing" in found.table["reason"][0]


def test_a_wrong_entry_in_the_map_is_put_right(tmp_path):
    listed = ["B", *"A" * 19, *"B" * 20]
    found = marl_grid.detect(**export(tmp_path, honest(), honest(), True, listed))
    row = found.table.set_index("meter").loc["m00"]
    assert not marked(found) and row["feeder"] == "A" and "wrong feeder" in row["reason"]


def test_gaps_export_and_daily_feeder_readings_hide_no_thief(tmp_path):
    true = honest().copy()
    true[5, :, 20:28] -= 0.8
    told = true.copy()
    told[THIEF, START:] /= 4
    told[np.random.default_rng(0).random(told.shape) < 0.002] = np.nan
    assert marked(marl_grid.detect(**export(tmp_path, true, told))) == ["m07"]
    files = export(tmp_path, honest(), stolen(lambda kwh: kwh / 4))
    supply = pd.read_csv(files["feeder_readings"], index_col=["meter", "date"]).sum(axis=1)
    supply.rename("kwh").to_csv(files["feeder_readings"])
    found = marl_grid.detect(**files)
    assert marked(found) == ["m07"] and "too coarse" in " ".join(found.notes)


def test_failed_and_unscored_meters_are_never_clean(tmp_path):
    told = stolen(FORGERIES["zero"])
    told[1, :-3], told[2, START:], told[3] = np.nan, np.nan, np.nan
    files = export(tmp_path, honest(), told)
    alone = marl_grid.detect(files["files"]).table.set_index("meter")
    assert alone.index[0] == "m07" and alone["inspect"]["m07"]
    assert alone["status"][["m07", "m01", "m02"]].tolist() == ["dead", "unscored", "silent"]
    assert alone["missing_kwh"][["m01", "m02"]].isna().all()
    assert marl_grid.detect(**files).table.set_index("meter")["status"]["m03"] == "unscored"


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("feeder_readings", lambda t: t * 1000, r"feeder\.unit="),
        (
            "feeder_readings",
            lambda t: t.shift(axis=1).bfill(axis=1),
            r"30 minutes after.*feeder\.stamps=end",
        ),
        ("voltages", lambda t: t.shift(2, axis=1).bfill(axis=1), "--voltages: .* 60 minutes after"),
        ("feeder_readings", lambda t: t.rename(str.lower, level=0), "none of its feeder ids"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, file, spoil, message):
    files = export(tmp_path, honest(), honest(), voltages=file == "voltages")
    spoil(pd.read_csv(files[file], index_col=["meter", "date"])).to_csv(files[file])
    with pytest.raises(InputError, match=message):
        marl_grid.detect(**files)


@pytest.mark.slow
def test_the_command_writes_a_list_and_a_page_and_overwrites_neither(tmp_path, command):
    ids = [f"m{n:02}" for n in range(HOMES)]
    ids[THIEF] = "=<b>x</b>"
    table_of(stolen(FORGERIES["zero"]), ids).to_csv(tmp_path / "in.csv", index=False)
    result = command("detect", "in.csv", "--out", "visits.csv")
    assert "visit: 1 of 40 meters" in result.stdout and "<b>" not in result.stdout, result.stderr
    assert pd.read_csv(tmp_path / "visits.csv")["meter"][0] == "'=<b>x</b>"
    page = (tmp_path / "visits.html").read_text()
    assert "=&lt;b&gt;x" in page and "<svg" in page and "since its first reading" in page
    (tmp_path / "visits.csv").unlink()
    again = command("detect", "in.csv", "--out", "visits.csv")
    assert again.returncode == 2 and "visits.html: exists already" in again.stderr
    code = "import sys, marl_grid; marl_grid.detect('in.csv'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("days", [1, 2, 6, 30])
def test_a_short_export_invents_no_thief_and_a_month_is_scored_whole(tmp_path, days):
    files = export(tmp_path, honest(), honest(), voltages=True)
    pd.read_csv(files["files"]).query(f"date < '{DATES[days]}'").to_csv(files["files"], index=False)
    found = marl_grid.detect(**files, out=tmp_path / "out.csv")
    assert not marked(found) and set(found.table["scored_days"]) == {days * (days >= 5)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("homes", [1, 3])
def test_a_thief_among_few_homes_is_not_taken_for_losses(tmp_path, homes):
    true = honest()[:homes]
    told = true * np.array([0.5, 1, 1])[:homes, None, None]
    table_of(told).to_csv(tmp_path / "meters.csv", index=False)
    supplied = true.sum(axis=0) * np.random.default_rng(0).normal(1.03, 0.01, true.shape[1:])
    table_of(supplied[None], ["A"]).to_csv(tmp_path / "supply.csv", index=False)
    (tmp_path / "map.csv").write_text(
        "meter,feeder\n" + "".join(f"m0{n},A\n" for n in range(homes))
    )
    files = {"feeders": tmp_path / "map.csv", "feeder_readings": tmp_path / "supply.csv"}
    assert marked(marl_grid.detect(tmp_path / "meters.csv", **files)) == ["m00"]


@pytest.mark.filterwarnings("error")
def test_a_home_is_not_its_own_peer_and_daily_readings_will_do(tmp_path):
    kwh = stolen(lambda kwh: kwh / 8).sum(axis=2)
    small = kwh.mean(axis=1).argmin()
    kwh[np.arange(HOMES) != small, :25] = np.nan
    table = pd.DataFrame(kwh, [f"m{n:02}" for n in range(HOMES)], DATES).rename_axis("meter")
    table.to_csv(tmp_path / "daily.csv")
    found = marl_grid.detect(tmp_path / "daily.csv", out=tmp_path / "out.csv")
    assert found.table["meter"][0] == "m07" and f"m{small:02}" not in marked(found)


def test_a_feeder_says_nothing_of_days_that_it_does_not_cover(tmp_path):
    told = stolen(FORGERIES["zero"])
    files = export(tmp_path, told, told)
    supply = pd.read_csv(files["feeder_readings"])
    supply.query("date < '2024-02-01'").to_csv(files["feeder_readings"], index=False)
    found = marl_grid.detect(**files)
    assert found.table["status"][0] == "dead" and "On 69% of" in " ".join(found.notes)


def test_blocks_of_meters_give_the_same_visits(tmp_path, monkeypatch):
    files = export(tmp_path, honest(), stolen(FORGERIES["scale"]), voltages=True)
    monkeypatch.setattr("marl_grid.detection.exports._BLOCK", 1)
    monkeypatch.setattr("marl_grid.detection.exports._PEERS", 15)
    assert marked(marl_grid.detect(**files)) == ["m07"]


def test_swapped_feeders_are_put_right_and_one_with_a_wrong_clock_is_left_out(tmp_path):
    told = stolen(FORGERIES["scale"])
    found = marl_grid.detect(**export(tmp_path, honest(), told, listed=[*"B" * 20, *"A" * 20]))
    assert marked(found) == ["m07"] and found.table["feeder"][0] == "A"
    true = honest().copy()
    true[20:] = np.roll(true[20:], 2, axis=2)
    found = marl_grid.detect(**export(tmp_path, true, honest()))
    assert not marked(found) and "are left out: 20." in " ".join(found.notes)


def test_lost_readings_and_a_stuck_voltage_accuse_nobody(tmp_path):
    told = np.where(np.random.default_rng(0).random(honest().shape) < 0.03, np.nan, honest())
    files = export(tmp_path, honest(), told, voltages=True)
    volts = pd.read_csv(files["voltages"])
    volts.loc[volts["meter"] == "m05", HOURS] = 230.0
    volts.to_csv(files["voltages"], index=False)
    found = marl_grid.detect(**files)
    assert not marked(found) and "For 1 meter without enough voltages" in " ".join(found.notes)


def test_a_theft_that_has_stopped_is_found(tmp_path):
    told = honest().copy()
    told[THIEF, :35] *= 0.3
    assert marked(marl_grid.detect(**export(tmp_path, honest(), told), visit_cost=0)) == ["m07"]
