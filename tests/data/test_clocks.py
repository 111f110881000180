"""Clock changes, numbered hours, midnight, and readings of several lengths."""

import numpy as np
import pandas as pd
import pytest

from marl_grid.core.errors import InputError

USE = np.random.default_rng(0).integers(1, 40, 300) / 16


def stamps(start, count, step="30min"):
    return pd.date_range(start, periods=count, freq=step)


def table(times, values, name="kWh"):
    return [["time", name], *zip(times, values, strict=False)]


def figures(readings):
    return [readings.summary()[key] for key in ("readings", "total_kwh", "gaps")]


@pytest.mark.parametrize(
    ("start", "name"),
    [("2013-03-30", "kWh"), ("2013-07-01 00:30", "KWH/hh"), ("2013-10-26 00:30", "KWH/hh")],
)
def test_stamps_in_gmt_all_year(load, start, name):
    readings = load(table(stamps(start, 144), USE, name), timezone="Europe/London")
    assert figures(readings) == [144, USE[:144].sum(), 0]
    assert readings.kwh[0, 0 if name == "kWh" else 2] == USE[0]


def test_stamps_in_winter_time_all_year(load):
    rows = table(stamps("2024-03-30", 144), USE)
    with pytest.raises(InputError, match=r"skips on 2024-03-31.*file_timezone=Etc/GMT-1"):
        load(rows, timezone="Europe/Oslo")
    readings = load(rows, timezone="Europe/Oslo", file_timezone="Etc/GMT-1")
    assert figures(readings) == [144, USE[:144].sum(), 0]


@pytest.mark.parametrize(("marks", "first"), [("start", 4), ("end", 4), ("end", 3)])
def test_zeros_in_the_skipped_hour(load, marks, first):
    times = stamps("2012-03-25", 97, "15min")[marks == "end" :][:96]
    rows = table(times, np.insert(USE[:92], first, [0] * 4))
    readings = load(rows, timezone="Europe/Lisbon", stamps=marks)
    assert figures(readings) == [92, USE[:92].sum(), 0]
    np.testing.assert_array_equal(readings.kwh[0], np.insert(USE[:92], 4, [np.nan] * 4))


def test_a_row_a_day_with_a_skipped_hour(load):
    clocks = stamps("2011-10-02 00:30", 48).strftime("%H:%M")
    rows = [["id", "date", *clocks], [1, "2011-10-02", *np.insert(USE[:46], 4, [0, 0])]]
    readings = load(rows, timezone="Australia/Sydney")
    assert figures(readings) == [46, USE[:46].sum(), 0]
    assert readings.left_out == {"skipped_hour": 2}


@pytest.mark.parametrize(
    ("day", "slots"), [(298, range(1, 51)), (452, range(1, 47)), (452, [1, *range(4, 49)])]
)
def test_irish_clock_changes_in_their_zone(load, day, slots):
    rows = "".join(f"7 {day}{slot:02} {USE[n]}\n" for n, slot in enumerate(slots))
    assert figures(load(rows, timezone="Europe/Dublin")) == [len(slots), USE[: len(slots)].sum(), 0]


@pytest.mark.parametrize(("name", "an_hour"), [("Hora", 1), ("Settlement period", 2), (None, 1)])
@pytest.mark.parametrize(("day", "hours"), [("2023-10-29", 25), ("2023-03-26", 23)])
def test_numbered_intervals_on_a_clock_change(load, name, an_hour, day, hours):
    count, after = hours * an_hour, pd.Timestamp(day).date() + pd.Timedelta(days=1)
    days = {day: USE[:count], after: USE[count : count + 24 * an_hour]}
    if name:
        rows = [["date", name, "kWh"]]
        rows += [[date, n + 1, v] for date, own in days.items() for n, v in enumerate(own)]
    else:
        rows = [["id", "date", *(f"H{n + 1}" for n in range(25))]]
        rows += [[1, date, *own] for date, own in days.items()]
    readings = load(rows, timezone="Europe/Madrid")
    assert figures(readings) == [count + 24 * an_hour, np.concatenate([*days.values()]).sum(), 0]
    assert readings.kwh[0, [0, -1]].tolist() == [USE[0], USE[count - 1]]
    if hours == 25:
        with pytest.raises(InputError, match=r"2023-10-29 has readings for 25 hours.*timezone="):
            load(rows)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("same_date", [True, False])
def test_days_that_close_with_midnight(load, order, same_date):
    ends = stamps("2024-05-14 00:30", 96)
    dates = ends - pd.Timedelta(minutes=int(same_date))
    times = [f"{date:%F} {end:%R}" for date, end in zip(dates, ends, strict=True)]
    readings = load(table(times[::order], USE[:96][::order]))
    assert readings.kwh.ravel().tolist() == USE[:96].tolist()


@pytest.mark.parametrize("unit", ["kWh", "kW", "V"])
@pytest.mark.parametrize("marks", ["start", "end"])
@pytest.mark.parametrize("longer_first", [True, False])
def test_a_meter_that_changes_its_interval(load, unit, marks, longer_first):
    minutes = np.repeat([30, 15], [30, 132])[:: 1 if longer_first else -1]
    starts, values = minutes.cumsum() - minutes, USE[:162] + 20
    times = pd.Timestamp("2024-05-14") + pd.to_timedelta(starts + minutes * (marks == "end"), "min")
    rows = table(times, values)
    del rows[80]
    weights = {"kWh": 1, "kW": minutes / 60, "V": minutes / 30}[unit]
    expected = np.bincount(starts // 30, values * weights)
    expected[starts[79] // 30] = np.nan
    rows[0][1] = "value"
    np.testing.assert_allclose(load(rows, unit=unit, stamps=marks).kwh.ravel(), expected)


def test_daily_meters_that_are_read_one_after_another(load):
    times = stamps("2024-05-14", 96, "1h")
    readings = load([["id", "time", "kWh"], *([t.hour, t, USE[n]] for n, t in enumerate(times))])
    assert (readings.interval_minutes, *figures(readings)) == (1440, 96, USE[:96].sum(), 0)


def test_meters_with_other_intervals(load):
    def rows(step, count):
        own = {"a": stamps("2024-05-14", 288), "b": stamps("2024-05-14", count, step)}
        return [["id", "time", "kWh"], *([m, t, USE[n]] for m in own for n, t in enumerate(own[m]))]

    assert figures(load(rows("10min", 72))) == [312, USE[:288].sum() + USE[:72].sum(), 0]
    with pytest.raises(InputError, match=r"'b' has a reading every 1440.*interval=1440"):
        load(rows("1D", 6))
    assert figures(load(rows("1D", 6), interval=1440)) == [12, USE[:288].sum() + USE[:6].sum(), 0]
