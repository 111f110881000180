"""A utility's files, checked against each other and laid on one calendar."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd
from pathlib import Path
from typing import Any

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.data.meters import read_feeders, read_meters
from marl_grid.data.options import ReadOptions
from marl_grid.data.readings import Readings, many
from marl_grid.envs.meters.evidence.clues import median
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS, steps, surprises

Location = str | Path
MOST_HOMES = 2000  # on one feeder
_BLOCK = 4_000_000  # readings that are weighed at once
_PEERS = 100  # the fewest meters in a block, where there are that many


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
        return (part for part in np.split(order, cuts) if len(part))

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


def read_exports(
    files: Location | Sequence[Location],
    options: Mapping[str, Any],
    feeders: Location | None,
    supply: Location | None,
    feeder_options: Mapping[str, Any],
    volts: Location | None,
    voltage_options: Mapping[str, Any],
) -> Exports:
    if bool(feeders) != bool(supply):
        raise InputError("a feeder balance needs both --feeders and --feeder-readings")
    if volts and not feeders:
        raise InputError("--voltages needs --feeders and --feeder-readings, to compare them with")
    others = {
        "feeder": ("--feeder-readings", supply, feeder_options, {"negative": "keep"}),
        "voltage": ("--voltages", volts, voltage_options, {"unit": "V"}),
    }
    for kind, (flag, file, own, _) in others.items():
        if own and not file:
            raise InputError(f"{kind}.{next(iter(own))}: needs {flag}")
        if file and not Path(file).expanduser().is_file():
            raise InputError(f"{flag}: {file}: no such file")
        parse(ReadOptions, own, kind)
    of_meter = read_feeders(feeders) if feeders else {}
    # Solar export counts, since the feeder's meter sees it too.
    found = {"meter": read_meters(files, **{"negative": "keep", **options})}
    # Column names and units describe the meters' files, and the others' may differ.
    shared = {key: options[key] for key in options.keys() & {"dates", "decimal", "timezone"}}
    for kind, (flag, file, own, usual) in others.items():
        try:
            found |= {kind: read_meters(file, **{**usual, **shared, **own})} if file else {}
        except InputError as error:
            # The bare options that the reader advises would go to the meters' files.
            advice = re.sub(
                rf"(?<= )(?=({'|'.join(ReadOptions.model_fields)})=)", f"{kind}.", str(error)
            )
            raise InputError(f"{flag}: {advice}") from None
    exports = Exports(found["meter"], of_meter, found.get("feeder"), found.get("voltage"))
    exports.notes.append(f"Read: {exports.readings.describe()}")
    if exports.supply:
        _check(exports, exports.supply)
    return exports


def _places(readings: Readings, ids: Sequence[str | None] | np.ndarray) -> Ints:
    places = {name: place for place, name in enumerate(readings.ids.tolist())}
    return np.array([places.get(name, -1) for name in ids], int)


def _check(exports: Exports, supply: Readings) -> None:
    """Mistakes that would otherwise hide every thief, or invent some."""
    ids, named = exports.readings.ids, set(exports.map.values())
    if len(supply.ids) == len(named) == 1:  # a file of one feeder needs no id
        exports.map = dict.fromkeys(exports.map, str(supply.ids[0]))
    if exports.map.keys().isdisjoint(ids):
        raise InputError("--feeders: none of its meter ids is in the readings")
    if not (mapped := (feeder := exports.feeder) >= 0).any():
        raise InputError("--feeders: none of its feeder ids is in --feeder-readings")
    if (largest := np.bincount(feeder[mapped]).max()) > MOST_HOMES:
        raise InputError(
            f"--feeders: one feeder has {largest:,} meters, and {MOST_HOMES:,} is the most"
        )
    if exports.volts and set(exports.volts.ids).isdisjoint(ids[mapped]):
        raise InputError("--voltages: none of its meter ids is on a feeder with readings")
    for flag, part in (("--feeder-readings", supply), ("--voltages", exports.volts)):
        if part and not np.isin(part.day, exports.days).any():
            raise InputError(
                f"{flag}: covers {part.day.min()} to {part.day.max()}, when the meters have "
                "no readings"
            )
    meters = np.flatnonzero(np.isin(feeder, np.unique(feeder[mapped])[: max(1, 250 // largest)]))
    seen = {name: part[0] for name, part in exports.observations(meters, feeder[meters]).items()}
    kwh, supplied = seen["record.kwh"], seen["record.supplied"]
    reported = np.stack(
        [np.nansum(kwh[seen["detector.feeder"] == n], 0) for n in range(len(supplied))]
    )
    daily = np.where(reported.sum(axis=2) > 0, reported.sum(axis=2), np.nan)
    if (ratio := median((supplied.sum(axis=2) / daily).ravel(), 0).item()) < 0.75 or ratio > 1.9:
        raise InputError(
            f"--feeder-readings: feeders supply {ratio:.3g} times what their meters report. Check "
            "the units (feeder.unit=), and that the map has all of a feeder's meters."
        )
    if exports.by_interval:
        _check_clock("--feeder-readings", "feeder", reported, supplied)
    if "record.volts" in seen:
        volts = seen["record.volts"]
        _check_clock("--voltages", "voltage", kwh, median(volts, 0) - volts)
    voltages = (
        f", and {(_places(exports.volts, ids) >= 0).sum():,} have voltages" if exports.volts else ""
    )
    exports.notes.append(
        f"{mapped.sum():,} of {many(len(ids), 'meter')} are on "
        f"{many(len(np.unique(feeder[mapped])), 'metered feeder')}{voltages}."
    )


def _check_clock(flag: str, kind: str, load: Floats, answer: Floats) -> None:
    lead, follower = (surprises(steps(part), None)[0] for part in (load, answer))
    reach = min(lead.shape[-1] // 2, 24)
    lags = np.arange(-reach, reach + 1)
    alike = np.array([np.vdot(np.roll(lead, lag, axis=-1), follower) for lag in lags])
    if (lag := lags[alike.argmax()]) and alike.max() > 12 * np.median(np.abs(alike)):
        minutes = abs(lag) * 1440 // load.shape[-1]
        raise InputError(
            f"{flag}: its values come {minutes} minutes {'after' if lag > 0 else 'before'} the "
            f"meters' loads. If its stamps mark the other end of the interval, set {kind}.stamps="
            f"{'end' if lag > 0 else 'start'} or stamps={'start' if lag > 0 else 'end'}. If they "
            f"are in another zone, set timezone= and {kind}.file_timezone=."
        )
