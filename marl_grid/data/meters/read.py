"""Read files of meter readings as one data set."""

from collections.abc import Sequence
from dataclasses import replace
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

    ids, said = data.ids, tuple(dict.fromkeys(filter(None, notes)))
    labels = np.array([data.labels.get(m, -1) for m in ids], np.int8) if data.labels else None
    kwh, day = _one_row_a_day(days), timeline.day.astype("datetime64[D]")
    found = Readings(ids, days.meter, day[days.page], kwh, labels).without_empty()
    data.left_out["empty_meters"] = int((ids != "").sum()) - len(found.ids)
    return replace(found, left_out=dict(+data.left_out), notes=said, tally=tally)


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
            block.values = block.values * factor
    if unit != "kWh":
        return f"converted from {unit}"
    published = file.layout.coded or file.layout.channel is not None
    return "" if file.unit or published else "no unit named, so taken as kWh"


def _one_row_a_day(days: MeterDays) -> np.ndarray:
    """The kWh. A repeated hour becomes a mean in its day's row, and its own row is emptied."""
    kwh, days.values = days.values.astype(np.float32), np.empty(0)
    second_pass = np.append(False, np.diff(days.timeline.day) == 0)
    again = np.flatnonzero(second_pass[days.page[1:]]) + 1
    again = again[days.meter[again] == days.meter[again - 1]]
    again = again[days.page[again] == days.page[again - 1] + 1]
    both = kwh[again - 1], kwh[again]
    kwh[again - 1], kwh[again] = (np.fmin(*both) + np.fmax(*both)) / 2, np.nan
    return kwh
