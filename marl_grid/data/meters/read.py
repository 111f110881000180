"""Read files of meter readings as one data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.data.meters.files import DataSet, MeterFile
from marl_grid.data.meters.meter_days import MeterDays
from marl_grid.data.meters.series import settle_series
from marl_grid.data.meters.timeline import build_timeline
from marl_grid.data.options import UNITS, ReadOptions
from marl_grid.data.readings import LEFT_OUT, Readings, many


def read_meters(paths: str | Path | Sequence[str | Path], **options: Any) -> Readings:
    """The readings in CSV, Parquet or xlsx files. The options are the fields of `ReadOptions`."""
    settings = parse(ReadOptions, options)
    named = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not named:
        raise InputError("Name at least one file of meter readings.")
    data = DataSet(named, settings)
    timeline = build_timeline(data)
    notes = [_to_kwh(file, timeline.seconds, settings) for file in data.files] + timeline.notes
    if passed := sum(file.layout.passed_over for file in data.files):
        notes.append(f"{many(passed, 'column')} of numbers not read, which layout=wide would read")
    days = MeterDays(data, timeline)
    if not (tally := settle_series(days)).readings:
        reasons = ", ".join(f"{LEFT_OUT[why]}s: {n:,}" for why, n in (+data.left_out).items())
        raise InputError(
            f"{data.source} has no usable readings ({reasons or 'one value a meter'})."
        )

    has_readings, meter, day, kwh = _one_row_a_day(days)
    ids, said = data.ids[has_readings], tuple(dict.fromkeys(filter(None, notes)))
    labels = np.array([data.labels.get(m, -1) for m in ids], np.int8) if data.labels else None
    data.left_out["empty_meters"] = int((data.ids != "").sum()) - len(ids)
    return Readings(ids, meter, day, kwh, labels, dict(+data.left_out), said, tally)


def _to_kwh(file: MeterFile, seconds: int, options: ReadOptions) -> str:
    """Scale a file's values, and say how."""
    unit = file.unit or "kWh"
    power = not unit.endswith("h")
    if power and options.cumulative:
        raise InputError(
            f"{file.sheet.source} is in {unit}, but a register counts energy. "
            "Set unit=kWh, or leave out cumulative=true."
        )
    if (factor := UNITS[unit] * (seconds / 3600 if power else 1)) != 1:
        for block in file.blocks:
            block.numbers = block.numbers * factor
    if unit != "kWh":
        return f"converted from {unit}"
    published = file.layout.coded or file.layout.channel is not None
    return "" if file.unit or published else "no unit named, so taken as kWh"


def _one_row_a_day(days: MeterDays) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Which meters have readings, and the meter, day and kWh of each row that has any."""
    size, dates = len(days.values), days.timeline.day.astype("datetime64[D]")
    day, kwh = np.empty(size, dates.dtype), np.empty((size, days.slots), np.float32)
    counts, end = np.zeros(len(days.first) - 1, int), 0
    for meters, rows in days.chunks():
        values, page = days.values[rows], days.page[rows]
        bounds = days.first[meters.start : meters.stop + 1] - rows.start
        if (second_pass := days.timeline.second_pass).any():
            # A repeated hour becomes a mean in its day's row, and its own row is emptied.
            again = np.setdiff1d(np.flatnonzero(second_pass[page]), bounds)
            again = again[page[again] == page[again - 1] + 1]
            both = values[again - 1], values[again]
            values[again - 1], values[again] = (np.fmin(*both) + np.fmax(*both)) / 2, np.nan
        kept = np.flatnonzero(~np.isnan(values).all(axis=1))
        counts[meters] = np.diff(np.searchsorted(kept, bounds))
        start, end = end, end + len(kept)
        kwh[start:end] = values.take(kept, axis=0)
        dates.take(page.take(kept), out=day[start:end], mode="clip")
    del days.values
    meter = np.repeat(np.arange(np.count_nonzero(counts), dtype=np.int32), counts[counts > 0])
    return counts > 0, meter, day[:end], kwh[:end]
