"""Find the interval of the readings, and give each stamp its place in a local day."""

from dataclasses import dataclass
from math import gcd

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.clock_changes import add_offsets, clocks_zone, skipped_stamps
from marl_grid.data.meters.files import DataSet, MeterFile
from marl_grid.data.options import INTERVALS
from marl_grid.data.table.stamps import DAY, HOUR
from marl_grid.data.zones import offset_at

UNDATED, OFF_GRID, SKIPPED = -1, -2, -3  # pages of the stamps that have no place
SAMPLE = 300_000  # stamps that the interval is judged from
FINER_RUN = 12  # equal short steps between stamps, which show that some meter takes them


@dataclass(frozen=True)
class Timeline:
    """A page is a day, or apart from it the second pass through the hour that its clocks repeat."""

    seconds: int  # of an interval
    usual_seconds: int  # of most readings, which may be longer
    day: np.ndarray  # by page, days from 1970, ascending
    ticks: np.ndarray  # (pages, slots): intervals from 1970, counted without clock changes
    notes: list[str]

    @property
    def second_pass(self) -> np.ndarray:
        return np.diff(self.day, prepend=self.day[:1] - 1) == 0


def build_timeline(data: DataSet) -> Timeline:
    """Also sets the `page` and `slot` of each file's times."""
    files, options = data.files, data.options
    zoned = [not np.isnan(file.times.offset).all() or bool(options.file_timezone) for file in files]
    if any(zoned) and not all(zoned) and not options.timezone:
        raise InputError(
            f"{files[zoned.index(True)].sheet.source} has UTC offsets, but "
            f"{files[zoned.index(False)].sheet.source} has none. Set timezone= to the homes' zone."
        )
    usual = 60 * (options.interval or _find_interval(data))
    seconds = _finest_step(data, usual)
    notes: list[str] = []
    bare = [file for file in files if np.isnan(file.times.offset).all()]
    if zone := options.file_timezone or options.timezone:
        in_gmt = not options.file_timezone and any(file.layout.in_gmt for file in bare)
        written = "UTC" if in_gmt else clocks_zone(bare, zone, seconds)
        for file in bare:
            skipped = skipped_stamps(file, written, seconds)
            add_offsets(file, written, seconds)
            file.times.offset[: len(skipped)][skipped] = np.nan
        if written != zone:
            notes.append("stamps are in GMT all year")
            zoned = [True] * len(files)
    skips = [np.isnan(f.times.offset) & bool(zone) & ~np.isnan(f.times.wall) for f in files]
    for file, absolute in zip(files, zoned, strict=True):
        if absolute and options.timezone:
            instant = file.times.wall - file.times.offset
            file.times.offset = offset_at(instant, options.timezone)
            file.times.wall = instant + file.times.offset
        elif absolute and not np.nansum(np.abs(file.times.offset)) and not file.layout.coded:
            notes.append("days in UTC")
    if not options.timezone:
        _refuse_two_zones(data)
    placed = [_starts(file, seconds, options.timezone, notes) for file in files]
    wall, offset = (np.concatenate([pair[side].ravel() for pair in placed]) for side in (0, 1))
    skipped = np.concatenate([skip.ravel() for skip in skips])
    good = (wall % seconds == 0) & ~skipped
    start = wall[good].astype(np.int64)
    instant = start - (offset[good].astype(np.int64) if seconds <= HOUR else 0)
    again = pd.Series(instant).groupby(start).transform("min").to_numpy() < instant
    keys, pages = np.unique(start // DAY * 2 + again, return_inverse=True)
    page = np.select([skipped, np.isnan(wall)], [SKIPPED, UNDATED], OFF_GRID).astype(np.int32)
    slot = np.zeros(len(wall), np.int16)
    page[good], slot[good] = pages, start % DAY // seconds
    ticks = np.zeros((len(keys), DAY // seconds), np.int32)
    ticks[pages, slot[good]] = instant // seconds
    cuts = np.cumsum([file.times.wall.size for file in files])[:-1]
    for file, days, slots in zip(files, np.split(page, cuts), np.split(slot, cuts), strict=True):
        file.times.page, file.times.slot = (
            days.reshape(file.times.wall.shape),
            slots.reshape(file.times.wall.shape),
        )
    return Timeline(seconds, usual, keys // 2, ticks, notes)


def runs_of_equal_steps(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each begins, and its length."""
    first = np.flatnonzero(np.diff(steps, prepend=steps[:1] - 1))
    return first, np.diff(first, append=len(steps))


def _finest_step(data: DataSet, seconds: int) -> int:
    """Seconds that also fit any meters or days with shorter readings than the usual."""
    for file in data.files:
        wall = file.times.wall
        steps = np.diff(np.unique(wall[~np.isnan(wall)]))
        first, run = runs_of_equal_steps(steps)
        for step in np.unique(steps[first[run >= FINER_RUN]]).astype(int).tolist():
            if step < seconds and gcd(step, seconds) / 60 in INTERVALS and _crowds(file, seconds):
                seconds = gcd(step, seconds)
    return seconds


def _crowds(file: MeterFile, seconds: int) -> bool:
    """Whether meters have several stamps in an interval, and aren't just read one after another."""
    if file.times.wall.shape[1] > 1:
        return True
    for block in file.blocks:
        meter, stamp = np.broadcast_arrays(*(block.codes[r][:, 0] for r in ("meter", "stamp")))
        seen = pd.DataFrame({"meter": meter, "time": file.times.wall[stamp, 0]}).drop_duplicates()
        if seen.assign(time=seen["time"] // seconds).duplicated().sum() >= FINER_RUN / 2:
            return True
    return False


def _find_interval(data: DataSet) -> int:
    """The usual step in minutes from one of a meter's stamps to its next."""
    files, source = data.files, data.source
    if all(file.layout.coded for file in files):
        return 30
    sampled = np.arange(len(data.ids)) % (data.size // SAMPLE + 1) == 0
    meters, times = [], []
    for file in files:
        instants = file.times.wall - np.nan_to_num(file.times.offset)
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
        if all((np.nan_to_num(file.times.wall) % DAY == 0).all() for file in files):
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


def _refuse_two_zones(data: DataSet) -> None:
    """One instant written with two offsets would count twice."""
    if written := [
        f for f in data.files if not f.layout.coded and not np.isnan(f.times.offset).all()
    ]:
        wall = np.concatenate([file.times.wall.ravel() for file in written])
        offset = np.concatenate([file.times.offset.ravel() for file in written])
        if (pd.Series(offset).groupby(wall - offset).nunique() > 1).any():
            raise InputError(
                f"{data.source}: the same moment is written with two UTC offsets. "
                "Set timezone= to the homes' zone, such as timezone=Europe/London."
            )


def _starts(
    file: MeterFile, seconds: int, zone: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The wall-clock start of each stamp's interval, and the offset then."""
    wall, offset = file.times.wall, np.nan_to_num(file.times.offset)
    phases, counts = np.unique(wall[~np.isnan(wall)] % seconds, return_counts=True)
    if not len(phases) or file.layout.coded:
        return wall, offset
    phase = phases[counts.argmax()]
    if seconds == DAY and counts.max() < 0.75 * counts.sum():  # read at any hour of the day
        return (wall - file.times.ends) // DAY * DAY, offset
    if phase >= seconds - 60:  # 00:29 and 23:59:59 name an interval's last moment
        return wall - phase, offset
    if phase and counts.max() >= 0.75 * counts.sum():
        wall = wall - phase
        notes.append(f"stamps moved back {phase / 60:g} min to line up with midnight")
    if not file.times.ends:
        return wall, offset
    notes.append("stamps mark the interval's end")
    if seconds > HOUR or not offset.any():
        return wall - seconds, offset
    # An interval that ends just after a clock change began under the old offset.
    began = wall - offset - seconds
    if zone:
        then = offset_at(began, zone)
    else:
        known = pd.Series(offset.ravel(), (wall - offset).ravel()).groupby(level=0).first()
        then = known.reindex(began.ravel()).to_numpy().reshape(wall.shape)
        then = np.where(np.isnan(then), offset, then)
    return began + then, then
