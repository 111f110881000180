"""A user's meter-days, put through a saved detector and its filters."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.filter import FilterChain
from marl_grid.core.player import Player
from marl_grid.data.readings import Readings
from marl_grid.envs.meters.days import statistics, usable_days
from marl_grid.envs.meters.screen import Screen

_BLOCK = 8192  # meter-days


class Feeders(NamedTuple):
    of_meter: Ints  # -1 where a meter has none
    keys: Ints  # of each feeder-day, sorted
    supplied: Floats  # kWh
    reported: Floats  # NaN where one of its meters has no usable day

    def window(self, keys: Ints, history: int) -> Arrays:
        """The observations of these feeder-days and the days before them."""
        wanted = keys[:, None] - np.arange(history, -1, -1)
        places = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        known = self.keys[places] == wanted
        parts = {"feeder.supplied": self.supplied, "feeder.reported": self.reported}
        return {name: np.where(known, kwh[places], np.nan)[None] for name, kwh in parts.items()}


def _key(feeder: Ints, date: Ints) -> Ints:
    return feeder.astype(np.int64) * 2**32 + date


class Audit:
    """Arrays have a row for each usable meter-day, sorted by meter and date."""

    suspicion: Floats  # NaN where a day wasn't scored
    flagged_by: Ints  # the first filter that flagged it, or after all of them, the detector

    def __init__(self, readings: Readings, history: int) -> None:
        self.readings, self.history = readings, history
        rows, self.kwh, self.missing = usable_days(readings)
        self.meter, self.date = readings.meter[rows], readings.day[rows].astype(np.int64)
        self.statistics, self.total = statistics(self.kwh), self.kwh.sum(axis=1, dtype=float)
        # One value all day is a fault or an empty home. It says nothing about theft.
        self.dead: Bools = self.total == 0
        if self.kwh.shape[1] >= 24:
            self.dead |= (self.kwh == self.kwh[:, :1]).all(axis=1)
        earlier = np.arange(len(rows)) - np.searchsorted(self.meter, self.meter)
        self.scored = (earlier >= history) & ~self.dead

    def feeders(self, of_meter: Mapping[str, str], supply: Readings) -> Feeders:
        places = {name: place for place, name in enumerate(supply.ids.tolist())}
        feeder = np.array([places.get(of_meter.get(name), -1) for name in self.readings.ids])
        # A mapped meter without readings would otherwise look like stolen energy.
        mapped = np.bincount(
            [places[f] for f in of_meter.values() if f in places], minlength=len(places)
        )
        keys = _key(supply.meter, supply.day.astype(np.int64))
        own = _key(feeder[self.meter], self.date)
        found = np.minimum(np.searchsorted(keys, own), len(keys) - 1)
        met = keys[found] == own
        reported = np.bincount(found[met], self.total[met], len(keys))
        complete = np.bincount(found[met], minlength=len(keys)) == mapped[supply.meter]
        supplied = supply.kwh.sum(axis=1, dtype=float)
        return Feeders(
            feeder, keys, supplied, np.where(complete & (reported > 0), reported, np.nan)
        )

    def run(self, filters: list[Screen], detector: Player | None, feeders: Feeders | None) -> None:
        """Without a `detector`, the filters' flags are the verdicts."""
        self.suspicion = np.full(len(self.meter), np.nan)
        self.flagged_by = np.full(len(self.meter), len(filters))
        draws = Draws(0, np.zeros(1, np.int64))
        for rows in self._blocks():
            seen = self._observe(rows, feeders)
            for place, screen in enumerate(filters):
                seen, flags = FilterChain([screen]).commit(seen, draws)
                hit = rows[flags["detector"][0]] if "detector" in flags else rows[:0]
                self.flagged_by[hit] = np.minimum(self.flagged_by[hit], place)
            verdicts = detector.act(seen, draws) if detector else seen["detector.suspicion"]
            self.suspicion[rows] = verdicts[0]

    def _blocks(self) -> Iterator[Ints]:
        """Whole dates, since a feeder's homes are judged together."""
        rows = np.flatnonzero(self.scored)
        rows = rows[np.argsort(self.date[rows], kind="stable")]
        cuts = np.unique(np.searchsorted(self.date[rows], self.date[rows[::_BLOCK]]))
        return (rows[first:end] for first, end in pairwise([*cuts, len(rows)]))

    def _observe(self, rows: Ints, feeders: Feeders | None) -> Arrays:
        own: Arrays = {
            "day": self.kwh[rows],
            "missing": self.missing[rows],
            "suspicion": np.zeros(len(rows)),
            "acts": np.ones(len(rows), bool),
        }
        if self.history:
            own["history"] = self.statistics.take(rows[:, None] - np.arange(self.history, 0, -1), 0)
        seen: Arrays = {"step": np.ones(1, np.int64)}
        if feeders:
            keys = _key(feeders.of_meter[self.meter[rows]], self.date[rows])
            keys, own["feeder"] = np.unique(keys, return_inverse=True)
            seen |= feeders.window(keys, self.history)
        return seen | {f"detector.{name}": values[None] for name, values in own.items()}
