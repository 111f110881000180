"""Read files of meter readings as one data set."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.data.grid import Grid, fill_grid
from marl_grid.data.header import NoTable
from marl_grid.data.layouts import Layout, find_layout
from marl_grid.data.lookups import read_feeders, read_labels
from marl_grid.data.options import UNITS, ReadOptions
from marl_grid.data.readings import LEFT_OUT, Readings, many
from marl_grid.data.scan import Scan, scan
from marl_grid.data.series import settle_series
from marl_grid.data.sheets import Sheet, open_sheets
from marl_grid.data.timeline import Timeline, build_timeline

__all__ = ["read_feeders", "read_labels", "read_meters"]

MAX_ID_LENGTH = 200


def read_meters(paths: str | Path | Sequence[str | Path], **options: Any) -> Readings:
    """The readings in CSV, Parquet or xlsx files. The options are the fields of `ReadOptions`."""
    settings = parse(ReadOptions, options)
    files = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not files:
        raise InputError("Name at least one file of meter readings.")
    source = str(files[0]) + (f" and {len(files) - 1} more" if files[1:] else "")
    tables = [_open_table(file, settings) for file in files]  # every header before any long work
    scans, cells = [], 0
    for file, (sheet, layout) in zip(files, tables, strict=True):
        name = Path(file.name.removesuffix(".gz")).stem if settings.meter_per_file else "meter"
        scans.append(scan(sheet, layout, settings, name, cells))
        cells += sum(block.values.size for block in scans[-1].blocks)
        if settings.cumulative:
            scans[-1].ends = False  # a register is read at an instant, where an interval starts
    if not cells:
        raise InputError(f"{source} has no readings.")

    ids = _share_ids(scans)
    timeline = build_timeline(scans, settings, source)
    notes = [_convert_to_kwh(found, timeline, settings) for found in scans] + timeline.notes
    if passed := sum(found.layout.passed_over for found in scans):
        notes.append(f"{many(passed, 'column')} of numbers not read, which layout=wide would read")
    left_out = sum((found.left_out for found in scans), Counter[str]())
    grid = fill_grid(scans, timeline, ids, settings, left_out)
    tally = settle_series(grid, timeline, ids, settings, left_out, source)
    if not tally.readings:
        reasons = ", ".join(f"{LEFT_OUT[why]}s: {count:,}" for why, count in (+left_out).items())
        raise InputError(f"{source} has no usable readings ({reasons or 'one value a meter'}).")

    meter, day, kwh = _by_day(grid, timeline)
    kept = np.zeros(len(ids), bool)
    kept[meter] = True
    left_out["empty_meters"] = int((~kept & (ids != "")).sum())
    meter = (np.cumsum(kept, dtype=np.int32) - 1)[meter]
    labels = _labels(scans, ids[kept], source)
    said = tuple(dict.fromkeys(filter(None, notes)))
    return Readings(ids[kept], meter, day, kwh, labels, dict(+left_out), said, tally)


def _open_table(path: Path, options: ReadOptions) -> tuple[Sheet, Layout]:
    """The file's one table of readings. A workbook may have notes on other sheets."""
    tables, failures = [], []
    for sheet in open_sheets(path, options.sheet):
        try:
            tables.append((sheet, find_layout(sheet, options)))
        except NoTable as failure:
            failures.append(failure)
    if len(tables) > 1:
        names = " and ".join(sheet.source.removeprefix(f"{path}, ") for sheet, _ in tables[:2])
        raise InputError(f"{path} has readings in {names}. Set sheet=NAME.")
    if not tables:
        raise InputError(str(failures[0]))
    return tables[0]


def _share_ids(scans: Sequence[Scan]) -> np.ndarray:
    """All ids in order. Each file's meter codes are changed to index them."""
    for found in scans:
        if max(map(len, found.ids), default=0) > MAX_ID_LENGTH:
            raise InputError(
                f"{found.sheet.source} has a meter id of over {MAX_ID_LENGTH} characters. "
                "Close every quote, or set meter=NAME."
            )
    ids = np.unique(np.concatenate([found.ids for found in scans]).astype(str))
    for found in scans:
        index = np.searchsorted(ids, found.ids.astype(str)).astype(np.int32)
        for block in found.blocks if (index != np.arange(len(index))).any() else []:
            block.codes["meter"] = index.take(block.codes["meter"])
    return ids


def _convert_to_kwh(found: Scan, timeline: Timeline, options: ReadOptions) -> str:
    """Scale a file's values, and say how."""
    unit = found.unit or "kWh"
    power = not unit.endswith("h")
    if power and options.cumulative:
        raise InputError(
            f"{found.sheet.source} is in {unit}, but a register counts energy. "
            "Set unit=kWh, or leave out cumulative=true."
        )
    if (factor := UNITS[unit] * (timeline.seconds / 3600 if power else 1)) != 1:
        for block in found.blocks:
            block.values = block.values * factor
    if unit != "kWh":
        return f"converted from {unit}"
    published = found.layout.coded or found.layout.channel is not None
    return "" if found.unit or published else "no unit named, so taken as kWh"


def _by_day(grid: Grid, timeline: Timeline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Meter, day and kWh of the rows with a reading. A repeated hour becomes a mean."""
    kwh, grid.values = grid.values.astype(np.float32), np.empty(0)
    second_pass = np.append(False, np.diff(timeline.day) == 0)
    again = np.flatnonzero(second_pass[grid.page[1:]]) + 1
    follows = (grid.meter[again] == grid.meter[again - 1]) & (
        grid.page[again] == grid.page[again - 1] + 1
    )
    again = again[follows]
    both = kwh[again - 1], kwh[again]
    kwh[again - 1], kwh[again] = (np.fmin(*both) + np.fmax(*both)) / 2, np.nan
    rows = ~np.isnan(kwh).all(axis=1)
    if not rows.all():
        grid.meter, grid.page, kwh = grid.meter[rows], grid.page[rows], kwh[rows]
    return grid.meter, timeline.day.astype("datetime64[D]")[grid.page], kwh


def _labels(scans: Sequence[Scan], ids: np.ndarray, source: str) -> np.ndarray | None:
    labels: dict[str, int] = {}
    for found in scans:
        for meter, label in found.labels.items():
            if labels.setdefault(meter, label) != label:
                raise InputError(f"{source}: meter '{meter}' is labelled both 0 and 1. Keep one.")
    return np.array([labels.get(meter, -1) for meter in ids.tolist()], np.int8) if labels else None
