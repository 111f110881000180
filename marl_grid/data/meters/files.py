"""Meter files as arrays: their values, and codes for the meters and stamps of those."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.meanings import words
from marl_grid.data.meters.channels import MAX_CHANNELS, Channel, RowKinds
from marl_grid.data.meters.error_codes import blank_error_codes, some_values
from marl_grid.data.meters.layouts import Layout, find_layout
from marl_grid.data.meters.lookups import parse_labels
from marl_grid.data.meters.times import Times
from marl_grid.data.options import ReadOptions
from marl_grid.data.table.cells import Cells, Spelling, plain
from marl_grid.data.table.columns import Block, Table

MAX_ID_LENGTH = 200
_SUM = "(?i)^(grand )?(totals?|sum)$"
_ROLES = ("meter", "stamp", "clock", "label")
LONE_METER = "meter"  # the id in files that have none


class DataSet:
    """The files that are read together, and the account of what is left out of them."""

    def __init__(self, paths: list[Path], source: str, options: ReadOptions) -> None:
        self.source, self.options, self.left_out = source, options, Counter[str]()
        self.files, self.labels, self.size = list[MeterFile](), dict[str, int](), 0
        self.channels: dict[Channel, int] = {}
        layouts = [find_layout(path, options) for path in paths]  # before any long work
        for path, layout in zip(paths, layouts, strict=True):
            self.files.append(MeterFile(path, layout, self))
            self.size += sum(prod(block.shape) for block in self.files[-1].blocks)
        if not self.size:
            raise InputError(f"{self.source} has no readings.")
        # One file that shows its stamps to be ends speaks for the others of its kind.
        unsaid = [f for f in self.files if f.layout.ends is None and not options.cumulative]
        ending = [f.layout.header.names for f in unsaid if f.times.closes_with_midnight()]
        for file in unsaid:
            file.times.ends |= file.layout.header.names in ending
        self.ids = np.unique(np.concatenate([file.ids for file in self.files]))
        for file in self.files:  # from here on, the meters' codes index all ids
            index = np.searchsorted(self.ids, file.ids).astype(np.min_scalar_type(len(self.ids)))
            for block in file.blocks if (index != np.arange(len(index))).any() else []:
                block.codes["meter"] = index.take(block.codes["meter"])

    def blocks(self) -> Iterator[tuple[MeterFile, Block]]:
        return ((file, block) for file in self.files for block in file.blocks)


class MeterFile:
    """Where each column is a meter or a channel, the blocks' codes for those are (1, columns)."""

    def __init__(self, path: Path, layout: Layout, data: DataSet) -> None:
        options, names = data.options, layout.header.names
        roles = {role: place for role in _ROLES if (place := getattr(layout, role)) is not None}
        describing = {str(place): place for place in layout.describing}
        spelling = Spelling(options.dates, options.decimal)
        table = Table(layout.header, spelling, roles | describing, layout.values, data.size)
        self.sheet, self.layout, self.blocks = table.sheet, layout, table.blocks
        cells = {r: self._without_notes(r, table.texts(r)) for r in roles | describing}
        self.ids = np.array(self._ids(cells, path, options), str)
        if {"label", "meter"} <= roles.keys():
            parse_labels(table, data.labels)
        for block in self.blocks:
            block.codes.setdefault("meter", np.arange(len(self.ids), dtype=np.int32)[None])
        self.times = Times(layout, cells, self.blocks, options)
        # A register is read at an instant, where an interval starts.
        self.times.ends &= options.stamps != "start" and not options.cumulative
        self.unit, rows = layout.unit, [Channel()]
        if describing and self.blocks:
            columns = {role: (names[place], cells[role]) for role, place in describing.items()}
            kinds = RowKinds(self.blocks, columns, options)
            unit = kinds.keep_wanted(self.blocks, data.left_out)
            self.unit = options.unit or unit or self.unit
            rows = [
                Channel(one.part, int(s)) for one, s in zip(kinds.said, kinds.signs, strict=True)
            ]
        sample = some_values(self.blocks)
        if not self.unit and not options.cumulative:
            self._check_unnamed_unit(sample)
        self._number_channels(rows, data.channels)
        if layout.meter_guessed and layout.across != "stamps":
            self._check_guessed_ids(cells["meter"], path, options)
        codes = blank_error_codes(self.blocks, sample, options.unit == "V")
        data.left_out.update(error_codes=codes, blanks=-codes)  # they are blanks from here on

    def _check_unnamed_unit(self, sample: np.ndarray) -> None:
        """Values with no unit are taken as kWh, unless something speaks against it."""
        header, name = self.layout.header, self.layout.value_names[0]
        if "power" in words(name):
            raise header.error(f"column '{name}' names no unit. Set unit=kW, unit=W or unit=kWh.")
        mains = [(np.abs(sample / volts - 1) < 0.12).sum() for volts in (120, 230)]
        if len(sample) >= 24 and max(mains) > 0.98 * len(sample):
            raise header.error("the values stay near a mains voltage. Set unit=V, or unit=kWh.")

    def _number_channels(self, rows: list[Channel], known: dict[Channel, int]) -> None:
        """`rows` has the channel of each kind of row. Columns may divide it further."""
        layout, columns = self.layout, [Channel()]
        if not layout.across:
            signs = [-1 if place in layout.exports else 1 for place in layout.values]
            columns = [
                Channel((one.part or name) if signs.count(sign) > 1 else "", sign)
                for name, one, sign in zip(
                    layout.value_names, layout.value_meanings, signs, strict=True
                )
            ]
            if len(set(columns)) < len(columns):
                columns = [*map(Channel, layout.value_names, signs, strict=True)]
        codes = np.zeros((len(rows), len(columns)), np.uint8)
        for (r, row), (c, column) in product(enumerate(rows), enumerate(columns)):
            if row.sign:
                channel = Channel(row.part + column.part, min(row.sign, column.sign))
                codes[r, c] = known.setdefault(channel, len(known))
            if len(known) > MAX_CHANNELS:
                raise InputError(
                    f"{self.sheet.source} splits a meter into over {MAX_CHANNELS} parts."
                )
        for block in self.blocks:
            kind = block.codes.pop("kind", np.zeros((1, 1), int))
            block.codes["channel"] = codes[kind[:, 0]]

    def _check_guessed_ids(self, ids: Cells, path: Path, options: ReadOptions) -> None:
        """A few words under an unknown name may be the readings' status or direction."""
        if not 1 < ids.present.sum() <= 6 or ids.match(r"\d").any():
            return
        seen = np.zeros((len(self.ids), len(self.times.wall)), bool)
        for block in self.blocks:
            seen[block.codes["meter"], block.codes["stamp"]] = True
        wall = np.where(seen[ids.present], self.times.wall[:, 0], np.nan)
        first, last = np.fmin.reduce(wall, axis=1), np.fmax.reduce(wall, axis=1)
        name = self.layout.header.names[self.layout.meter or 0]
        fix = f"channel='{name}' and consumption= to the text of the rows to read"
        if (seen.sum(axis=0) > 1).mean() < 0.05:  # they take turns, as no meters do
            if np.sort(first)[1] < last[first.argsort()[0]]:
                self.layout.meter, self.ids = None, np.array([_only_id(path, options)])
                for block in self.blocks:
                    block.codes["meter"] = np.zeros((1, 1), np.int32)
                return
            fix = "meter=none"
        problem = f"may be a meter, or a kind of reading. Set meter='{name}', or else {fix}."
        raise ids.error(int(ids.present.argmax()), problem)

    def _without_notes(self, role: str, cells: Cells) -> Cells:
        """A footnote under the table is no error, as long as it stands beside no value."""
        if role != "meter":
            cells = cells.without_placeholders()
        if role == "meter":
            empty = self._beside_values(role, ~cells.present)
            cells.refuse(empty, "is empty, but the row has readings.")
        if self.layout.across == "stamps" or role not in _ROLES:
            return cells
        wordy = cells.match(r"\pL \pL|^[#*]" if role == "meter" else r"^\D+$|\pL{4}.*\pL{4}|^[#*]")
        notes = wordy & ~self._beside_values(role, wordy)
        if role == "stamp":  # a footer's sums are undated, and so left out
            notes |= cells.match(_SUM)
        return replace(cells, texts=pc.if_else(notes, "", cells.texts))

    def _beside_values(
        self, role: str, asked: np.ndarray, stamps: np.ndarray | None = None
    ) -> np.ndarray:
        """Which of the asked texts stand on a row that has a value, and one of these `stamps`."""
        used = np.zeros_like(asked)
        for block in self.blocks if asked.any() else []:
            rows = np.flatnonzero(asked.take(block.codes[role]))
            if stamps is not None:
                rows = rows[stamps[block.codes["stamp"][rows, 0]]]
            used[block.codes[role][rows[~np.isnan(block.values[rows]).all(axis=1)]]] = True
        return used

    def _ids(self, cells: dict[str, Cells], path: Path, options: ReadOptions) -> list[str]:
        if meters := cells.get("meter"):
            sums = meters.match(_SUM)
            if "stamp" in cells:
                # Nothing is doubled by an undated footer, or by a total that is the only meter.
                others = (meters.present & ~sums).any()
                sums = self._beside_values("meter", sums & others, cells["stamp"].present)
            meters.refuse(sums, "would count every meter twice. Remove its rows.")
            ids = meters.texts.to_pylist()
        elif self.layout.across == "meters":
            ids = self.layout.value_names
        else:
            ids = [_only_id(path, options)]
        if max(map(len, ids), default=0) > MAX_ID_LENGTH:
            raise InputError(
                f"{self.sheet.source} has a meter id of over {MAX_ID_LENGTH} characters. "
                "Close every quote, or set meter=NAME."
            )
        return plain(pa.array(ids, pa.string())).to_pylist()


def _only_id(path: Path, options: ReadOptions) -> str:
    return Path(path.name.removesuffix(".gz")).stem if options.meter_per_file else LONE_METER
