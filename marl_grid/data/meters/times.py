"""The times that a meter file's values are written under."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.meanings import words
from marl_grid.data.meters.layouts import Layout
from marl_grid.data.meters.names import HOUR_NAMES
from marl_grid.data.options import ReadOptions
from marl_grid.data.table.cells import Cells, Spelling, Vocabulary, distinct
from marl_grid.data.table.columns import Block
from marl_grid.data.table.stamps import DAY, HOUR, parse_clocks, parse_stamps
from marl_grid.data.zones import irish_slots, offset_at, offsets_of


class Times:
    """Arrays of (stamp codes, 1), or (stamp codes, columns) if the time varies along a row.

    `wall` has seconds, NaN where there is no stamp, and `offset` seconds east of UTC, NaN if the
    file gives none.
    """

    page: np.ndarray  # each stamp's place in the `Timeline`
    slot: np.ndarray

    def __init__(
        self, layout: Layout, cells: dict[str, Cells], blocks: list[Block], options: ReadOptions
    ) -> None:
        self._layout, self._blocks, self._options = layout, blocks, options
        self.ends = bool(layout.ends)  # stamps mark the end of their interval
        self.wall, self.offset = self._stamps(cells, Spelling(options.dates, options.decimal))
        for block in blocks:
            block.codes.setdefault("stamp", np.zeros((len(block.lines), 1), np.int32))
        if "clock" in cells:
            self._add_clocks(cells["clock"])
        elif layout.clocks is not None:
            midnight = self.wall // DAY * DAY  # whose offset may not last the day
            self._set(midnight, layout.clocks[None], layout.slot_seconds)
        if self.wall.shape[1] == 1 and not layout.coded and self._midnight_is_last():
            self.wall = np.where(self.wall % DAY == 0, self.wall + DAY, self.wall)
            self.ends = True

    def closes_with_midnight(self) -> bool:
        """Whether the stamps run from an interval after one midnight up to another midnight."""
        wall = np.unique(self.wall[~np.isnan(self.wall)])
        return len(wall) > 11 and wall[-1] % DAY == 0 and wall[0] % DAY == wall[1] - wall[0]

    def values_at(self, wanted: np.ndarray) -> pd.Series:
        """The values under the wanted stamps, by each stamp's flat index."""
        index = np.where(wanted, np.arange(wanted.size).reshape(wanted.shape), -1)
        found, touched = [pd.Series([], [], float)], wanted.any(axis=1)
        for block in self._blocks if wanted.any() else []:
            stamp = block.codes["stamp"][:, 0]
            if len(rows := np.flatnonzero(touched.take(stamp))):
                values, own = np.broadcast_arrays(block.values[rows], index[stamp[rows]])
                found.append(pd.Series(values[own >= 0], own[own >= 0]).dropna())
        return pd.concat(found[1:] or found)

    def _stamps(self, cells: dict[str, Cells], spelling: Spelling) -> tuple[np.ndarray, np.ndarray]:
        layout = self._layout
        if layout.across == "stamps":
            names, line = layout.value_names, layout.header.line or 0
            heads = Cells.of(layout.header.sheet, pa.array(names), lambda n: (line, names[n]))
            wall, offset = parse_stamps(heads, spelling)
            return wall[None], offset[None]
        if layout.coded:
            wall, offset = irish_slots(cells["stamp"])
        else:
            wall, offset = parse_stamps(cells["stamp"], spelling, usual=layout.usual_dates)
        return wall[:, None], offset[:, None]

    def _add_clocks(self, cells: Cells) -> None:
        """Make a stamp of each pair of a date and a time of day that occurs."""
        (clocks, seconds), pairs = self._clocks(cells), Vocabulary()
        if not self._options.stamps and not self._options.cumulative:
            self.ends |= DAY in clocks and 0 not in clocks
        for block in self._blocks:
            pair = block.codes["stamp"].astype(np.int64) * len(clocks) + block.codes.pop("clock")
            block.codes["stamp"] = pairs.add(*distinct(pa.array(pair[:, 0])))[:, None]
        day, clock = np.divmod(pairs.texts().cast(pa.int64()).to_numpy(), len(clocks))
        self._set(self.wall[day] // DAY * DAY, clocks[clock, None], seconds)

    def _clocks(self, cells: Cells) -> tuple[np.ndarray, int | None]:
        """Seconds from midnight, and an interval's length if the column numbers the intervals."""
        counted = r"^(\d{1,4}|\d\d?:00)?$" if cells.match("^25:00$").any() else r"^\d{0,4}$"
        if not cells.match(counted).all() or not cells.present.any():
            return parse_clocks(cells), None
        digits = pc.if_else(cells.present, pc.replace_substring(cells.texts, ":00", ""), "nan")
        numbers = digits.cast(pa.float64()).to_numpy()
        if (last := np.nanmax(numbers)) > 300:
            cells.refuse((numbers > 2400) | (numbers % 100 > 59), "is not a time such as 1830.")
            return numbers // 100 * HOUR + numbers % 100 * 60, None
        name = "".join(words(cells.place(0)[1]))
        # A few strays beyond the day's end must not halve the interval.
        count = next((n for n in (288, 144, 96, 48, 24) if {n - 2, n - 3} <= {*numbers}), None)
        count = count or (24 if name in HOUR_NAMES and last <= 25 else None)
        if not count and not self._options.interval:
            problem = "numbers a day's intervals, but no day is whole. Set interval=MINUTES."
            raise cells.error(int(np.nanargmax(numbers)), problem)
        seconds = DAY // count if count else 60 * (self._options.interval or 0)
        if name not in HOUR_NAMES and 0 not in numbers and not self._options.stamps:
            self.ends = True
        return numbers * seconds, seconds

    def _set(self, midnight: np.ndarray, clocks: np.ndarray, seconds: int | None) -> None:
        """With `seconds`, the clocks are numbered intervals, which count on when clocks change."""
        self.wall = midnight + clocks
        self.offset = np.full_like(self.wall, np.nan)
        if not seconds:
            return
        midnight = np.broadcast_to(midnight, self.wall.shape)
        elapsed = self.wall - midnight + seconds * (0 in clocks and not self._options.cumulative)
        length = np.full_like(self.wall, DAY)
        if zone := self._options.file_timezone or self._options.timezone:
            dawn, dusk = (offsets_of(wall, zone)[0] for wall in (midnight, midnight + DAY))
            true_length = DAY + dawn - dusk
            late = self.values_at((elapsed > np.minimum(DAY, true_length)) & (dawn != dusk))
            # A long day is numbered through if it has a 25th hour, and a short one if no 24th.
            overrun = np.isin(midnight, midnight.flat[late.index[late != 0]])
            long = np.isin(midnight, midnight.flat[late.index]) & (dawn > dusk)
            if (through := long | ((dawn < dusk) & ~overrun)).any():
                instant = self.wall - dawn
                offset = offset_at(instant, zone)
                self.offset = np.where(through, offset, offsets_of(self.wall, zone)[0])
                self.wall = np.where(through, instant + offset, self.wall)
                length = np.where(through, true_length, DAY)
        beyond = elapsed > length
        if not zone and (late := self.values_at(beyond & (elapsed <= DAY + HOUR))).any():
            day = np.datetime64(int(midnight.flat[late.index[late != 0][0]]), "s").astype("M8[D]")
            raise InputError(
                f"{self._layout.header.sheet.source}: {day} has readings for 25 hours, as when the "
                "clocks go back. Set timezone= to the homes' zone, such as timezone=Europe/Madrid."
            )
        self.wall = self.wall + beyond  # a second off the grid, and so not in the next day

    def _midnight_is_last(self) -> bool:
        """Whether 00:00 is written for 24:00, as the order of the first meter's rows shows."""
        if not self._blocks:
            return False
        codes = self._blocks[0].codes
        stamp, meter = np.broadcast_arrays(codes["stamp"][:, 0], codes["meter"][:, 0])
        wall = self.wall[stamp[meter == meter[0]], 0]
        wall = wall[~np.isnan(wall)]
        wall = wall[np.diff(wall, prepend=np.nan) != 0]
        if len(wall) < 12 or not (wall % DAY == 0).any():
            return False
        steps = np.abs([np.diff(own) for own in (wall, wall + DAY * (wall % DAY == 0))])
        as_written, moved = (steps == np.median(steps[0])).mean(axis=1)
        return moved > max(as_written, 0.8)
