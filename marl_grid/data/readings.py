"""A data set of meter readings, one row a meter and day."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.data.options import DAY_MINUTES, INTERVALS

LEFT_OUT = {
    "duplicates": "duplicate",
    "conflicts": "conflicting duplicate",
    "blanks": "blank",
    "undated": "undated value",
    "off_grid": "off-grid stamp",
    "negative": "negative value",
    "generation": "generation value",
    "register_steps": "unusable register step",
    "empty_meters": "empty meter",
}


@dataclass(frozen=True)
class Tally:
    """Figures that `kwh` can't give back: it is rounded, and folds the hour that clocks repeat."""

    readings: int
    total_kwh: float
    gaps: int  # runs of missing intervals between a meter's first and last reading
    missing_intervals: int


@dataclass(frozen=True)
class Readings:
    ids: np.ndarray  # str, sorted, one per meter
    meter: np.ndarray  # int32 (rows,), index into ids; rows are sorted by (meter, day)
    day: np.ndarray  # datetime64[D] (rows,), local; only days with a reading
    kwh: np.ndarray  # float32 (rows, intervals a day), by wall-clock start; NaN where missing
    labels: np.ndarray | None = None  # int8 per meter: 1 thief, 0 honest, -1 unlabelled
    left_out: dict[str, int] = field(default_factory=dict)  # by the keys of LEFT_OUT
    notes: tuple[str, ...] = ()  # how the files were understood
    tally: Tally | None = None

    @property
    def interval_minutes(self) -> int:
        return DAY_MINUTES // self.kwh.shape[1]

    def summary(self) -> dict[str, Any]:
        """Plain figures for JSON. They hold no ids."""
        tally = self.tally or self._count()
        summary = {
            "meters": len(self.ids),
            "readings": tally.readings,
            "total_kwh": round(tally.total_kwh, 6),
            "interval_minutes": self.interval_minutes,
            "first_day": str(self.day.min()),
            "last_day": str(self.day.max()),
            "gaps": tally.gaps,
            "missing_intervals": tally.missing_intervals,
            "left_out": {reason: self.left_out.get(reason, 0) for reason in LEFT_OUT},
            "notes": list(self.notes),
        }
        if self.labels is not None:
            kinds = {"thieves": 1, "honest": 0, "unlabelled": -1}
            summary["labels"] = {kind: int((self.labels == n).sum()) for kind, n in kinds.items()}
        return summary

    def describe(self) -> str:
        facts = self.summary()
        pace = "daily" if self.kwh.shape[1] == 1 else f"{self.interval_minutes}-minute"
        notes = f" ({'; '.join(self.notes)})" if self.notes else ""
        left = [many(count, LEFT_OUT[why]) for why, count in facts["left_out"].items() if count]
        gaps = "no gaps"
        if facts["gaps"]:
            missing = many(facts["missing_intervals"], "missing interval")
            gaps = f"{many(facts['gaps'], 'gap')} with {missing}"
        return (
            f"{many(facts['readings'], f'{pace} reading')} of {many(facts['meters'], 'meter')}, "
            f"{facts['first_day']} to {facts['last_day']}, {facts['total_kwh']:,.3f} kWh{notes}. "
            f"Left out: {', '.join(left) or 'nothing'}; {gaps}."
        )

    def resampled(self, minutes: int) -> Readings:
        """Sums over a coarser interval, missing where any part is."""
        now = self.interval_minutes
        if minutes == now:
            return self
        if minutes not in INTERVALS or minutes % now:
            valid = ", ".join(str(m) for m in INTERVALS if m % now == 0)
            raise InputError(
                f"{now}-minute readings can't be summed to {minutes} minutes: the interval "
                f"must be a multiple of theirs and divide a day. Choose from: {valid}."
            )
        parts = self.kwh.reshape(len(self.kwh), DAY_MINUTES // minutes, -1)
        kwh = parts.sum(axis=2, dtype=np.float64).astype(np.float32)
        if np.isnan(kwh).all():
            raise InputError(f"Every {minutes}-minute interval lacks a {now}-minute reading.")
        return replace(self, kwh=kwh, tally=None).without_empty()

    def without_empty(self) -> Readings:
        """Only the days and meters that have a reading."""
        meter, day, kwh = self.meter, self.day, self.kwh
        if not (rows := ~np.isnan(kwh).all(axis=1)).all():
            meter, day, kwh = meter[rows], day[rows], kwh[rows]
        kept = np.zeros(len(self.ids), bool)
        kept[meter] = True
        meter = (np.cumsum(kept, dtype=np.int32) - 1)[meter]
        labels = None if self.labels is None else self.labels[kept]
        return replace(self, ids=self.ids[kept], meter=meter, day=day, kwh=kwh, labels=labels)

    def _count(self) -> Tally:
        row, slot = np.nonzero(~np.isnan(self.kwh))
        tick = self.day.astype(np.int64)[row] * self.kwh.shape[1] + slot
        starts = np.flatnonzero(np.diff(self.meter[row], prepend=-1))
        total = float(np.nansum(self.kwh, dtype=np.float64))
        return Tally(len(row), total, *count_gaps(starts, tick))


def count_gaps(starts: np.ndarray, tick: np.ndarray) -> tuple[int, int]:
    """Gaps and the intervals in them. Each meter's interval numbers ascend from its start."""
    skipped = np.maximum(np.diff(tick) - 1, 0)
    skipped[starts[1:] - 1] = 0
    return int(np.count_nonzero(skipped)), int(skipped.sum())


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
