"""Where readings differ in length, merge the shorter into the longer."""

from dataclasses import replace
from math import lcm

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.meter_days import MeterDays
from marl_grid.data.meters.series import Series, in_time_order
from marl_grid.data.meters.timeline import HOUR, runs_of_equal_steps

LONG_RUN = 20  # equal steps in a row, which gaps don't make by chance
SHORT_RUN = 4  # enough to follow a meter's pace, once it is known that there are several


def merge_intervals(days: MeterDays) -> str:
    """Returns a note, if there was anything to merge."""
    data, seconds = days.data, days.timeline.seconds
    asked = (data.options.interval or 0) * 60 // seconds
    paces = _paces(days, asked) if days.slots > 1 and asked != 1 else set()
    if asked > 1 and not paces:
        raise InputError(
            f"{data.source}: readings come every {seconds // 60} minutes. interval= says how long "
            "the readings in the file are, and sums nothing. Correct it or leave it out."
        )
    if seconds < days.timeline.usual_seconds <= HOUR:  # even if gaps break all their runs
        paces.add(days.timeline.usual_seconds // seconds)
    if (size := lcm(*paces)) == 1:
        return ""
    kinds = {(file.times.ends, (file.unit or "h").endswith("h")) for file in data.files}
    if len(kinds) > 1:
        raise InputError(f"{data.source} differ in interval and layout. Read each on its own.")
    (ends, energy), slots = kinds.pop(), days.slots // size
    merged = np.full((len(days.values), slots), np.nan)
    if data.options.cumulative:
        merged = days.values[:, ::size].copy()
    for meters, rows in () if data.options.cumulative else days.chunks():
        series = in_time_order(days, meters, rows)
        lengths = _lengths(series, [1, *paces], ends)
        interval, out = np.arange(len(series.cells))[series.cell] // size, merged[rows].reshape(-1)
        weights = 1 if energy else lengths / size if data.options.unit == "V" else lengths
        covered = np.bincount(interval, lengths, len(out))
        out[covered == size] = np.bincount(interval, series.values * weights, len(out))[
            covered == size
        ]
        data.left_out["incomplete"] += int(((covered > 0) & (covered != size)).sum())
    ticks = (days.timeline.ticks.reshape(-1, slots, size) - np.arange(size)).max(axis=2) // size
    days.values, days.slots = merged, slots
    days.timeline = replace(days.timeline, seconds=seconds * size, ticks=ticks)
    return f"shorter readings merged into {seconds * size // 60} minutes"


def _paces(days: MeterDays, asked: int) -> set[int]:
    """The lengths of the longer readings, in slots. They would pass for short ones with gaps."""
    data, minutes, found = days.data, days.timeline.seconds // 60, set()
    for meters, rows in days.chunks():
        if not np.isnan(days.values[rows]).any():
            continue
        series = in_time_order(days, meters, rows)
        steps = _steps(series)
        gaps = np.flatnonzero(steps > 1)
        gaps = gaps[(steps[gaps] == steps[gaps - 1]) & (days.slots % steps[gaps] == 0)]
        if not len(gaps):
            continue
        first, run = runs_of_equal_steps(steps)
        pace = np.maximum(steps[first], 1)
        # So few readings a day form a pattern by chance, but not for days on end.
        steady = run >= np.clip(days.slots // pace - 1, 2 + 6 * (pace * minutes <= 60), LONG_RUN)
        steady &= (pace > 1) & (days.slots % pace == 0) & (pace == (asked or pace))
        found |= {*pace[steady & ((pace * minutes * 60 <= HOUR) | bool(asked))].tolist()}
        # Merging into days would hide what all the other meters show. A tariff may be that rare.
        rare = steady & (pace * minutes * 60 > HOUR) & (run * pace >= days.slots - pace)
        if rare.any() and not asked and len(data.channels) == 1:
            at = first[rare.argmax()]
            meter = series.meters[np.searchsorted(series.starts, at, "right") - 1]
            day = np.datetime64(int(series.tick[at]) // days.slots, "D")
            coarse = pace[rare.argmax()] * minutes
            raise InputError(
                f"{data.source}: meter '{data.ids[meter]}' has a reading every {coarse} minutes "
                f"from {day}, but other readings come every {minutes}. Set interval={coarse} to "
                f"merge the others, or interval={minutes} if those between are missing."
            )
    return found


def _steps(series: Series) -> np.ndarray:
    """From each reading to its meter's next, in slots. Zero after the last."""
    steps = np.diff(series.tick, append=series.tick[-1:])
    steps[series.starts[1:] - 1] = 0
    return steps


def _lengths(series: Series, paces: list[int], ends: bool) -> np.ndarray:
    """Each reading's length in slots: its meter's pace at the time, so that a gap stays a gap."""
    steps = np.roll(_steps(series), int(ends))
    first, run = runs_of_equal_steps(steps)
    steady = np.repeat((run >= SHORT_RUN) & np.isin(steps[first], paces), run)
    meter = np.repeat(series.meters, np.diff(series.starts, append=len(steps)))
    pace = pd.Series(np.where(steady, steps, np.nan)).groupby(meter)
    before, after = (pace.bfill(), pace.ffill()) if ends else (pace.ffill(), pace.bfill())
    lengths = before.fillna(after).fillna(1).to_numpy()
    return np.where(steps > 0, np.minimum(lengths, steps), lengths)
