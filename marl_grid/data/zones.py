"""UTC offsets and clock changes. Times are seconds from 1970, on the wall clock or in UTC."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.data.table.cells import Cells
from marl_grid.data.table.stamps import DAY

_IRISH_DAY_ZERO = np.datetime64("2008-12-31", "s").astype(np.int64)
_HALF_HOUR = 1800


def offset_at(instant: np.ndarray, zone: str) -> np.ndarray:
    # Placeholders such as 9999-12-31 are beyond what the zone rules can convert.
    instant = np.clip(np.nan_to_num(instant), -2e9, 9e9).astype("datetime64[s]")
    local = pd.DatetimeIndex(instant.ravel(), tz="UTC").tz_convert(zone).tz_localize(None)
    return (local.to_numpy().reshape(instant.shape) - instant).astype(np.float64)


def offsets_of(wall: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of a time's first and second pass. They differ where clocks repeat the time."""
    before, after = offset_at(wall - DAY, zone), offset_at(wall + DAY, zone)
    is_before, is_after = (offset_at(wall - guess, zone) == guess for guess in (before, after))
    first = np.where(is_after & ~is_before, after, before)
    return first, np.where(is_after, after, first)


def is_skipped(wall: np.ndarray, zone: str) -> np.ndarray:
    """Whether the clocks jump over each time."""
    offset = offsets_of(wall, zone)[0]
    return offset_at(wall - offset, zone) != offset


def irish_slots(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Wall-clock times and offsets for the Irish trial's codes: a day, then a half-hour from 1."""
    coded = cells.match(r"^\d{3,5}$")
    cells.refuse(cells.present & ~coded, "is not a day and slot, such as 19503.")
    day, slot = np.divmod(pc.if_else(coded, cells.texts, "0").cast(pa.int64()).to_numpy(), 100)
    midnight = _IRISH_DAY_ZERO + day * DAY
    dawn, dusk = (offsets_of(wall, "Europe/Dublin")[0] for wall in (midnight, midnight + DAY))
    elapsed = (slot - 1) * _HALF_HOUR
    offset = offset_at(midnight - dawn + elapsed, "Europe/Dublin")
    # A short day's 46 slots are numbered straight through, or up to 48 with two left out.
    by_clock = (dusk > dawn) & np.isin(day, day[np.isin(slot, (47, 48))])
    wall = midnight + elapsed + np.where(by_clock, 0, offset - dawn)
    # Where those are 2 and 3, slot 4 is the half-hour before the change, which ends at 02:00.
    wall -= 2 * _HALF_HOUR * (by_clock & (slot == 4) & ~np.isin(day, day[slot == 2]))
    offset = np.where(by_clock, offsets_of(wall, "Europe/Dublin")[0], offset)
    stray = (slot < 1) | (wall >= midnight + DAY) | is_skipped(wall, "Europe/Dublin")
    # A second off the grid keeps a stray slot from landing on the next day.
    return np.where(coded, wall + stray, np.nan), offset
