"""Lay the files' values out by meter, day and slot, with one value in each cell."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.files import DataSet, MeterFile
from marl_grid.data.meters.timeline import OFF_GRID, UNDATED, Timeline
from marl_grid.data.table.columns import MAX_VALUES, Block
from marl_grid.data.table.stamps import DAY

CHUNK = 1 << 17  # cells worked on at a time, which stay in the processor's cache


class MeterDays:
    """A row for each meter and page, in that order. Empties the files to free their memory."""

    def __init__(self, data: DataSet, timeline: Timeline) -> None:
        self.data, self.timeline, self.slots = data, timeline, DAY // timeline.seconds
        self._channels = 2 if any(file.layout.channel is not None for file in data.files) else 1
        self._pages = len(timeline.day)
        given = self._count_values()
        self._keys, self._row_of = self._find_rows()
        if len(self._keys) * self.slots > MAX_VALUES:
            raise InputError(
                f"{data.source}: {len(self._keys):,} meter-days of {self.slots} intervals are over "
                f"the limit of {MAX_VALUES:,} values. Read fewer meters or days."
            )
        self.values = self._fill(given)  # float64 (rows, slots), NaN where missing
        for file in data.files:
            file.blocks.clear()
        if self._channels > 1:
            self._add_channels()
        meters = np.arange(len(data.ids) + 1)
        if isinstance(self._keys, range):
            self.first = meters * self._pages  # each meter's first row, and lastly the end
            pages = np.arange(self._pages, dtype=np.min_scalar_type(self._pages))
            self.page = np.tile(pages, len(data.ids))
        else:
            self.first = np.searchsorted(self._keys, meters * self._pages)
            self.page = self._keys % max(self._pages, 1)
        del self._keys, self._row_of

    def chunks(self) -> Iterator[tuple[slice, slice]]:
        """Some whole meters at a time, and their rows."""
        marks = np.arange(0, self.first[-1], CHUNK // self.slots)
        cuts = np.unique(np.searchsorted(self.first, marks, "right") - 1)
        for low, high in pairwise([*cuts, len(self.first) - 1]):
            yield slice(low, high), slice(self.first[low], self.first[high])

    def _count_values(self) -> int:
        """Those that have a place in time. The others are left out."""
        ids, left_out, placed, strays = self.data.ids, self.data.left_out, 0, []
        for file, block in self.data.blocks():
            left_out["blanks"] += (blanks := block.count(np.isnan(block.numbers)))
            placed += prod(block.shape) - blanks
            if file.page.min(initial=0) < 0 or ids[0] == "":
                given = ~np.isnan(block.values)
                page = file.page.take(block.codes["stamp"][:, 0], axis=0)
                empty_row = (page == UNDATED) | (ids == "").take(block.codes["meter"])
                placed -= int(np.count_nonzero(given & (page < 0)))
                left_out["blanks"] -= int(np.count_nonzero(~given & empty_row))
                left_out["undated"] += int(np.count_nonzero(given & (page == UNDATED)))
                if (stray := given & (page == OFF_GRID)).any():
                    strays.append(self._strays(file, block, stray))
        if strays:
            self._judge_strays(pd.concat(strays, ignore_index=True))
        return placed

    def _parts(self) -> Iterator[tuple[MeterFile, Block, *tuple[np.ndarray, ...]]]:
        """Some columns of a block at a time: their values, pages and slots, and row keys."""
        for file, block in self.data.blocks():
            stamp = block.codes["stamp"][:, 0] if len(file.page) > 1 else [0]
            meter = block.codes["meter"].T * np.intp(self._pages)
            width = CHUNK // max(len(block.lines), 1) + 1
            for start in range(0, block.shape[1], width):
                page, slot, first = (
                    part[start : start + width] if len(part) > 1 else part
                    for part in (file.page.T, file.slot.T, meter)
                )
                page, slot = page.take(stamp, axis=1), slot.take(stamp, axis=1)
                key = first + page
                if self._channels > 1:
                    key = key * 2 + block.codes.get("channel", np.zeros(1, int)).T
                yield file, block, block.columns(slice(start, start + width)), page, slot, key

    def _find_rows(self) -> tuple[np.ndarray | range, np.ndarray | None]:
        """The sorted keys of the rows, and perhaps the row of every key."""
        span = len(self.data.ids) * self._pages * self._channels
        if span * self.slots <= min(1.25 * self.data.size, MAX_VALUES) and self._channels == 1:
            return range(span), None  # a few empty rows cost less than finding them
        # A table of all meters and days is quicker than a search, but only if it is fairly full.
        used = np.zeros(span, bool) if span <= 2 * self.data.size else None
        found = []
        for _, _, values, page, _, key in self._parts():
            # A day of controlled load that is all blank is still missing, not absent.
            wanted = (page >= 0) & (~np.isnan(values) | (self._channels > 1))
            key = np.broadcast_to(key, wanted.shape)[wanted]
            if used is None:
                found.append(np.unique(key))
            else:
                used[key] = True
        if used is None:
            return np.unique(np.concatenate(found)), None
        return np.flatnonzero(used), np.cumsum(used, dtype=np.int32) - 1

    def _strays(self, file: MeterFile, block: Block, stray: np.ndarray) -> pd.DataFrame:
        day = file.wall[block.codes["stamp"][:, 0]] // DAY
        meter, day, _ = np.broadcast_arrays(block.codes["meter"], day, stray)
        line = np.asarray(block.lines)[np.nonzero(stray)[0]]
        columns = {"meter": meter[stray], "day": day[stray], "line": line}
        return pd.DataFrame({**columns, "file": self.data.files.index(file)})

    def _judge_strays(self, strays: pd.DataFrame) -> None:
        """A few stamps off the grid are left out. Many mean that the interval is wrong for some."""
        size, interval = self.data.size, self.data.options.interval
        self.data.left_out["off_grid"] += len(strays)
        a_day = strays.groupby(["meter", "day"])["line"].transform("size")
        crowded = a_day.max() >= max(3, self.slots / 2) or len(strays) > max(3, size / 10)
        line, number = strays.loc[a_day.idxmax(), ["line", "file"]].astype(int)
        file, minutes = self.data.files[number], self.timeline.seconds // 60
        where = file.sheet.at(line)
        problem = f"this stamp and {len(strays) - 1:,} more are off the {minutes}-minute grid"
        if interval and len(strays) > max(3, 0.4 * size):
            raise InputError(
                f"{where}: {problem}. interval= says how long the readings in the file are, "
                "and sums nothing. Correct it or leave it out."
            )
        if crowded and not interval and not file.layout.coded:
            raise InputError(
                f"{where}: {problem} of the others. Read each interval on its own, "
                f"or set interval={minutes} to leave these readings out."
            )

    def _cells(self) -> Iterator[tuple[MeterFile, Block, np.ndarray, np.ndarray]]:
        """Values as `_parts` gives them, and their flat indices. Those with no place are blank."""
        for file, block, values, page, slot, row in self._parts():
            if self._row_of is not None:
                row = self._row_of.take(row, mode="clip")
            elif not isinstance(self._keys, range):
                row = np.searchsorted(self._keys, row)
            cell = row * np.intp(self.slots) + slot if self.slots > 1 else row
            if page.min(initial=0) < 0 or not isinstance(self._keys, range):
                values = np.where(page < 0, np.nan, values)
                cell = np.where(np.isnan(values), 0, cell)
            yield file, block, values, cell

    def _fill(self, given: int) -> np.ndarray:
        cells = np.full(len(self._keys) * self.slots, np.nan)
        for _, _, values, cell in self._cells() if given else ():
            present = np.flatnonzero(~np.isnan(values))  # far quicker than a mask
            cells[cell.take(present)] = values.take(present)
        parts = np.split(cells, range(CHUNK, len(cells), CHUNK))
        if repeats := given - len(cells) + sum(int(np.count_nonzero(np.isnan(p))) for p in parts):
            disputed = np.zeros(len(cells), bool)
            for _, _, values, cell in self._cells():
                # Close is equal: the same reading may come as text and as a 32-bit float.
                disputed[cell[np.abs(cells[cell] - values) > 2e-7 * np.abs(values)]] = True
            conflicts = self._settle(cells, disputed) if disputed.any() else 0
            self.data.left_out["duplicates"] += repeats - conflicts
        return cells.reshape(-1, self.slots)

    def _claims(self, disputed: np.ndarray) -> pd.DataFrame:
        """The values for these cells, in the order of files and lines."""
        found = []
        for file, block, values, cell in self._cells():
            if (wanted := disputed[cell] & ~np.isnan(values)).any():
                line = np.asarray(block.lines)[np.nonzero(wanted)[1]]
                where = {"file": self.data.files.index(file), "line": line}
                found.append(pd.DataFrame({**where, "cell": cell[wanted], "value": values[wanted]}))
        return pd.concat(found).sort_values(["file", "line"], kind="stable")

    def _add_channels(self) -> None:
        """General use plus any controlled load that day. A blank in either is missing."""
        keys, values, left_out = np.asarray(self._keys), self.values, self.data.left_out
        left_out["negative"] += int((values < 0).sum())
        values[values < 0] = np.nan
        general = keys % 2 == 0
        second = np.flatnonzero(~general[1:] & (np.diff(keys) == 1)) + 1
        values[second - 1] += values[second]
        left_out["blanks"] += (int((~general).sum()) - len(second)) * self.slots
        self._keys, self.values = keys[general] // 2, values[general]

    def _settle(self, cells: np.ndarray, disputed: np.ndarray) -> int:
        """Apply the rule for conflicts. Returns how many repeats they account for."""
        if (rule := self.data.options.duplicates) == "refuse":
            raise self._conflict(disputed)
        claims = self._claims(disputed)
        if rule == "drop":
            cells[disputed] = np.nan
        else:
            settled = claims.groupby("cell")["value"].agg(rule)
            cells[settled.index] = settled
        repeats = len(claims) - int(disputed.sum())
        self.data.left_out["conflicts"] += len(claims) if rule == "drop" else repeats
        return repeats

    def _conflict(self, disputed: np.ndarray) -> InputError:
        first = int(disputed.argmax())
        only = np.zeros_like(disputed)
        only[first] = True
        claims = self._claims(only).drop_duplicates("value")[:2]
        (file, other), (one, two) = (self.data.files[n] for n in claims["file"]), claims["value"]
        here, there = file.sheet.at(claims["line"].iloc[0]), other.sheet.at(claims["line"].iloc[1])
        row, slot = divmod(first, self.slots)
        day = self.timeline.day[self._keys[row] // self._channels % len(self.timeline.day)]
        start = np.datetime64(int(day) * DAY + slot * self.timeline.seconds, "s")
        hint, count = "", int(disputed.sum())
        late = np.flatnonzero(disputed) % self.slots * self.timeline.seconds > 4 * 3600
        if not late.any() and self.slots >= 24 and np.isnan(file.offset).all():
            hint = " If the clocks went back that night, set timezone= to the homes' zone instead."
        elif file.layout.meter is None and file.layout.across != "meters":
            option = "meter=NAME" if file is other else "meter_per_file=true"
            hint = f" If these are different meters, set {option} instead."
        return InputError(
            f"{here} and {there.removeprefix(f'{file.sheet.source}, ')}: conflicting duplicates. "
            f"One meter has both {one:.10g} and {two:.10g} for the interval from "
            f"{str(start)[:-3].replace('T', ' ')} (intervals in conflict: {count:,}). Set "
            f"duplicates=first, duplicates=last, duplicates=mean or duplicates=drop.{hint}"
        )
