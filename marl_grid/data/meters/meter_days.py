"""Lay the files' values out by meter, day and slot, with one value in each cell."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.data.meters.files import DataSet, MeterFile
from marl_grid.data.meters.timeline import OFF_GRID, UNDATED, Timeline
from marl_grid.data.table.columns import MAX_VALUES, Block
from marl_grid.data.table.stamps import DAY


def _pick(cells: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`cells[wanted]`, without a copy when all are wanted."""
    return cells.ravel() if wanted.all() else cells.ravel().compress(wanted.ravel())


class MeterDays:
    """A row for each meter and page, in that order. Empties the files to free their memory."""

    def __init__(self, data: DataSet, timeline: Timeline) -> None:
        self.data, self.timeline, self.slots = data, timeline, DAY // timeline.seconds
        self._channels = 2 if any(file.layout.channel is not None for file in data.files) else 1
        self._keys, self._row_of = self._find_rows()
        if len(self._keys) * self.slots > MAX_VALUES:
            raise InputError(
                f"{data.source}: {len(self._keys):,} meter-days of {self.slots} intervals are over "
                f"the limit of {MAX_VALUES:,} values. Read fewer meters or days."
            )
        self.values = self._fill()  # float64 (rows, slots), NaN where missing
        for file in data.files:
            file.blocks.clear()
        if self._channels > 1:
            self._add_channels()
        meter, page = np.divmod(self._keys, len(timeline.day))
        del self._keys, self._row_of
        self.meter, self.page = (part.astype(np.int32, copy=False) for part in (meter, page))

    def _blocks(self) -> Iterator[tuple[MeterFile, Block, np.ndarray, np.ndarray]]:
        """Each block with its values' pages and row keys."""
        for file, block in self.data.blocks():
            page = file.page.take(block.codes["stamp"][:, 0], axis=0)
            key = block.codes["meter"] * np.intp(len(self.timeline.day)) + page
            if self._channels > 1:
                key = key * 2 + block.codes.get("channel", 0)
            yield file, block, page, np.broadcast_to(key, block.values.shape)

    def _find_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The sorted keys of the rows that have a value, and perhaps the row of every key."""
        ids, left_out = self.data.ids, self.data.left_out
        span = len(ids) * len(self.timeline.day) * self._channels
        # A table of all meters and days is quicker than a search, but only if it is fairly full.
        used = np.zeros(span, bool) if span <= 2 * self.data.size else None
        found, strays = [], []
        for file, block, page, key in self._blocks():
            given = ~np.isnan(block.values)
            left_out["blanks"] += given.size - int(np.count_nonzero(given))
            if page.min(initial=0) < 0 or ids[0] == "":
                empty_row = (page == UNDATED) | (ids == "").take(block.codes["meter"])
                left_out["blanks"] -= int(np.count_nonzero(~given & empty_row))
                left_out["undated"] += int(np.count_nonzero(given & (page == UNDATED)))
                if (stray := given & (page == OFF_GRID)).any():
                    strays.append(self._strays(file, block, stray))
            # A day of controlled load that is all blank is still missing, not absent.
            key = _pick(key, (page >= 0) & (given | (self._channels > 1)))
            if used is None:
                found.append(np.unique(key))
            else:
                used[key] = True
        if strays:
            self._judge_strays(pd.concat(strays, ignore_index=True))
        if used is None:
            return np.unique(np.concatenate(found)), None
        row_of = np.cumsum(used, dtype=np.int32)
        row_of -= 1
        return np.flatnonzero(used).astype(np.int32), row_of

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
        """Each block, which of its values have a cell, and the flat index of those cells."""
        for file, block, page, key in self._blocks():
            placed = (page >= 0) & ~np.isnan(block.values)
            slot = file.slot.take(block.codes["stamp"][:, 0], axis=0)
            if self._row_of is None:
                row = np.searchsorted(self._keys, key)
            else:
                row = self._row_of.take(key, mode="clip")
            yield file, block, placed, _pick(row * np.intp(self.slots) + slot, placed)

    def _fill(self) -> np.ndarray:
        cells = np.full(len(self._keys) * self.slots, np.nan)
        repeats = 0
        for _, block, placed, cell in self._cells():
            cells[cell] = _pick(block.values, placed)
            repeats += len(cell)
        repeats -= len(cells) - int(np.count_nonzero(np.isnan(cells)))
        if repeats:
            disputed = np.zeros(len(cells), bool)
            for _, block, placed, cell in self._cells():
                # Close is equal: the same reading may come as text and as a 32-bit float.
                same = np.isclose(cells[cell], block.values[placed], rtol=2e-7, atol=0)
                disputed[cell[~same]] = True
            conflicts = self._settle(cells, disputed) if disputed.any() else 0
            self.data.left_out["duplicates"] += repeats - conflicts
        return cells.reshape(-1, self.slots)

    def _add_channels(self) -> None:
        """General use plus any controlled load that day. A blank in either is missing."""
        keys, values, left_out = self._keys, self.values, self.data.left_out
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
        claims = pd.concat(
            pd.DataFrame({"cell": cell, "value": block.values[placed]})[disputed[cell]]
            for _, block, placed, cell in self._cells()
        )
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
        claims: dict[float, tuple[MeterFile, str]] = {}
        for file, block, placed, cell in self._cells():
            rows, values = np.nonzero(placed)[0][cell == first], block.values[placed][cell == first]
            for row, value in zip(rows[:100], values, strict=False):
                claims.setdefault(value, (file, file.sheet.at(block.lines[row])))
        (one, (file, here)), (two, (other, there)) = [*claims.items()][:2]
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
