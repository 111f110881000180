"""Find the interval of the readings, and give each stamp its place in a local day."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.files import DataSet, MeterFile
from marl_grid.data.meters.zones import offset_at, offsets_of
from marl_grid.data.options import INTERVALS
from marl_grid.data.table.stamps import DAY

UNDATED, OFF_GRID = -1, -2  # pages of the stamps that have no place
SAMPLE = 300_000  # stamps that the interval is judged from
HOUR = 3600


@dataclass(frozen=True)
class Timeline:
    """A page is a day, or apart from it the second pass through the hour that its clocks repeat."""

    seconds: int  # of an interval
    day: np.ndarray  # by page, days from 1970, ascending
    ticks: np.ndarray  # (pages, slots): intervals from 1970, counted without clock changes
    notes: list[str]

    @property
    def second_pass(self) -> np.ndarray:
        return np.diff(self.day, prepend=self.day[:1] - 1) == 0


def build_timeline(data: DataSet) -> Timeline:
    """Also sets each file's `page` and `slot`."""
    files, options = data.files, data.options
    zoned = [not np.isnan(file.offset).all() or bool(options.file_timezone) for file in files]
    if any(zoned) and not all(zoned) and not options.timezone:
        raise InputError(
            f"{files[zoned.index(True)].sheet.source} has UTC offsets, but "
            f"{files[zoned.index(False)].sheet.source} has none. Set timezone= to the homes' zone."
        )
    seconds = 60 * (options.interval or _find_interval(data))
    notes: list[str] = []
    for file, absolute in zip(files, zoned, strict=True):
        if np.isnan(file.offset).all() and (zone := options.file_timezone or options.timezone):
            _add_offsets(file, zone, seconds)
        if absolute and options.timezone:
            instant = file.wall - file.offset
            file.offset = offset_at(instant, options.timezone)
            file.wall = instant + file.offset
        elif absolute and not np.nansum(np.abs(file.offset)) and not file.layout.coded:
            notes.append("days in UTC")
    if not options.timezone:
        _refuse_two_zones(data)
    placed = [_starts(file, seconds, options.timezone, notes) for file in files]
    wall, offset = (np.concatenate([pair[side].ravel() for pair in placed]) for side in (0, 1))
    good = wall % seconds == 0
    start = wall[good].astype(np.int64)
    instant = start - (offset[good].astype(np.int64) if seconds <= HOUR else 0)
    again = pd.Series(instant).groupby(start).transform("min").to_numpy() < instant
    keys, pages = np.unique(start // DAY * 2 + again, return_inverse=True)
    page = np.where(np.isnan(wall), UNDATED, OFF_GRID).astype(np.int32)
    slot = np.zeros(len(wall), np.int16)
    page[good], slot[good] = pages, start % DAY // seconds
    ticks = np.zeros((len(keys), DAY // seconds), np.int32)
    ticks[pages, slot[good]] = instant // seconds
    cuts = np.cumsum([file.wall.size for file in files])[:-1]
    for file, days, slots in zip(files, np.split(page, cuts), np.split(slot, cuts), strict=True):
        file.page, file.slot = days.reshape(file.wall.shape), slots.reshape(file.wall.shape)
    return Timeline(seconds, keys // 2, ticks, notes)


def _find_interval(data: DataSet) -> int:
    """The usual step in minutes from one of a meter's stamps to its next."""
    files, source = data.files, data.source
    if all(file.layout.coded for file in files):
        return 30
    sampled = np.arange(len(data.ids)) % (data.size // SAMPLE + 1) == 0
    meters, times = [], []
    for file in files:
        instants = file.wall - np.nan_to_num(file.offset)
        for block in file.blocks:
            meter, stamp = np.broadcast_arrays(*(block.codes[r][:, 0] for r in ("meter", "stamp")))
            # Where each column is a meter, the first stands for all.
            rows = sampled.take(meter) | (file.layout.across == "meters")
            rows[:50] = True
            times.append(instants[stamp[rows]].ravel())
            meters.append(np.repeat(meter[rows], instants.shape[1]))
    meter, time = np.concatenate(meters), np.concatenate(times)
    order = np.lexsort((time, meter))
    steps = np.diff(time[order])[np.diff(meter[order]) == 0]
    minutes, counts = np.unique(np.round(steps[steps > 0] / 60), return_counts=True)
    if not len(minutes):
        if all((np.nan_to_num(file.wall) % DAY == 0).all() for file in files):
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


def _add_offsets(file: MeterFile, zone: str, seconds: int) -> None:
    """Give stamps their zone's offsets. A second row in a repeated hour is its second pass."""
    wall = file.wall.ravel()
    first, second = offsets_of(wall, zone)
    file.offset = first.reshape(file.wall.shape).copy()
    repeated = first != second
    if file.ends:  # some exports end the hour's last interval by the clock that it began on
        earlier, later = offsets_of(wall - seconds, zone)
        closing = (earlier != later) & ~repeated
        repeated, first = repeated | closing, np.where(closing, earlier, first)
    if file.wall.shape[1] > 1 or seconds > HOUR or not repeated.any():
        return
    found = []
    for number, block in enumerate(file.blocks):
        meter, stamp = np.broadcast_arrays(*(block.codes[r][:, 0] for r in ("meter", "stamp")))
        rows = np.flatnonzero(repeated[stamp])
        columns = {"block": number, "row": rows, "meter": meter[rows], "stamp": stamp[rows]}
        found.append(pd.DataFrame({**columns, "value": np.nansum(block.values[rows], axis=1)}))
    table = pd.concat(found, ignore_index=True)
    # By value and not by row order: a register's later reading is the higher.
    groups = table.groupby(["meter", "stamp"])["value"]
    low, high = groups.transform("min"), groups.transform("max")
    again = table[(table["value"] > low) | ((low == high) & (groups.cumcount() == 1))]
    twice = np.unique(again["stamp"])
    for number, part in again.groupby("block"):
        codes = len(wall) + np.searchsorted(twice, part["stamp"])
        file.blocks[number].codes["stamp"][part["row"], 0] = codes
    file.offset[twice, 0] = first[twice]
    file.wall = np.vstack([file.wall, file.wall[twice]])
    file.offset = np.vstack([file.offset, second[twice, None]])


def _refuse_two_zones(data: DataSet) -> None:
    """One instant written with two offsets would count twice."""
    if written := [f for f in data.files if not f.layout.coded and not np.isnan(f.offset).all()]:
        wall = np.concatenate([file.wall.ravel() for file in written])
        offset = np.concatenate([file.offset.ravel() for file in written])
        if (pd.Series(offset).groupby(wall - offset).nunique() > 1).any():
            raise InputError(
                f"{data.source}: the same moment is written with two UTC offsets. "
                "Set timezone= to the homes' zone, such as timezone=Europe/London."
            )


def _starts(
    file: MeterFile, seconds: int, zone: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The wall-clock start of each stamp's interval, and the offset then."""
    wall, offset = file.wall, np.nan_to_num(file.offset)
    phases, counts = np.unique(wall[~np.isnan(wall)] % seconds, return_counts=True)
    if not len(phases) or file.layout.coded:
        return wall, offset
    phase = phases[counts.argmax()]
    if seconds == DAY and counts.max() < 0.75 * counts.sum():  # read at any hour of the day
        return (wall - file.ends) // DAY * DAY, offset
    if phase >= seconds - 60:  # 00:29 and 23:59:59 name an interval's last moment
        return wall - phase, offset
    if phase and counts.max() >= 0.75 * counts.sum():
        wall = wall - phase
        notes.append(f"stamps moved back {phase / 60:g} min to line up with midnight")
    if not file.ends:
        return wall, offset
    notes.append("stamps mark the interval's end")
    if seconds > HOUR or not offset.any():
        return wall - seconds, offset
    # An interval that ends just after a clock change began under the old offset.
    began = wall - offset - seconds
    known = pd.Series(offset.ravel(), (wall - offset).ravel()).groupby(level=0).first()
    then = known.reindex(began.ravel()).to_numpy().reshape(wall.shape)
    then = np.where(np.isnan(then), offset_at(began, zone) if zone else offset, then)
    return began + then, then
