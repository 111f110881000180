"""Time, units, registers, and what is left out."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from marl_grid.core.errors import InputError
from marl_grid.data.meters import read_meters
from marl_grid.data.readings import Readings

HEADER = ["meter", "time", "kWh"]
USE = np.random.default_rng(0).integers(1, 40, 600) / 16  # exact as 32-bit floats


def series(values, start="2024-03-14", step="30min", meter="a", zone=None):
    times = pd.date_range(start, periods=len(values), freq=step, tz=zone)
    return [[meter, time, value] for time, value in zip(times, values, strict=True)]


def table(values=USE[:48], **how):
    return [HEADER, *series(values, **how)]


def figures(readings, *keys):
    return [readings.summary()[key] for key in keys or ("readings", "total_kwh", "gaps")]


def test_what_is_left_out_is_counted_and_stays_missing(load):
    rows = table([1, 0, "", -2, "Null", 3, 2, 1, 2, 1])
    readings = load([*rows, rows[1], ["a", "2024-03-14 00:47", 9], ["a", "", 9], ["End of report"]])
    np.testing.assert_array_equal(readings.kwh[0, :6], [1, 0, np.nan, np.nan, np.nan, 3])
    assert readings.left_out == {
        "duplicates": 1,
        "blanks": 2,
        "off_grid": 1,
        "negative": 1,
        "undated": 1,
    }
    assert readings.describe() == (
        "7 30-minute readings of 1 meter, 2024-03-14 to 2024-03-14, 10.000 kWh. Left out: "
        "1 duplicate, 2 blanks, 1 undated value, 1 off-grid stamp, 1 negative value; "
        "1 gap with 3 missing intervals."
    )
    assert json.loads(json.dumps(readings.summary()))["missing_intervals"] == 3
    types = readings.meter.dtype, readings.day.dtype, readings.kwh.dtype
    assert types == (np.int32, np.dtype("datetime64[D]"), np.float32)


@pytest.mark.parametrize(
    ("rule", "kept"), [("first", 1), ("last", 3), ("mean", 2), ("drop", np.nan)]
)
def test_conflicting_duplicates(load, rule, kept):
    rows = table([1, 5, 4]) + series([3, 5])
    with pytest.raises(InputError, match=f"line 2 and line 5: conflicting.*duplicates={rule}"):
        load(rows)
    readings = load(rows, duplicates=rule)
    np.testing.assert_array_equal(readings.kwh[0, :3], [kept, 5, 4])
    assert readings.left_out == {"duplicates": 1, "conflicts": 2 if rule == "drop" else 1}


def test_a_row_without_its_last_cell_keeps_its_place_among_duplicates(load):
    rows = [[*HEADER, "note"], *series([1]), *([*row, "x"] for row in series([3, 5, 4]))]
    assert load(rows, duplicates="first").kwh[0, 0] == 1


def test_ids_that_look_the_same_are_one_meter(load):
    names = ["Caf\u00e9 1", "Cafe\u0301 1", "Caf\u00e9\u00a01"]
    rows = ([name, *row[1:]] for name, row in zip(names, series([2, 1, 3]), strict=True))
    assert load([HEADER, *rows]).ids.tolist() == names[:1]


def test_descriptions_name_no_file(load, tmp_path):
    rows = [["time", "Wh"], *(row[1:] for row in series([1, "", -1, 2, 1]))]
    readings = load(rows, "account-5550001.csv", meter_per_file=True)
    assert readings.ids.tolist() == ["account-5550001"]
    said = readings.describe() + json.dumps(readings.summary())
    assert "5550001" not in said and tmp_path.name not in said


def test_date_order(load):
    rows = [HEADER, *([m, f"{t:%d/%m/%Y %H:%M}", v] for m, t, v in series(USE[:48], "2024-02-01"))]
    with pytest.raises(InputError, match=r"line 2.*dates=day-first or dates=month-first"):
        load(rows)
    assert str(load(rows, dates="month-first").day[0]) == "2024-01-02"
    assert str(load([*rows, ["a", "13/02/2024 00:00", 1]]).day[0]) == "2024-02-01"


@pytest.mark.parametrize("minutes", [5, 15, 60, 360, 1440])
@pytest.mark.parametrize(
    ("name", "hours"),
    [("Wh", None), ("Power (kW)", 1), ("load_W", 1e-3), ("Watt-hours", None), ("K W", 1)],
)
def test_intervals_and_units(load, minutes, name, hours):
    readings = load([["meter", "time", name], *series(USE[:20], step=f"{minutes}min")])
    factor = hours * minutes / 60 if hours else 1e-3
    assert readings.interval_minutes == minutes
    assert figures(readings) == pytest.approx([20, USE[:20].sum() * factor, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ("2024-03-14 00:30", {"stamps": "end"}),
        ("2024-03-14 00:29:59", {}),
        ("2024-03-14 00:07", {}),
    ],
)
def test_stamps_that_are_not_the_start(load, start, options):
    assert load(table(start=start), **options).kwh.tolist() == [USE[:48].tolist()]


def test_a_stray_stamp_costs_one_row(load):
    readings = load(
        [*table(), ["a", "1900-01-01 00:00", 1], ["b", "9999-12-31 00:00", 1]], timezone="UTC"
    )
    assert readings.kwh.shape == (3, 48)


AUTUMN = {"start": "2023-10-28", "step": "15min", "zone": "Europe/Oslo"}
SPELLINGS = {
    "offsets": (lambda t: t, {}),
    "UTC": (lambda t: t.tz_convert("UTC"), {"timezone": "Europe/Oslo"}),
    "bare UTC": (lambda t: t.tz_convert(None), {"timezone": "Europe/Oslo", "file_timezone": "UTC"}),
    "local": (lambda t: t.tz_localize(None), {"timezone": "Europe/Oslo"}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("marks", ["start", "end", "register"])
@pytest.mark.parametrize(("start", "count"), [("2023-10-28", 292), ("2023-03-25", 284)])
def test_clock_changes(load, spelling, marks, start, count):
    spell, options = SPELLINGS[spelling]
    use = USE[:count].copy()
    use[107] = use[103]  # both end at 02:00, so bare local stamps can't tell them apart
    values = {"start": use, "end": [np.nan, *use], "register": np.append(0, use.cumsum()) + 5000}
    rows = series(values[marks], start, "15min", zone="Europe/Oslo")
    how = {"cumulative": True} if marks == "register" else {"stamps": marks}
    readings = load([HEADER, *([m, spell(t), v] for m, t, v in rows[::-1])], **options, **how)
    assert figures(readings) == [count, use.sum(), 0]
    hour = (use[104:108] + use[108:112]) / 2 if count > 288 else [np.nan] * 4
    expected = np.concatenate([use[:104], hour, use[-180:]])
    np.testing.assert_array_equal(readings.kwh.ravel(), expected)


def test_a_repeated_hour_needs_its_zone(load):
    rows = [[m, t.tz_localize(None), v] for m, t, v in series(USE[:292], **AUTUMN)]
    with pytest.raises(InputError, match=r"2023-10-29 02:00.*timezone="):
        load([HEADER, *rows])


def test_equal_values_in_a_repeated_hour_both_count(load):
    rows = [[t.tz_localize(None), 1, 2] for _, t, _ in series(USE[:292], **AUTUMN)]
    assert figures(load([["time", "a", "b"], *rows], timezone="Europe/Oslo")) == [584, 876, 0]


def test_one_moment_in_two_zones(write):
    rows = series(USE[:96], **AUTUMN)
    in_utc = [[m, t.tz_convert("UTC"), v] for m, t, v in rows]
    files = [write([HEADER, *rows], "a.csv"), write([HEADER, *in_utc], "b.csv")]
    with pytest.raises(InputError, match=r"two UTC offsets.*timezone="):
        read_meters(files)
    assert figures(read_meters(files, timezone="Europe/Oslo")) == [96, USE[:96].sum(), 0]


@pytest.mark.parametrize(
    ("day", "slots", "count"),
    [
        (298, range(1, 51), 50),
        (452, range(1, 47), 46),
        (452, [1, *range(4, 49)], 46),
        (300, range(1, 53), 48),
    ],
)
def test_irish_slots(load, day, slots, count):
    readings = load("".join(f"7 {day}{slot:02} {USE[n]}\n" for n, slot in enumerate(slots)))
    assert figures(readings, "readings", "total_kwh") == [count, USE[:count].sum()]
    assert readings.kwh[:, -1].tolist() == [USE[count - 1]]
    assert readings.summary()["left_out"]["off_grid"] == len(slots) - count


@pytest.mark.parametrize(
    "values", [USE[:48].cumsum(), [900, 901, 901.5], [*USE[:30].cumsum() + 900, *USE[:30].cumsum()]]
)
def test_a_rising_series_is_never_summed_unasked(load, values):
    with pytest.raises(InputError, match=r"meter 'a' keep rising.*cumulative=true"):
        load(table(values))
    assert figures(load(table(values), cumulative=False), "total_kwh") == [sum(values)]


def test_one_register_among_other_meters(load):
    with pytest.raises(InputError, match="meter 'b' keep rising"):
        load(table() + series(USE[:48].cumsum(), meter="b"))


def fleet(meters):
    rows = (series(values, step="1D", meter=f"m{n}") for n, values in enumerate(meters))
    return [HEADER, *(row for own in rows for row in own)]


def test_short_registers_are_refused_beside_new_replaced_and_idle_meters(load):
    week = 9 * np.arange(1, 8)
    meters = [week, [500, 509, 0, 9], *[[70] * 7] * 5, *(week + 10_000 * n for n in (1, 2, 3))]
    with pytest.raises(InputError, match=r"meter 'm7' keep rising.*3 of 10"):
        load(fleet(meters))


def test_one_short_series_may_creep_up_by_chance(load):
    assert len(load(fleet([[10, 10.1, 10.2], [4, 9, 6], [8, 3, 5]])).ids) == 3


def test_a_total_that_doubles_nothing_is_read(load):
    footer = load([*table(), ["Total", "", USE[:48].sum()]])
    for readings in (footer, load(table(meter="Total"))):
        assert figures(readings, "meters", "total_kwh") == [1, USE[:48].sum()]


def test_registers_with_a_gap_a_misreading_and_a_reset(load):
    readings = load(table([100, 101, "", 104, 106, 0, 107, 110, 1, 5]), cumulative=True)
    np.testing.assert_array_equal(
        np.nan_to_num(readings.kwh[0, :10], nan=-1), [1, -1, -1, 2, -1, -1, 3, -1, 4, -1]
    )
    assert readings.left_out == {"blanks": 1, "register_steps": 2, "negative": 2}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ([HEADER], {}, "no table of readings"),
        (table([-1, -2, -1]), {}, "no usable readings .negative values: 3"),
        (table([1, 2, "lots", 1]), {}, "line 4: 'lots' in column 'kWh'"),
        (table([1, 2, "inf", 1]), {}, "line 4: 'inf'"),
        (table([1, 2, "2,5", 1]), {}, "line 4: 4 cells in a table of 3"),
        (table(['"1,250"', '"1,100"']), {}, "line 2: '1,250'.*decimal=comma"),
        (
            [[*HEADER, "note"], *([*r, '"oh' * (r[2] == 3)] for r in series([1, 3, 2]))],
            {},
            "line 3: a quote",
        ),
        ([*table(), ["a", "2024-02-30 00:00", 1]], {}, "line 50: '2024-02-30 00:00'"),
        ([*table(), ["", "2024-03-15 00:00", 1]], {}, "line 50: '' in column 'meter' is empty"),
        (table(step="1min"), {}, "1 minutes apart"),
        (table(step="7D"), {}, "10,080 minutes apart"),
        (table([1], start="2024-03-14 10:30"), {}, "interval=MINUTES"),
        (table(), {"interval": 60}, "sums nothing"),
        ("id,2024-01-01,2024-01-02\na,2,1\nTotal,2,1\n", {}, "line 3: 'Total'"),
        (table() + series(USE[:48], meter="Total"), {}, "line 50: 'Total'.*twice"),
        ("id,date,00:00,12:00\na,2024-01-01,2,1\nSum,2024-01-01,2,1\n", {}, "line 3: 'Sum'"),
        (table(), {"cumulative": True}, "often fall"),
        (table(), {"cumulative": True, "unit": "kW"}, "a register counts energy"),
        ([["meter", "time", "power"], *series([2, 1])], {}, "names no unit. Set unit=kW"),
        ([[*HEADER, "unit"], *([*row, "therms"] for row in series([2, 1]))], {}, "'therms'"),
        ("meter,time,kWh\nTøyen,2024-03-14,1\n".encode("cp1252"), {}, "Save it as CSV UTF-8"),
        ("meter,time,kWh\n".encode("utf-16"), {}, "Save it as CSV UTF-8"),
    ],
)
def test_errors_name_the_file_and_the_cause(load, content, options, message):
    with pytest.raises(InputError, match=f"meters.csv.*{message}"):
        load(content, **options)


@pytest.mark.parametrize(
    "options", [{"unit": "therm"}, {"timezone": "Mars"}, {"interval": 7}, {"timzone": "UTC"}]
)
def test_bad_options(load, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))}: "):
        load(table(), **options)


def test_resampled(load):
    readings = load(table(["", *USE[1:96]]) + series([1], meter="0")).resampled(60)
    assert readings.ids.tolist() == ["a"]
    np.testing.assert_array_equal(readings.kwh.ravel(), [np.nan, *(USE[2:96:2] + USE[3:96:2])])
    assert figures(readings) == [47, USE[2:96].sum(), 0]
    assert readings.resampled(1440).kwh.tolist() == [[USE[48:96].sum()]]
    with pytest.raises(InputError, match="can't be summed to 90"):
        readings.resampled(90)


def test_readings_built_from_arrays():
    days = np.array(["2024-01-01", "2024-01-03"], "datetime64[D]")
    readings = Readings(np.array(["a"]), np.zeros(2, np.int32), days, np.ones((2, 24), np.float32))
    assert figures(readings) + figures(readings, "missing_intervals") == [48, 48, 1, 24]


@pytest.mark.slow
def test_readings_and_options_import_no_table_library():
    code = (
        "import sys, marl_grid.data.readings, marl_grid.data.options; "
        "sys.exit(bool({'pandas', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
