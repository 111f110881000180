"""Read a whole table into arrays: its values, and codes for their meters and stamps."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.cells import Cells, Vocabulary, as_text, distinct, without_placeholders
from marl_grid.data.layouts import Layout
from marl_grid.data.lookups import parse_labels
from marl_grid.data.numbers import NumberReader
from marl_grid.data.options import UNITS, ReadOptions, unit_named
from marl_grid.data.sheets import Batch, Sheet, reading
from marl_grid.data.stamps import DAY, parse_clocks, parse_stamps
from marl_grid.data.zones import irish_slots

MAX_CELLS = 200_000_000
_ROLES = ("meter", "stamp", "clock", "label", "channel", "units")
_CHANNELS = ["gc", "cl", "gg"]  # general use, controlled load, generation


@dataclass
class Block:
    """Rows of a table. The other arrays broadcast against `values`."""

    lines: np.ndarray | range
    values: np.ndarray  # float64 (rows, columns), NaN where blank
    codes: dict[str, np.ndarray]  # by role, int32 (rows, 1); meters may be (1, columns)


@dataclass
class Scan:
    """A file's contents. Its stamps are (row codes, 1), or (row codes, columns) if they vary."""

    sheet: Sheet
    layout: Layout
    blocks: list[Block]
    ids: np.ndarray
    wall: np.ndarray  # seconds, NaN where there is no stamp
    offset: np.ndarray  # seconds east of UTC, NaN if the file gives none
    unit: str | None
    ends: bool
    labels: dict[str, int] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)

    def where(self, block: Block, row: int) -> str:
        return f"{self.sheet.source}, {self.sheet.row_word} {block.lines[row]}"


def scan(sheet: Sheet, layout: Layout, options: ReadOptions, own_id: str, cells: int) -> Scan:
    """`own_id` names the meter of a file without ids. `cells` counts those of earlier files."""
    scanner = _Scanner(sheet, layout, options)
    header = layout.header
    wanted = [*scanner.places.values(), *layout.values]
    with reading(sheet.source):
        for batch in _read_ahead(sheet.batches(header.start, len(header.names), wanted)):
            cells += len(batch.lines) * len(layout.values)
            if cells > MAX_CELLS:
                raise InputError(
                    f"{sheet.source} takes the data set over the limit of {MAX_CELLS:,} values. "
                    "Read fewer meters or a shorter period."
                )
            scanner.add(batch)
    return scanner.finish(own_id)


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Split the next batch on a second core while this one is parsed."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(batches, None))
        while batch := coming.result():
            coming = pool.submit(lambda: next(batches, None))
            yield batch


class _Scanner:
    def __init__(self, sheet: Sheet, layout: Layout, options: ReadOptions) -> None:
        self.sheet, self.layout, self.options = sheet, layout, options
        self.names = layout.header.names
        places = {role: getattr(layout, role) for role in _ROLES}
        self.places = {role: place for role, place in places.items() if place is not None}
        self.words = {role: Vocabulary() for role in self.places}
        self.numbers = NumberReader(options.decimal, "decimal", sheet.separator)
        self.blocks: list[Block] = []

    def add(self, batch: Batch) -> None:
        if not len(lines := batch.lines):
            return
        keys = [distinct(column) for column in batch.columns[: len(self.places)]]
        if len(headers := self._repeated_headers(batch, keys)):
            keep = ~np.isin(np.arange(len(lines)), headers)
            return self.add(Batch(lines[keep], [column.filter(keep) for column in batch.columns]))
        codes = {
            role: words.add(*key)[:, None]
            for (role, words), key in zip(self.words.items(), keys, strict=True)
        }
        values = self._values(lines, batch.columns[len(keys) :])
        unbroken = lines[-1] - lines[0] + 1 == len(lines)
        self.blocks.append(
            Block(range(lines[0], lines[-1] + 1) if unbroken else lines, values, codes)
        )

    def _repeated_headers(
        self, batch: Batch, keys: list[tuple[np.ndarray, pa.Array]]
    ) -> np.ndarray:
        """The rows where exports that were joined end to end repeat their header."""
        if not keys or self.layout.header.line is None:
            return np.empty(0)
        (codes, texts), first = keys[0], next(iter(self.places.values()))
        named = pc.indices_nonzero(pc.equal(pc.utf8_trim(texts, '\ufeff"'), self.names[first]))
        rows = np.flatnonzero(np.isin(codes, named)) if len(named) else np.empty(0, int)
        last = as_text(batch.columns[-1].take(rows)).to_numpy(zero_copy_only=False)
        return rows[last == self.names[self.layout.values[-1]]]

    def _values(self, lines: np.ndarray, columns: list[pa.Array]) -> np.ndarray:
        kinds = {column.type for column in columns}
        if all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in kinds):
            stored = [column.to_numpy(zero_copy_only=False) for column in columns]
            if not np.isinf(values := np.array(stored, np.float64)).any():
                return np.ascontiguousarray(values.T)
        if len(columns) == 1 and (plain := self.numbers.read_plain(columns[0])) is not None:
            return plain[:, None]
        if len(kinds) > 1:
            columns = [column.cast(pa.string()) for column in columns]
        codes, texts = distinct(pa.concat_arrays(columns) if columns[1:] else columns[0])

        def place(index: int) -> tuple[str, str]:
            column, row = divmod(int((codes == index).argmax()), len(lines))
            return f"{self.sheet.row_word} {lines[row]}", self.names[self.layout.values[column]]

        cells = Cells(self.sheet.source, without_placeholders(texts), place)
        return self.numbers.read(cells, codes.reshape(len(columns), -1).T)

    def _cells(self, role: str) -> Cells:
        """The distinct texts of a column, without those on rows that have no value."""

        def place(code: int) -> tuple[str, str]:
            rows = ((block, np.flatnonzero(block.codes[role] == code)) for block in self.blocks)
            line = next(block.lines[found[0]] for block, found in rows if len(found))
            return f"{self.sheet.row_word} {line}", self.names[self.places[role]]

        texts = self.words[role].texts()
        cells = Cells(
            self.sheet.source, texts if role == "meter" else without_placeholders(texts), place
        )
        if role in ("meter", "channel"):
            cells.refuse(
                self._beside_values(role, ~cells.present), "is empty, but the row has readings."
            )
        if role == "label" or self.layout.across == "stamps":
            return cells
        # A footnote under the table is no error, as long as it stands beside no value.
        wordy = pc.match_substring_regex(
            texts, r"\pL \pL|^[#*]" if role == "meter" else r"^\D+$|\pL{4}.*\pL{4}|^[#*]"
        ).to_numpy(False)
        notes = wordy & ~self._beside_values(role, wordy)
        return replace(cells, texts=pc.if_else(notes, "", cells.texts))

    def _refuse_totals(self, meters: Cells, stamps: Cells | None) -> None:
        names = pc.match_substring_regex(meters.texts, "^(grand )?(totals?|sum)$", ignore_case=True)
        sums = names.to_numpy(False)
        if stamps is not None:
            # Nothing is doubled by an undated footer, or by a total that is the only meter.
            others = (meters.present & ~sums).any()
            sums = self._beside_values("meter", sums & others, stamps.present)
        meters.refuse(sums, "would count every meter twice. Remove its rows.")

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

    def finish(self, own_id: str) -> Scan:
        self.numbers.finish()
        layout = self.layout
        cells = {role: self._cells(role) for role in self.places}
        if "meter" in cells:
            self._refuse_totals(cells["meter"], cells.get("stamp"))
            ids = cells["meter"].texts.to_pylist()
        else:
            ids = [self.names[p] for p in layout.values] if layout.across == "meters" else [own_id]
        wall, offset, ends = self._stamps(cells)
        for block in self.blocks:
            if "meter" not in cells:
                block.codes["meter"] = np.arange(len(ids), dtype=np.int32)[None]
            block.codes.setdefault("stamp", np.zeros((len(block.lines), 1), np.int32))
        unit = self._unit(cells["units"]) if "units" in cells else None
        found = Scan(
            self.sheet,
            layout,
            self.blocks,
            np.array(ids, object),
            wall,
            offset,
            unit or layout.unit,
            ends,
        )
        if "label" in cells and "meter" in cells:
            rows = [
                np.vstack([b.codes[role] for b in self.blocks])[:, 0] for role in ("meter", "label")
            ]
            found.labels = parse_labels(cells["meter"], cells["label"], *rows)
        if "channel" in cells:
            found.left_out["generation"] = self._split_channels(cells["channel"])
        return found

    def _stamps(self, cells: dict[str, Cells]) -> tuple[np.ndarray, np.ndarray, bool]:
        layout, ends = self.layout, self.layout.ends
        if layout.coded:
            wall, offset = irish_slots(cells["stamp"])
            return wall[:, None], offset[:, None], ends
        if layout.across == "stamps":
            names = [self.names[place] for place in layout.values]
            row = f"{self.sheet.row_word} {layout.header.line}"
            heads = Cells(self.sheet.source, pa.array(names), lambda index: (row, names[index]))
            wall, offset = (part[None] for part in self._parse(heads))
        else:
            wall, offset = (part[:, None] for part in self._parse(cells["stamp"]))
        if layout.clocks is not None:
            wall = wall // DAY * DAY + layout.clocks
            offset = np.full_like(wall, np.nan)  # a midnight's offset may not last the day
        elif "clock" in cells:
            hours = pc.replace_substring_regex(cells["clock"].texts, r"^(\d\d?)$", r"\1:00")
            clocks = parse_clocks(replace(cells["clock"], texts=hours))
            ends |= not self.options.stamps and DAY in clocks and 0 not in clocks
            pairs = Vocabulary()
            for block in self.blocks:
                day = block.codes.get("stamp", np.zeros(1)).astype(np.int64)
                pair = day * len(clocks) + block.codes.pop("clock")
                block.codes["stamp"] = pairs.add(*distinct(pa.array(pair[:, 0])))[:, None]
            day, clock = np.divmod(pairs.texts().cast(pa.int64()).to_numpy(), len(clocks))
            wall = wall[day] // DAY * DAY + clocks[clock, None]
            offset = np.full_like(wall, np.nan)
        return wall, offset, ends

    def _parse(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Stamps in any written form, or all as Unix times."""
        unix = pc.match_substring_regex(cells.texts, r"^(\d{10}(\d{3})?)?$")
        if pc.all(unix).as_py():
            digits = pc.if_else(cells.present, pc.utf8_slice_codeunits(cells.texts, 0, 10), "nan")
            seconds = digits.cast(pa.float64()).to_numpy()
            return seconds, np.zeros_like(seconds)
        texts = pc.replace_substring_regex(cells.texts, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
        dates, usual = self.options.dates, self.layout.usual_dates
        return parse_stamps(replace(cells, texts=texts), dates, "dates", usual=usual)

    def _unit(self, cells: Cells) -> str | None:
        units = np.array([unit_named(text) or "" for text in cells.texts.to_pylist()], str)
        problem = (
            f"is not a unit of electricity ({', '.join(UNITS)}). Remove its rows, or set unit=."
        )
        cells.refuse(cells.present & (units == ""), problem)
        unit = next(filter(None, units.tolist()), None)
        cells.refuse(
            cells.present & (units != unit), f"follows {unit}. Give each unit its own file."
        )
        return unit

    def _split_channels(self, cells: Cells) -> int:
        """Keep Ausgrid's two kinds of consumption, and count the generation that is dropped."""
        found = (
            pc.index_in(pc.ascii_lower(cells.texts), pa.array(_CHANNELS)).fill_null(-1).to_numpy()
        )
        cells.refuse(cells.present & (found < 0), "is not GC, CL or GG.")
        generation = 0
        for block in self.blocks:
            block.codes["channel"] = found[block.codes["channel"]]
            channel = block.codes["channel"][:, 0]
            generation += int((~np.isnan(block.values[channel == 2])).sum())
            keep = np.isin(channel, (0, 1))
            block.lines, block.values = np.asarray(block.lines)[keep], block.values[keep]
            block.codes = {
                role: codes[keep] if len(codes) == len(keep) else codes
                for role, codes in block.codes.items()
            }
        return generation
