"""Follow each meter through time: tell registers from consumption, and count readings and gaps."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.grid import Grid
from marl_grid.data.options import DAY_MINUTES, INTERVALS, ReadOptions
from marl_grid.data.readings import Tally, count_gaps
from marl_grid.data.timeline import Timeline

CHUNK = 1 << 19  # cells worked on at a time
MIN_RISES = 12  # consumption seldom rises so often without a fall
RISES_A_FALL = 20  # a register falls when it is replaced, rolls over or is misread


def settle_series(
    grid: Grid,
    timeline: Timeline,
    ids: np.ndarray,
    options: ReadOptions,
    left_out: Counter[str],
    source: str,
) -> Tally:
    """Leave only consumption in the grid, and count it."""
    if not options.interval:
        _refuse_coarser_days(grid, timeline, ids, source)
    totals = np.zeros(4)
    moves = np.zeros((2, len(ids)), np.int64)
    steady = True
    for cells, cell, meter, tick in _in_time_order(grid, timeline):
        values = cells[cell]
        if options.cumulative is not False:
            step = np.where(meter[1:] == meter[:-1], np.diff(values), 0)
            for side, moved in enumerate((step > 0, step < 0)):
                counts = np.bincount(meter[1:][moved] - meter[0])
                moves[side, meter[0] : meter[0] + len(counts)] += counts
            steady = steady and bool((step * 50 <= values[1:]).all())
        if options.cumulative:
            cells[cell] = values = _consumption(values, meter, tick, left_out)
        if not (kept := values >= 0).all():
            left_out["negative"] += int((values < 0).sum())
            cells[cell[~kept]] = np.nan
            values, meter, tick = values[kept], meter[kept], tick[kept]
        totals += len(values), values.sum(), *count_gaps(meter, tick)
    _check_registers(*moves, steady, ids, options.cumulative, source)
    return Tally(int(totals[0]), float(totals[1]), int(totals[2]), int(totals[3]))


def _in_time_order(grid: Grid, timeline: Timeline) -> Iterator[tuple[np.ndarray, ...]]:
    """A few whole meters at a time: their cells, and each reading's cell, meter and tick."""
    slots = grid.values.shape[1]
    cuts = np.unique(np.searchsorted(grid.meter, grid.meter[:: CHUNK // slots]))
    for start, end in pairwise([*cuts, len(grid.meter)]):
        cells = grid.values[start:end].reshape(-1)
        if not len(cell := np.flatnonzero(~np.isnan(cells))):
            continue
        meter = np.repeat(grid.meter[start:end], slots)[cell]
        tick = timeline.ticks.take(grid.page[start:end], axis=0).reshape(-1)[cell]
        if (np.diff(timeline.day) == 0).any():  # a repeated hour is stored after its day
            order = np.argsort((meter.astype(np.int64) << 32) + tick, kind="stable")
            cell, tick = cell[order], tick[order]
        yield cells, cell, meter, tick


def _consumption(
    register: np.ndarray, meter: np.ndarray, tick: np.ndarray, left_out: Counter[str]
) -> np.ndarray:
    """The rise from each reading to the next. It is NaN across a gap: we can't say when it was."""
    same = meter[1:] == meter[:-1]
    peak = pd.Series(register).groupby(meter).cummax().to_numpy()
    # The way back up from a misreading, such as a zero, is not consumption.
    recovers = (register[:-1] < peak[:-1]) & (register[1:] >= peak[:-1])
    usable = same & (np.diff(tick) == 1) & ~recovers
    left_out["register_steps"] += int((same & ~usable).sum())
    return np.append(np.where(usable, np.diff(register), np.nan), np.nan)


def _check_registers(
    rises: np.ndarray,
    falls: np.ndarray,
    steady: bool,
    ids: np.ndarray,
    cumulative: bool | None,
    source: str,
) -> None:
    """`steady` says that every step is tiny beside its level, which gives short series away."""
    rising = (rises >= MIN_RISES) & (falls <= np.maximum(rises / RISES_A_FALL, rises >= 20))
    if steady and not falls.any():
        rising |= rises > 1
    if cumulative is None and rising.any():
        raise InputError(
            f"{source}: the values of meter '{ids[rising.argmax()]}' keep rising, as a register's "
            f"do (meters like it: {rising.sum():,} of {(ids != '').sum():,}). Set cumulative=true "
            "to take their differences, or cumulative=false if they really are consumption."
        )
    if cumulative and (falling := (falls >= 5) & (falls * 3 > rises)).any():
        raise InputError(
            f"{source}: the values of meter '{ids[falling.argmax()]}' often fall, so they are not "
            "the register that cumulative=true says. Read registers and consumption apart."
        )


def _refuse_coarser_days(grid: Grid, timeline: Timeline, ids: np.ndarray, source: str) -> None:
    """Hourly readings among half-hourly ones would pass for half-hours with gaps between."""
    minutes, slots = timeline.seconds // 60, grid.values.shape[1]
    if slots == 1:
        return
    present = ~np.isnan(grid.values)
    counts = present.sum(axis=1)
    for coarser in (m for m in INTERVALS if m > minutes and m % minutes == 0):
        size = DAY_MINUTES // coarser
        rows = np.flatnonzero(counts == size)
        parts = present[rows].reshape(len(rows), size, slots // size)
        rows = rows[parts.all(axis=1)[:, [0, -1]].any(axis=1)]
        if size < 4:  # so few readings form a pattern by chance, but not for days on end
            apart = grid.meter[rows[2:]] != grid.meter[rows[:-2]]
            rows = rows[2:][(rows[2:] - rows[:-2] == 2) & ~apart]
        if len(rows):
            day = np.datetime64(int(timeline.day[grid.page[rows[0]]]), "D")
            raise InputError(
                f"{source}: meter '{ids[grid.meter[rows[0]]]}' has a reading every {coarser} "
                f"minutes on {day}, but other readings come every {minutes}. Read each interval "
                f"on its own, or set interval={minutes} if those between are missing."
            )
