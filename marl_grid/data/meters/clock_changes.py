"""Give a zone's offsets to stamps that have none, through the hours it skips and repeats."""

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.files import MeterFile
from marl_grid.data.table.stamps import DAY, HOUR
from marl_grid.data.zones import is_skipped, offset_at, offsets_of


def clocks_zone(files: list[MeterFile], zone: str, seconds: int) -> str:
    """The zone that the stamps are written in. Meters' clocks often ignore summer time."""
    for file in files:
        wall, skipped = file.times.wall, skipped_stamps(file, zone, seconds)
        if not (inside := file.times.values_at(skipped).abs()).any():
            continue
        # Placeholders are zero, or nearly all of them are.
        around = file.times.values_at(np.isin(wall // DAY, wall[skipped] // DAY) & ~skipped).abs()
        if (inside > 0).mean() > (around > 0).mean() / 2:
            first = wall.flat[inside.index[0]]
            if not (hours := offset_at(np.array([first - DAY]), zone)[0] / HOUR):
                return "UTC"
            winter = f"Etc/GMT{-hours:+g}" if hours % 1 == 0 else "a zone without summer time"
            raise InputError(
                f"{file.sheet.source} has readings in the hour that {zone} skips on "
                f"{np.datetime64(int(first // DAY), 'D')}, so its clock is another. Set "
                f"file_timezone=UTC, or file_timezone={winter} if it keeps winter time all year."
            )
    return zone


def skipped_stamps(file: MeterFile, zone: str, seconds: int) -> np.ndarray:
    """Those of intervals that never happened, which some files fill in to keep days alike."""
    times = file.times
    if seconds > HOUR:
        return np.zeros(times.wall.shape, bool)
    skipped = is_skipped(times.wall, zone)
    if not times.ends:
        return skipped
    # The last interval before the change ends by the old clock or the new, and may have both.
    began_in = is_skipped(times.wall - seconds, zone)
    old, new, skipped = skipped & ~began_in, began_in & ~skipped, skipped & began_in
    sums = times.values_at(old | new).abs().groupby(level=0).sum()
    for _, pair in sums.groupby(times.wall.flat[sums.index.to_numpy(int)] // DAY):
        by_time = pair.groupby(times.wall.flat[pair.index]).sum()
        if len(by_time) > 1:
            skipped |= times.wall == by_time[::-1].idxmin()
    return skipped


def add_offsets(file: MeterFile, zone: str, seconds: int) -> None:
    """Give stamps their zone's offsets. A second row in a repeated hour is its second pass."""
    times = file.times
    wall = times.wall.ravel()
    first, second = offsets_of(wall, zone)
    times.offset = first.reshape(times.wall.shape).copy()
    repeated = first != second
    if times.ends:  # some exports end the hour's last interval by the clock that it began on
        earlier, later = offsets_of(wall - seconds, zone)
        closing = (earlier != later) & ~repeated
        repeated, first = repeated | closing, np.where(closing, earlier, first)
    if times.wall.shape[1] > 1 or seconds > HOUR or not repeated.any():
        return
    found = []
    for number, block in enumerate(file.blocks):
        meter, stamp = np.broadcast_arrays(*(block.codes[r][:, 0] for r in ("meter", "stamp")))
        rows = np.flatnonzero(repeated[stamp])
        columns = {"block": number, "row": rows, "meter": meter[rows], "stamp": stamp[rows]}
        channel = np.broadcast_to(block.codes["channel"][:, 0], stamp.shape)
        columns["channel"] = channel[rows]
        found.append(pd.DataFrame({**columns, "value": np.nansum(block.values[rows], axis=1)}))
    table = pd.concat(found, ignore_index=True)
    # By value and not by row order: a register's later reading is the higher.
    groups = table.groupby(["meter", "channel", "stamp"])["value"]
    low, high = groups.transform("min"), groups.transform("max")
    again = table[(table["value"] > low) | ((low == high) & (groups.cumcount() == 1))]
    twice = np.unique(again["stamp"])
    for number, part in again.groupby("block"):
        codes = len(wall) + np.searchsorted(twice, part["stamp"])
        file.blocks[number].codes["stamp"][part["row"], 0] = codes
    times.offset[twice, 0] = first[twice]
    times.wall = np.vstack([times.wall, times.wall[twice]])
    times.offset = np.vstack([times.offset, second[twice, None]])
