"""Follow each meter through time: tell registers from consumption, and count readings and gaps."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.files import DataSet
from marl_grid.data.meters.meter_days import MeterDays
from marl_grid.data.options import DAY_MINUTES, INTERVALS
from marl_grid.data.readings import Tally, count_gaps

MIN_RISES = 12  # consumption seldom rises so often without a fall
RISES_A_FALL = 20  # a register falls when it is replaced, rolls over or is misread


class Series(NamedTuple):
    """Some meters' readings, meter after meter and each in time order."""

    meters: np.ndarray  # those that have any
    starts: np.ndarray  # where each one's readings begin
    values: np.ndarray
    tick: np.ndarray
    cells: np.ndarray  # a flat view of the meters' rows
    cell: np.ndarray | slice  # each reading's place in it


def settle_series(days: MeterDays) -> Tally:
    """Leave only consumption in `days`, and count it."""
    data, options = days.data, days.data.options
    if not options.interval and days.slots > 1:
        _refuse_coarser_days(days)
    moves = np.zeros((3, len(data.ids)), np.int64)

    def settle(chunk: tuple[slice, slice]) -> np.ndarray:
        series, dropped = in_time_order(days, *chunk), np.zeros(2)
        values = series.values
        if options.cumulative is not False and len(values) > 1:
            _count_moves(series, moves)
        if options.cumulative and len(values):
            values, dropped[0] = _consumption(series)
        if not values.min(initial=0) >= 0:
            dropped[1] = (values < 0).sum()
            series.cells[series.cell] = np.where(values >= 0, values, np.nan)
            series = in_time_order(days, *chunk)
        gaps = count_gaps(series.starts, series.tick)
        return np.array([len(series.values), series.values.sum(), *gaps, *dropped])

    with ThreadPoolExecutor(2) as pool:
        counts = sum(pool.map(settle, days.chunks()), np.zeros(6))
    _check_registers(moves, data)
    data.left_out.update(register_steps=int(counts[4]), negative=int(counts[5]))
    return Tally(int(counts[0]), float(counts[1]), int(counts[2]), int(counts[3]))


def in_time_order(days: MeterDays, meters: slice, rows: slice) -> Series:
    cells = days.values[rows].reshape(-1)
    bounds = (days.first[meters.start : meters.stop + 1] - rows.start) * days.slots
    tick = days.timeline.ticks.take(days.page[rows], axis=0).reshape(-1)
    present, repeats = ~np.isnan(cells), days.timeline.second_pass.any()
    cell: np.ndarray | slice = slice(None)
    if repeats or not present.all():
        cell = np.flatnonzero(present)
        bounds = np.searchsorted(cell, bounds)
        if repeats:  # a repeated hour is stored after its day
            meter = np.repeat(np.arange(len(bounds) - 1) << 32, np.diff(bounds))
            cell = cell[np.argsort(meter + tick[cell], kind="stable")]
    found = np.flatnonzero(np.diff(bounds))
    return Series(found + meters.start, bounds[found], cells[cell], tick[cell], cells, cell)


def _count_moves(series: Series, moves: np.ndarray) -> None:
    """Each meter's rises, its falls, and whether it moves by much beside its level."""
    meters, starts, values = series[:3]
    for counts, compare in zip(moves, (np.greater, np.less), strict=False):
        moved = np.append(False, compare(values[1:], values[:-1]))
        moved[starts] = False
        counts[meters] = np.add.reduceat(moved, starts, dtype=np.int32)
    lengths = np.diff(starts, append=len(values))
    first, last = values[starts], values[starts + lengths - 1]
    moves[2, meters] = (last - first) * 50 > first * (lengths - 1)


def _consumption(series: Series) -> tuple[np.ndarray, int]:
    """The rise from each reading to the next, and how many fit no single interval."""
    register = series.values
    meter = np.repeat(series.meters, np.diff(series.starts, append=len(register)))
    same = meter[1:] == meter[:-1]
    peak = pd.Series(register).groupby(meter).cummax().to_numpy()
    # The way back up from a misreading, such as a zero, is not consumption.
    recovers = (register[:-1] < peak[:-1]) & (register[1:] >= peak[:-1])
    usable = same & (np.diff(series.tick) == 1) & ~recovers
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
    present, meter = (
        ~np.isnan(days.values),
        np.repeat(np.arange(len(data.ids)), np.diff(days.first)),
    )
    counts = present.sum(axis=1, dtype=np.int16)
    seen = np.bincount(counts, minlength=slots)
    for coarser in (m for m in INTERVALS if m > minutes and m % minutes == 0):
        size = DAY_MINUTES // coarser
        rows = np.flatnonzero(counts == size) if seen[size] else np.empty(0, int)
        parts = present[rows].reshape(len(rows), size, slots // size)
        rows = rows[parts.all(axis=1)[:, [0, -1]].any(axis=1)]
        if size < 4:  # so few readings form a pattern by chance, but not for days on end
            apart = meter[rows[2:]] != meter[rows[:-2]]
            rows = rows[2:][(rows[2:] - rows[:-2] == 2) & ~apart]
        if len(rows):
            day = np.datetime64(int(days.timeline.day[days.page[rows[0]]]), "D")
            raise InputError(
                f"{data.source}: meter '{data.ids[meter[rows[0]]]}' has a reading every "
                f"{coarser} minutes on {day}, but other readings come every {minutes}. Read each "
                f"interval on its own, or set interval={minutes} if those between are missing."
            )
