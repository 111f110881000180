"""Follow each meter through time: tell registers from consumption, and count readings and gaps."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.files import DataSet
from marl_grid.data.meters.meter_days import MeterDays
from marl_grid.data.options import DAY_MINUTES, INTERVALS
from marl_grid.data.readings import Tally, count_gaps

CHUNK = 1 << 17  # cells worked on at a time
MIN_RISES = 12  # consumption seldom rises so often without a fall
RISES_A_FALL = 20  # a register falls when it is replaced, rolls over or is misread


def settle_series(days: MeterDays) -> Tally:
    """Leave only consumption in `days`, and count it."""
    data, options = days.data, days.data.options
    if not options.interval and days.slots > 1:
        _refuse_coarser_days(days)
    cuts = np.unique(np.searchsorted(days.meter, days.meter[:: CHUNK // days.slots]))
    moves = np.zeros((3, len(data.ids)), np.int64)

    def settle(rows: tuple[int, int]) -> np.ndarray:
        cells, cell, meter, tick = _in_time_order(days, slice(*rows))
        values, dropped = cells[cell], np.zeros(2)
        if options.cumulative is not False and len(values) > 1:
            _count_moves(values, meter, moves)
        if options.cumulative and len(values):
            values, dropped[0] = _consumption(values, meter, tick)
            cells[cell] = values
        if not (kept := values >= 0).all():
            dropped[1] = (values < 0).sum()
            cells[cell] = np.where(kept, values, np.nan)
            values, meter, tick = values[kept], meter[kept], tick[kept]
        return np.array([len(values), values.sum(), *count_gaps(meter, tick), *dropped])

    with ThreadPoolExecutor(2) as pool:  # each chunk has whole meters of its own
        counts = sum(pool.map(settle, pairwise([*cuts, len(days.meter)])), np.zeros(6))
    _check_registers(moves, data)
    data.left_out.update(register_steps=int(counts[4]), negative=int(counts[5]))
    return Tally(int(counts[0]), float(counts[1]), int(counts[2]), int(counts[3]))


def _in_time_order(
    days: MeterDays, rows: slice
) -> tuple[np.ndarray, np.ndarray | slice, np.ndarray, np.ndarray]:
    """The rows' cells, which of them hold readings, and the readings' meters and ticks."""
    cells = days.values[rows].reshape(-1)
    meter = np.repeat(days.meter[rows], days.slots)
    tick = days.timeline.ticks.take(days.page[rows], axis=0).reshape(-1)
    present = ~np.isnan(cells)
    cell: np.ndarray | slice = slice(None) if present.all() else np.flatnonzero(present)
    if (np.diff(days.timeline.day) == 0).any():  # a repeated hour is stored after its day
        order = np.argsort((meter[cell].astype(np.int64) << 32) + tick[cell], kind="stable")
        cell = np.flatnonzero(present)[order]
    return cells, cell, meter[cell], tick[cell]


def _count_moves(values: np.ndarray, meter: np.ndarray, moves: np.ndarray) -> None:
    """Each meter's rises, its falls, and whether it moves by much beside its level."""
    starts = np.append(0, np.flatnonzero(meter[1:] != meter[:-1]) + 1)
    for counts, compare in zip(moves, (np.greater, np.less), strict=False):
        moved = np.append(False, compare(values[1:], values[:-1]))
        moved[starts] = False
        counts[meter[starts]] = np.add.reduceat(moved, starts, dtype=np.int32)
    lengths = np.diff(starts, append=len(values))
    first, last = values[starts], values[starts + lengths - 1]
    moves[2, meter[starts]] = (last - first) * 50 > first * (lengths - 1)


def _consumption(
    register: np.ndarray, meter: np.ndarray, tick: np.ndarray
) -> tuple[np.ndarray, int]:
    """The rise from each reading to the next, and how many fit no single interval."""
    same = meter[1:] == meter[:-1]
    peak = pd.Series(register).groupby(meter).cummax().to_numpy()
    # The way back up from a misreading, such as a zero, is not consumption.
    recovers = (register[:-1] < peak[:-1]) & (register[1:] >= peak[:-1])
    usable = same & (np.diff(tick) == 1) & ~recovers
    rise = np.append(np.where(usable, np.diff(register), np.nan), np.nan)
    return rise, int((same & ~usable).sum())


def _check_registers(moves: np.ndarray, data: DataSet) -> None:
    ids, cumulative, source = data.ids, data.options.cumulative, data.source
    rises, falls, lively = moves
    rising = (rises >= MIN_RISES) & (falls * RISES_A_FALL <= rises)
    # A short series may creep up by chance, but not those of half the meters that move.
    creeping = (rises > 1) & (falls == 0) & (lively == 0)
    if 2 * creeping.sum() >= (rises + falls > 1).sum():
        rising |= creeping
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


def _refuse_coarser_days(days: MeterDays) -> None:
    """Hourly readings among half-hourly ones would pass for half-hours with gaps between."""
    minutes, slots, data = days.timeline.seconds // 60, days.slots, days.data
    present = ~np.isnan(days.values)
    counts = present.sum(axis=1, dtype=np.int16)
    seen = np.bincount(counts, minlength=slots)
    for coarser in (m for m in INTERVALS if m > minutes and m % minutes == 0):
        size = DAY_MINUTES // coarser
        rows = np.flatnonzero(counts == size) if seen[size] else np.empty(0, int)
        parts = present[rows].reshape(len(rows), size, slots // size)
        rows = rows[parts.all(axis=1)[:, [0, -1]].any(axis=1)]
        if size < 4:  # so few readings form a pattern by chance, but not for days on end
            apart = days.meter[rows[2:]] != days.meter[rows[:-2]]
            rows = rows[2:][(rows[2:] - rows[:-2] == 2) & ~apart]
        if len(rows):
            day = np.datetime64(int(days.timeline.day[days.page[rows[0]]]), "D")
            raise InputError(
                f"{data.source}: meter '{data.ids[days.meter[rows[0]]]}' has a reading every "
                f"{coarser} minutes on {day}, but other readings come every {minutes}. Read each "
                f"interval on its own, or set interval={minutes} if those between are missing."
            )
