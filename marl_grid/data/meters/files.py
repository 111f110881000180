"""Meter files as arrays: their values, and codes for the meters and stamps of those."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.meters.layouts import Layout, find_layout
from marl_grid.data.meters.lookups import parse_labels
from marl_grid.data.meters.zones import irish_slots
from marl_grid.data.options import UNITS, ReadOptions, unit_named
from marl_grid.data.table.cells import Cells, Spelling, Vocabulary, distinct, plain
from marl_grid.data.table.columns import Block, Table
from marl_grid.data.table.stamps import DAY, parse_clocks, parse_stamps

MAX_ID_LENGTH = 200
_ROLES = ("meter", "stamp", "clock", "label", "channel", "units")
_CHANNELS = ["gc", "cl", "gg"]  # general use, controlled load, generation


class DataSet:
    """The files that are read together, and the account of what is left out of them."""

    def __init__(self, paths: list[Path], options: ReadOptions) -> None:
        self.options, self.left_out = options, Counter[str]()
        self.source = str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else "")
        self.files, self.labels, self.size = list[MeterFile](), dict[str, int](), 0
        layouts = [find_layout(path, options) for path in paths]  # before any long work
        for path, layout in zip(paths, layouts, strict=True):
            self.files.append(MeterFile(path, layout, self))
            self.size += sum(prod(block.shape) for block in self.files[-1].blocks)
        if not self.size:
            raise InputError(f"{self.source} has no readings.")
        self.ids = np.unique(np.concatenate([file.ids for file in self.files]))
        for file in self.files:  # from here on, the meters' codes index all ids
            index = np.searchsorted(self.ids, file.ids).astype(np.min_scalar_type(len(self.ids)))
            for block in file.blocks if (index != np.arange(len(index))).any() else []:
                block.codes["meter"] = index.take(block.codes["meter"])

    def blocks(self) -> Iterator[tuple[MeterFile, Block]]:
        return ((file, block) for file in self.files for block in file.blocks)


class MeterFile:
    """Its stamps are (row codes, 1), or (row codes, columns) if they vary along a row.

    `wall` has their seconds, NaN where there is no stamp, and `offset` their seconds east of UTC,
    NaN if the file gives none. Where each column is a meter, the meters' codes are (1, columns).
    """

    page: np.ndarray  # each stamp's place in the `Timeline`
    slot: np.ndarray

    def __init__(self, path: Path, layout: Layout, data: DataSet) -> None:
        options = data.options
        roles = {role: place for role in _ROLES if (place := getattr(layout, role)) is not None}
        spelling = Spelling(options.dates, options.decimal)
        table = Table(layout.header, spelling, roles, layout.values, data.size)
        self.sheet, self.layout, self.blocks = table.sheet, layout, table.blocks
        # A register is read at an instant, where an interval starts.
        self.ends = layout.ends and not options.cumulative
        cells = {role: self._without_notes(role, table.texts(role)) for role in roles}
        self.ids = np.array(self._ids(cells, path, options), str)
        self.wall, self.offset = self._stamps(cells, spelling)
        if "clock" in cells:
            self._add_clocks(cells["clock"], options)
        for block in self.blocks:
            block.codes.setdefault("meter", np.arange(len(self.ids), dtype=np.int32)[None])
            block.codes.setdefault("stamp", np.zeros((len(block.lines), 1), np.int32))
        self.unit = (_one_unit(cells["units"]) if "units" in cells else None) or layout.unit
        if {"label", "meter"} <= roles.keys():
            parse_labels(table, data.labels)
        if "channel" in cells:
            self._split_channels(cells["channel"], data.left_out)

    def _without_notes(self, role: str, cells: Cells) -> Cells:
        """A footnote under the table is no error, as long as it stands beside no value."""
        if role != "meter":
            cells = cells.without_placeholders()
        if role in ("meter", "channel"):
            empty = self._beside_values(role, ~cells.present)
            cells.refuse(empty, "is empty, but the row has readings.")
        if self.layout.across == "stamps":
            return cells
        wordy = cells.match(r"\pL \pL|^[#*]" if role == "meter" else r"^\D+$|\pL{4}.*\pL{4}|^[#*]")
        notes = wordy & ~self._beside_values(role, wordy)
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
            sums = meters.match("(?i)^(grand )?(totals?|sum)$")
            if "stamp" in cells:
                # Nothing is doubled by an undated footer, or by a total that is the only meter.
                others = (meters.present & ~sums).any()
                sums = self._beside_values("meter", sums & others, cells["stamp"].present)
            meters.refuse(sums, "would count every meter twice. Remove its rows.")
            ids = meters.texts.to_pylist()
        elif self.layout.across == "meters":
            ids = self.layout.value_names
        else:
            ids = [Path(path.name.removesuffix(".gz")).stem if options.meter_per_file else "meter"]
        if max(map(len, ids), default=0) > MAX_ID_LENGTH:
            raise InputError(
                f"{self.sheet.source} has a meter id of over {MAX_ID_LENGTH} characters. "
                "Close every quote, or set meter=NAME."
            )
        return plain(pa.array(ids, pa.string())).to_pylist()

    def _stamps(self, cells: dict[str, Cells], spelling: Spelling) -> tuple[np.ndarray, np.ndarray]:
        layout = self.layout
        if layout.across == "stamps":
            names, line = layout.value_names, layout.header.line or 0
            heads = Cells.of(self.sheet, pa.array(names), lambda index: (line, names[index]))
            wall, offset = parse_stamps(heads, spelling)
            return wall[None], offset[None]
        if layout.coded:
            wall, offset = irish_slots(cells["stamp"])
        else:
            wall, offset = parse_stamps(cells["stamp"], spelling, usual=layout.usual_dates)
        if layout.clocks is None:
            return wall[:, None], offset[:, None]
        wall = wall[:, None] // DAY * DAY + layout.clocks
        return wall, np.full_like(wall, np.nan)  # a midnight's offset may not last the day

    def _add_clocks(self, cells: Cells, options: ReadOptions) -> None:
        """Make a stamp of each pair of a date and a time of day that occurs."""
        clocks, pairs = parse_clocks(cells), Vocabulary()
        if not options.stamps and not options.cumulative:
            self.ends |= DAY in clocks and 0 not in clocks
        for block in self.blocks:
            day = block.codes.get("stamp", np.zeros(1)).astype(np.int64)
            pair = day * len(clocks) + block.codes.pop("clock")
            block.codes["stamp"] = pairs.add(*distinct(pa.array(pair[:, 0])))[:, None]
        day, clock = np.divmod(pairs.texts().cast(pa.int64()).to_numpy(), len(clocks))
        self.wall = self.wall[day] // DAY * DAY + clocks[clock, None]
        self.offset = np.full_like(self.wall, np.nan)

    def _split_channels(self, cells: Cells, left_out: Counter[str]) -> None:
        """Keep Ausgrid's two kinds of consumption, and count the generation that is dropped."""
        found = pc.index_in(pc.ascii_lower(cells.texts), pa.array(_CHANNELS))
        found = found.fill_null(-1).to_numpy()
        cells.refuse(cells.present & (found < 0), "is not GC, CL or GG.")
        for block in self.blocks:
            block.codes["channel"] = found[block.codes["channel"]]
            channel = block.codes["channel"][:, 0]
            left_out["generation"] += int((~np.isnan(block.values[channel == 2])).sum())
            keep = np.isin(channel, (0, 1))
            block.numbers, block.picks = block.values[keep].T, None
            block.lines = np.asarray(block.lines)[keep]
            block.codes = {r: c[keep] if len(c) == len(keep) else c for r, c in block.codes.items()}


def _one_unit(cells: Cells) -> str | None:
    units = np.array([unit_named(text) or "" for text in cells.texts.to_pylist()], str)
    problem = f"is not a unit of electricity ({', '.join(UNITS)}). Remove its rows, or set unit=."
    cells.refuse(cells.present & (units == ""), problem)
    unit = next(filter(None, units.tolist()), None)
    cells.refuse(cells.present & (units != unit), f"follows {unit}. Give each unit its own file.")
    return unit
