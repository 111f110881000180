"""Find the interval of the readings, and give each stamp its place in a local day."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.options import INTERVALS, ReadOptions
from marl_grid.data.scan import Scan
from marl_grid.data.stamps import DAY
from marl_grid.data.zones import offset_at, offsets_of

UNDATED, OFF_GRID = -1, -2
SAMPLE = 300_000  # stamps that the interval is judged from
HOUR = 3600


@dataclass(frozen=True)
class Timeline:
    """A page is a day, or apart from it the second pass through the hour that its clocks repeat."""

    seconds: int  # of an interval
    day: np.ndarray  # by page, days from 1970, ascending
    ticks: np.ndarray  # (pages, slots): intervals from 1970, counted without clock changes
    page: list[np.ndarray]  # for each file, by stamp; or UNDATED or OFF_GRID
    slot: list[np.ndarray]
    notes: list[str]


def build_timeline(scans: Sequence[Scan], options: ReadOptions, source: str) -> Timeline:
    zoned = [not np.isnan(scan.offset).all() or bool(options.file_timezone) for scan in scans]
    if any(zoned) and not all(zoned) and not options.timezone:
        raise InputError(
            f"{scans[zoned.index(True)].sheet.source} has UTC offsets, but "
            f"{scans[zoned.index(False)].sheet.source} has none. Set timezone= to the homes' zone."
        )
    seconds = 60 * (options.interval or _find_interval(scans, source))
    notes: list[str] = []
    for scan, absolute in zip(scans, zoned, strict=True):
        if np.isnan(scan.offset).all() and (zone := options.file_timezone or options.timezone):
            _add_offsets(scan, zone, seconds)
        if absolute and options.timezone:
            instant = scan.wall - scan.offset
            scan.offset = _offsets(instant, options.timezone)
            scan.wall = instant + scan.offset
        elif absolute and not np.nansum(np.abs(scan.offset)) and not scan.layout.coded:
            notes.append("days in UTC")
    if not options.timezone:
        _refuse_two_zones(scans, source)
    placed = [_starts(scan, seconds, options.timezone, notes) for scan in scans]
    wall, offset = (np.concatenate([pair[side].ravel() for pair in placed]) for side in (0, 1))
    good = wall % seconds == 0
    start = wall[good].astype(np.int64)
    instant = start - (offset[good].astype(np.int64) if seconds <= HOUR else 0)
    again = pd.Series(instant).groupby(start).transform("min").to_numpy() < instant
    keys, pages = np.unique(start // DAY * 2 + again, return_inverse=True)
    page, slot = np.where(np.isnan(wall), UNDATED, OFF_GRID), np.zeros(len(wall), np.int16)
    page[good], slot[good] = pages, start % DAY // seconds
    ticks = np.zeros((len(keys), DAY // seconds), np.int32)
    ticks[pages, slot[good]] = instant // seconds
    cuts = np.cumsum([scan.wall.size for scan in scans])[:-1]

    def by_file(joined: np.ndarray) -> list[np.ndarray]:
        parts = zip(np.split(joined, cuts), scans, strict=True)
        return [part.reshape(scan.wall.shape) for part, scan in parts]

    return Timeline(seconds, keys // 2, ticks, by_file(page.astype(np.int32)), by_file(slot), notes)


def _find_interval(scans: Sequence[Scan], source: str) -> int:
    """The usual step in minutes from one of a meter's stamps to its next."""
    if all(scan.layout.coded for scan in scans):
        return 30
    every = sum(block.values.size for scan in scans for block in scan.blocks) // SAMPLE + 1
    count = 1 + max(int(b.codes["meter"].max(initial=0)) for scan in scans for b in scan.blocks)
    sampled = np.arange(count) % every == 0
    meters, times = [], []
    for scan in scans:
        instants = scan.wall - np.nan_to_num(scan.offset)
        for block in scan.blocks:
            meter, stamp = block.codes["meter"], block.codes["stamp"][:, 0]
            if scan.layout.across == "meters":
                meter = meter[:, :1]  # they all have the same stamps
            meter = np.broadcast_to(meter[:, 0], stamp.shape)
            rows = (
                sampled.take(meter)
                | (scan.layout.across == "meters")
                | (np.arange(len(stamp)) < 50)
            )
            times.append(instants[stamp[rows]].ravel())
            meters.append(np.repeat(meter[rows], instants.shape[1]))
    meter, time = np.concatenate(meters), np.concatenate(times)
    order = np.lexsort((time, meter))
    steps = np.diff(time[order])[np.diff(meter[order]) == 0]
    minutes, counts = np.unique(np.round(steps[steps > 0] / 60), return_counts=True)
    if not len(minutes):
        if all((np.nan_to_num(scan.wall) % DAY == 0).all() for scan in scans):
            return DAY // 60
        raise InputError(
            f"{source}: no meter has two stamps, so the interval is unknown. Set interval=MINUTES, "
            "or meter=NAME if the ids were taken from the wrong column."
        )
    # Gaps only lengthen steps, so the shortest common one wins over the commonest.
    common = minutes[(counts >= counts.sum() / 4) & np.isin(minutes, INTERVALS)]
    step = int(min([*common, minutes[counts.argmax()]]))
    if abs(step * 60 - DAY) <= 2 * HOUR:
        return DAY // 60
    if step not in INTERVALS:
        raise InputError(
            f"{source}: readings are mostly {step:,} minutes apart. An interval must be 5 minutes "
            "to a day, and divide a day evenly. If readings are missing between them, set "
            "interval=MINUTES."
        )
    return step


def _offsets(instant: np.ndarray, zone: str) -> np.ndarray:
    return offset_at(np.nan_to_num(instant).ravel(), zone).reshape(instant.shape).astype(np.float64)


def _add_offsets(scan: Scan, zone: str, seconds: int) -> None:
    """Give stamps their zone's offsets. A second row in a repeated hour is its second pass."""
    wall = np.nan_to_num(scan.wall).ravel()
    first, second = offsets_of(wall, zone)
    scan.offset = first.reshape(scan.wall.shape).astype(np.float64)
    repeated = first != second
    if scan.ends:  # some exports end the hour's last interval by the clock that it began on
        earlier, later = offsets_of(wall - seconds, zone)
        closing = (earlier != later) & ~repeated
        repeated, first = repeated | closing, np.where(closing, earlier, first)
    if scan.wall.shape[1] > 1 or seconds > HOUR or not repeated.any():
        return
    found = []
    for number, block in enumerate(scan.blocks):
        stamp = block.codes["stamp"][:, 0]
        rows = np.flatnonzero(repeated[stamp])
        meter = np.broadcast_to(block.codes["meter"][:, 0], stamp.shape)[rows]
        value = np.nansum(block.values[rows], axis=1)
        columns = {"block": number, "row": rows, "meter": meter, "stamp": stamp[rows]}
        found.append(pd.DataFrame({**columns, "value": value}))
    table = pd.concat(found, ignore_index=True)
    # By value and not by row order: a register's later reading is the higher.
    groups = table.groupby(["meter", "stamp"])["value"]
    low, high = groups.transform("min"), groups.transform("max")
    again = table[(table["value"] > low) | ((low == high) & (groups.cumcount() == 1))]
    twice = np.unique(again["stamp"])
    for number, part in again.groupby("block"):
        codes = len(wall) + np.searchsorted(twice, part["stamp"])
        scan.blocks[number].codes["stamp"][part["row"], 0] = codes
    scan.offset[twice, 0] = first[twice]
    scan.wall = np.vstack([scan.wall, scan.wall[twice]])
    scan.offset = np.vstack([scan.offset, second[twice, None]])


def _refuse_two_zones(scans: Sequence[Scan], source: str) -> None:
    """One instant written with two offsets would count twice."""
    written = [scan for scan in scans if not scan.layout.coded and not np.isnan(scan.offset).all()]
    if written:
        wall = np.concatenate([scan.wall.ravel() for scan in written])
        offset = np.concatenate([scan.offset.ravel() for scan in written])
        if (pd.Series(offset).groupby(wall - offset).nunique() > 1).any():
            raise InputError(
                f"{source}: the same moment is written with two UTC offsets. "
                "Set timezone= to the homes' zone, such as timezone=Europe/London."
            )


def _starts(
    scan: Scan, seconds: int, zone: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The wall-clock start of each stamp's interval, and the offset then."""
    wall, offset = scan.wall, np.nan_to_num(scan.offset)
    phases, counts = np.unique(wall[~np.isnan(wall)] % seconds, return_counts=True)
    if not len(phases) or scan.layout.coded:
        return wall, offset
    phase = phases[counts.argmax()]
    if seconds == DAY and counts.max() < 0.75 * counts.sum():  # read at any hour of the day
        return (wall - scan.ends) // DAY * DAY, offset
    if phase >= seconds - 60:  # 00:29 and 23:59:59 name an interval's last moment
        return wall - phase, offset
    if phase and counts.max() >= 0.75 * counts.sum():
        wall = wall - phase
        notes.append(f"stamps moved back {phase / 60:g} min to line up with midnight")
    if not scan.ends:
        return wall, offset
    notes.append("stamps mark the interval's end")
    if seconds > HOUR or not offset.any():
        return wall - seconds, offset
    # An interval that ends just after a clock change began under the old offset.
    began = wall - offset - seconds
    known = pd.Series(offset.ravel(), (wall - offset).ravel()).groupby(level=0).first()
    then = known.reindex(began.ravel()).to_numpy().reshape(wall.shape)
    then = np.where(np.isnan(then), _offsets(began, zone) if zone else offset, then)
    return began + then, then
