"""Read files of meter readings as one data set."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.data.meters.files import MeterFile
from marl_grid.data.meters.layouts import find_layout
from marl_grid.data.meters.meter_days import MeterDays, Placer
from marl_grid.data.meters.series import settle_series
from marl_grid.data.meters.timeline import Timeline, build_timeline
from marl_grid.data.options import UNITS, ReadOptions
from marl_grid.data.readings import LEFT_OUT, Readings, many


def read_meters(paths: str | Path | Sequence[str | Path], **options: Any) -> Readings:
    """The readings in CSV, Parquet or xlsx files. The options are the fields of `ReadOptions`."""
    settings = parse(ReadOptions, options)
    named = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not named:
        raise InputError("Name at least one file of meter readings.")
    source = str(named[0]) + (f" and {len(named) - 1} more" if named[1:] else "")
    layouts = [find_layout(path, settings) for path in named]  # every header before any long work
    files, cells = [], 0
    for path, layout in zip(named, layouts, strict=True):
        files.append(MeterFile(path, layout, settings, cells))
        cells += sum(block.values.size for block in files[-1].blocks)
    if not cells:
        raise InputError(f"{source} has no readings.")

    ids = _share_ids(files)
    timeline = build_timeline(files, settings, source)
    notes = [_convert_to_kwh(file, timeline, settings) for file in files] + timeline.notes
    if passed := sum(file.layout.passed_over for file in files):
        notes.append(f"{many(passed, 'column')} of numbers not read, which layout=wide would read")
    left_out = sum((file.left_out for file in files), Counter[str]())
    days = Placer(files, timeline, ids, settings, left_out).lay_out()
    tally = settle_series(days, timeline, ids, settings, left_out, source)
    if not tally.readings:
        reasons = ", ".join(f"{LEFT_OUT[why]}s: {count:,}" for why, count in (+left_out).items())
        raise InputError(f"{source} has no usable readings ({reasons or 'one value a meter'}).")

    meter, day, kwh = _by_day(days, timeline)
    kept = np.zeros(len(ids), bool)
    kept[meter] = True
    left_out["empty_meters"] = int((~kept & (ids != "")).sum())
    meter = (np.cumsum(kept, dtype=np.int32) - 1)[meter]
    labels = _labels(files, ids[kept], source)
    said = tuple(dict.fromkeys(filter(None, notes)))
    return Readings(ids[kept], meter, day, kwh, labels, dict(+left_out), said, tally)


def _share_ids(files: Sequence[MeterFile]) -> np.ndarray:
    """All ids in order. Each file's meter codes are changed to index them."""
    ids = np.unique(np.concatenate([file.ids for file in files]).astype(str))
    for file in files:
        index = np.searchsorted(ids, file.ids.astype(str)).astype(np.int32)
        for block in file.blocks if (index != np.arange(len(index))).any() else []:
            block.codes["meter"] = index.take(block.codes["meter"])
    return ids


def _convert_to_kwh(file: MeterFile, timeline: Timeline, options: ReadOptions) -> str:
    """Scale a file's values, and say how."""
    unit = file.unit or "kWh"
    power = not unit.endswith("h")
    if power and options.cumulative:
        raise InputError(
            f"{file.sheet.source} is in {unit}, but a register counts energy. "
            "Set unit=kWh, or leave out cumulative=true."
        )
    if (factor := UNITS[unit] * (timeline.seconds / 3600 if power else 1)) != 1:
        for block in file.blocks:
            block.values = block.values * factor
    if unit != "kWh":
        return f"converted from {unit}"
    published = file.layout.coded or file.layout.channel is not None
    return "" if file.unit or published else "no unit named, so taken as kWh"


def _by_day(days: MeterDays, timeline: Timeline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Meter, day and kWh of the rows with a reading. A repeated hour becomes a mean."""
    kwh, days.values = days.values.astype(np.float32), np.empty(0)
    second_pass = np.append(False, np.diff(timeline.day) == 0)
    again = np.flatnonzero(second_pass[days.page[1:]]) + 1
    follows = (days.meter[again] == days.meter[again - 1]) & (
        days.page[again] == days.page[again - 1] + 1
    )
    again = again[follows]
    both = kwh[again - 1], kwh[again]
    kwh[again - 1], kwh[again] = (np.fmin(*both) + np.fmax(*both)) / 2, np.nan
    rows = ~np.isnan(kwh).all(axis=1)
    if not rows.all():
        days.meter, days.page, kwh = days.meter[rows], days.page[rows], kwh[rows]
    return days.meter, timeline.day.astype("datetime64[D]")[days.page], kwh


def _labels(files: Sequence[MeterFile], ids: np.ndarray, source: str) -> np.ndarray | None:
    labels: dict[str, int] = {}
    for file in files:
        for meter, label in file.labels.items():
            if labels.setdefault(meter, label) != label:
                raise InputError(f"{source}: meter '{meter}' is labelled both 0 and 1. Keep one.")
    return np.array([labels.get(meter, -1) for meter in ids.tolist()], np.int8) if labels else None
