"""Reading a utility's files, and refusing those that don't fit together."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from marl_grid.core.arrays import Floats
from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.data.meters import read_feeders, read_meters
from marl_grid.data.meters.files import LONE_METER
from marl_grid.data.options import ReadOptions
from marl_grid.data.readings import Readings, many
from marl_grid.detection.exports import Exports
from marl_grid.envs.meters.evidence.clues import median
from marl_grid.envs.meters.evidence.steps import steps, surprises

Location = str | Path
MOST_HOMES = 2000  # on one feeder
_SAMPLE = 250  # meters on which the files are compared
_MONTH = 28  # days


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


def _check(exports: Exports, supply: Readings) -> None:
    """Mistakes that would otherwise hide every thief, or invent some."""
    ids, named = exports.readings.ids, set(exports.map.values())
    if supply.ids.tolist() == [LONE_METER] and len(named) == 1:  # a file of one feeder needs no id
        exports.map = dict.fromkeys(exports.map, str(supply.ids[0]))
    if exports.map.keys().isdisjoint(ids):
        raise InputError("--feeders: none of its meter ids is in the readings. 007 and 7 differ.")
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
    metered = np.unique(feeder[mapped])
    sample = metered[:: -(-len(metered) * largest // _SAMPLE)]
    meters = np.flatnonzero(np.isin(feeder, sample))
    seen = {name: part[0] for name, part in exports.observations(meters, feeder[meters]).items()}
    kwh, supplied = seen["record.kwh"], seen["record.supplied"]
    streets = [kwh[seen["detector.feeder"] == n] for n in range(len(sample))]
    reported = np.stack([np.nansum(own, axis=0) for own in streets])
    # Homes without readings are taken to use as much as the others.
    listed = Counter(exports.map.values())
    shares = [
        np.isfinite(own).mean(axis=2).sum(axis=0) / listed[supply.ids[n]]
        for n, own in zip(sample, streets, strict=True)
    ]
    daily = np.where(reported.sum(axis=2) > 0, reported.sum(axis=2), np.nan) / np.maximum(
        shares, 1e-9
    )
    if (ratio := median((supplied.sum(axis=2) / daily).ravel(), 0).item()) < 0.6 or ratio > (
        1.9 if largest > 12 else 20
    ):
        raise InputError(
            f"--feeder-readings: feeders supply {ratio:.3g} times what their meters report. Check "
            "the units (feeder.unit=), and that the map has all of a feeder's meters."
        )
    if exports.by_interval:
        _check_clock("--feeder-readings", "feeder", reported, supplied)
    if "record.volts" in seen:
        volts = seen["record.volts"]
        if (level := median(volts.ravel(), 0).item()) < 50:
            raise InputError(f"--voltages: its values are near {level:.3g}, so they aren't volts")
        _check_clock("--voltages", "voltage", kwh, median(volts, 0) - volts)
    exports.notes.append(
        f"{mapped.sum():,} of {many(len(ids), 'meter')} are on "
        f"{many(len(metered), 'metered feeder')}."
    )


def _check_clock(flag: str, kind: str, load: Floats, answer: Floats) -> None:
    """Month by month, since zones may differ only in summer."""
    moves = (surprises(steps(part), None)[0] for part in (load, answer))
    lead, follower = (np.fft.rfft(part, load.shape[-1]) for part in moves)
    daily = np.fft.irfft((lead.conj() * follower).sum(axis=0), load.shape[-1])  # at each lag
    for month in np.array_split(daily, max(len(daily) // _MONTH, 1)):
        alike = month.sum(axis=0)
        lag = (alike.argmax() + len(alike) // 2) % len(alike) - len(alike) // 2
        if not lag or alike.max() <= max(12 * np.median(np.abs(alike)), 2 * alike[0]):
            continue
        minutes = abs(lag) * 1440 // load.shape[-1]
        raise InputError(
            f"{flag}: its values come {minutes} minutes {'after' if lag > 0 else 'before'} the "
            f"meters' loads. If its stamps mark the other end of the interval, set {kind}.stamps="
            f"{'end' if lag > 0 else 'start'} or stamps={'start' if lag > 0 else 'end'}. If they "
            f"are in another zone, set timezone= and {kind}.file_timezone=. Otherwise "
            "correct the stamps."
        )
