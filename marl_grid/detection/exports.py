"""A utility's files, laid on one calendar."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.data.readings import Readings
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS

_BLOCK = 4_000_000  # readings that are weighed at once
_PEERS = 100  # a block has about this many meters or more, where there are that many


@dataclass
class Exports:
    readings: Readings
    map: dict[str, str] = field(default_factory=dict)  # meter -> feeder
    supply: Readings | None = None
    volts: Readings | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def days(self) -> np.ndarray:
        return np.unique(self.readings.day)

    @cached_property
    def intervals(self) -> int:
        """In a day: the finest that the files share, leaving out those too coarse to be of use."""
        others = (part.kwh.shape[1] for part in (self.supply, self.volts) if part)
        return gcd(self.readings.kwh.shape[1], *(n for n in others if n >= LEAST_INTERVALS))

    @property
    def by_interval(self) -> bool:
        """Whether feeders can be balanced within a day."""
        return bool(
            self.supply and min(self.supply.kwh.shape[1], self.intervals) >= LEAST_INTERVALS
        )

    @property
    def has_volts(self) -> bool:
        return bool(self.by_interval and self.volts and self.volts.kwh.shape[1] >= LEAST_INTERVALS)

    @cached_property
    def feeder(self) -> Ints:
        """Each meter's place among the feeders that have readings, or -1."""
        names = [self.map.get(meter) for meter in self.readings.ids]
        return _places(self.supply, names) if self.supply else np.full(len(names), -1)

    @cached_property
    def absent(self) -> list[str]:
        """Meters in the map that have no readings."""
        return sorted(self.map.keys() - set(self.readings.ids))

    def blocks(self, feeder: Ints) -> Iterator[Ints]:
        """Meters in groups that fit into memory. A feeder's stay together."""
        sizes = np.bincount(feeder + 1)
        order = np.lexsort((feeder, sizes[feeder + 1]))  # like with like, so that little is padded
        size = max(_PEERS, _BLOCK // (len(self.days) * self.intervals))
        wanted = np.linspace(0, len(order), len(order) // size + 1, endpoint=False)[1:]
        own = feeder[order]
        starts = np.flatnonzero((np.diff(own, prepend=-2) != 0) | (own < 0))
        cuts = np.unique(starts[np.searchsorted(starts, wanted, "right") - 1])
        cuts = cuts[np.diff(cuts, prepend=0) >= _PEERS / 2]
        return iter(np.split(order, cuts[cuts <= len(order) - _PEERS / 2]))

    def kwh(self, meters: Ints) -> Floats:
        """(meters, days, intervals), with NaN where there is no reading."""
        return self._dense(self.readings, meters, self.intervals)

    def supplied(self, feeders: Ints) -> Floats:
        assert self.supply
        kwh = self._dense(self.supply, feeders, self.intervals if self.by_interval else 1)
        kwh[~kwh.any(axis=2)] = np.nan  # a day of zeros is a fault of the feeder's meter
        return kwh

    def observations(self, meters: Ints, feeder: Ints) -> Arrays:
        """As the meter environment shows them at its first verdict, in a batch of one episode."""
        feeders = np.unique(feeder[feeder >= 0])
        seen = {
            "record.kwh": self.kwh(meters),
            "detector.feeder": np.where(feeder >= 0, np.searchsorted(feeders, feeder), -1),
        }
        if len(feeders):
            seen["record.supplied"] = self.supplied(feeders)
        if len(feeders) and self.volts and self.has_volts:
            places = _places(self.volts, self.readings.ids[meters])
            merged = self.volts.kwh.shape[1] // self.intervals
            seen["record.volts"] = self._dense(self.volts, places, self.intervals) / merged
        return {name: values[None] for name, values in seen.items()}

    def _dense(self, readings: Readings, meters: Ints, intervals: int) -> Floats:
        found = np.full((len(meters), len(self.days), intervals), np.nan, np.float32)
        ends = np.searchsorted(readings.meter, np.array([meters, meters + 1], np.int32))
        for into, start, end in zip(found, *ends, strict=True):
            day, kwh = readings.day[start:end], readings.kwh[start:end]
            place = np.searchsorted(self.days, day).clip(max=len(self.days) - 1)
            if kwh.shape[1] != intervals:
                kwh = kwh.reshape(len(kwh), intervals, kwh.shape[1] // intervals).sum(axis=2)
            into[place[self.days[place] == day]] = kwh[self.days[place] == day]
        return found


def _places(readings: Readings, ids: Sequence[str | None] | np.ndarray) -> Ints:
    places = {name: place for place, name in enumerate(readings.ids.tolist())}
    return np.array([places.get(name, -1) for name in ids], int)
