"""Read the rows under a header: some columns as coded texts, and others as numbers."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.table.cells import Cells, Spelling, Vocabulary, distinct
from marl_grid.data.table.header import Header, header_by_names
from marl_grid.data.table.numbers import NumberReader
from marl_grid.data.table.sheets import Batch, as_text, reading

MAX_VALUES = 200_000_000
MAX_ROWS, MAX_BYTES = 5_000_000, 500_000_000  # of a table that is read as text alone


@dataclass
class Block:
    """Rows of a table. The codes broadcast against `values`."""

    lines: np.ndarray | range
    codes: dict[str, np.ndarray]  # by role, (rows, 1), indexing `Table.texts(role)`
    numbers: np.ndarray  # float64, NaN where blank. Without `picks`, (columns, rows)
    picks: np.ndarray | None = None  # (columns, rows): a quarter of the size where numbers recur

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lines), len(self.numbers if self.picks is None else self.picks)

    @property
    def values(self) -> np.ndarray:
        return self.columns(slice(None)).T

    def columns(self, wanted: slice) -> np.ndarray:
        return self.numbers[wanted] if self.picks is None else self.numbers.take(self.picks[wanted])

    def count(self, wanted: np.ndarray) -> int:
        """How many cells hold the `numbers` that are wanted."""
        if self.picks is None or not wanted.any():
            return int(np.count_nonzero(wanted))
        if len(codes := np.flatnonzero(wanted).tolist()) < 10:
            return sum(int(np.count_nonzero(self.picks == code)) for code in codes)
        return int(np.count_nonzero(wanted[self.picks]))


class Table:
    def __init__(
        self,
        header: Header,
        spelling: Spelling,
        roles: Mapping[str, int],
        values: Sequence[int] = (),
        values_before: int = 0,
    ) -> None:
        """`roles` names the columns to read as text, and `values` lists those of numbers.

        `values_before` counts the numbers in a data set's earlier files.
        """
        self.header, self.sheet, self.spelling = header, header.sheet, spelling
        self._roles, self._values, self._places = roles, values, [*roles.values(), *values]
        self.blocks: list[Block] = []
        self._words = {role: Vocabulary() for role in roles}
        self._numbers = NumberReader(spelling, self.sheet.separator)
        batches = self.sheet.batches(header.start, len(header.names), self._places)
        rows = size = 0
        with reading(self.sheet.source):
            for lines, columns in _read_ahead(batches):
                rows += len(lines)
                if not values:
                    size += sum(c.nbytes - 4 * len(c) for c in columns)  # less offsets
                if values_before + rows * len(values) > MAX_VALUES:
                    raise self._too_large(f"{MAX_VALUES:,} values in a data set")
                if not values and (rows > MAX_ROWS or size > MAX_BYTES):
                    raise self._too_large(f"{MAX_ROWS:,} rows or {MAX_BYTES / 1e6:g} MB")
                self._add(lines, columns)
            self._texts = {role: words.texts() for role, words in self._words.items()}
        pa.default_memory_pool().release_unused()
        self._numbers.finish()

    def texts(self, role: str) -> Cells:
        """A column's distinct texts, by their codes."""

        def place(code: int) -> tuple[int, str]:
            rows = ((block, np.flatnonzero(block.codes[role] == code)) for block in self.blocks)
            line = next(block.lines[found[0]] for block, found in rows if len(found))
            return line, self.header.names[self._roles[role]]

        return Cells.of(self.sheet, self._texts[role], place)

    def codes(self, role: str) -> np.ndarray:
        return np.concatenate([np.empty(0, int), *(b.codes[role][:, 0] for b in self.blocks)])

    def column(self, *roles: str) -> Cells:
        """A text for each row. Several columns come one after the other."""
        lines = np.concatenate([np.empty(0, int), *(block.lines for block in self.blocks)])
        texts = [self._texts[role].take(self.codes(role)) for role in roles]

        def place(index: int) -> tuple[int, str]:
            column, row = divmod(index, len(lines))
            return lines[row], self.header.names[self._roles[roles[column]]]

        return Cells.of(self.sheet, pa.concat_arrays(texts), place)

    def numbers(self, *roles: str) -> np.ndarray:
        """`column` as numbers, NaN where missing."""
        cells = self.column(*roles).without_placeholders()
        numbers = self._numbers.read(cells)
        self._numbers.finish()
        return numbers

    def repeats(self) -> np.ndarray:
        """The rows that equal an earlier one in every column of text."""
        codes = pd.DataFrame({role: self.codes(role) for role in self._roles})
        return codes.duplicated().to_numpy()

    def _too_large(self, limit: str) -> InputError:
        return InputError(f"{self.sheet.source} is over the limit of {limit}. Read a part of it.")

    def _add(self, lines: np.ndarray, columns: list[pa.Array]) -> None:
        if not len(lines):
            return
        keys = [distinct(column) for column in columns[: len(self._roles)]]
        if not (keep := self._records(keys, columns[-1])).all():
            return self._add(lines[keep], [column.filter(keep) for column in columns])
        pairs = zip(self._roles, keys, strict=True)
        codes = {role: self._words[role].add(*key)[:, None] for role, key in pairs}
        span = range(lines[0], lines[-1] + 1)  # takes no memory
        values = self._parse(lines, columns[len(keys) :])
        self.blocks.append(Block(span if len(span) == len(lines) else lines, codes, *values))

    def _records(self, keys: list[tuple[np.ndarray, pa.Array]], last: pa.Array) -> np.ndarray:
        """The rows to keep: no header that joined exports repeat, and no row of empty texts."""
        keep, names = np.ones(len(last), bool), [self.header.names[p] for p in self._places]
        if not self._values:
            keep = np.any([pc.binary_length(t).to_numpy()[codes] for codes, t in keys], axis=0)
        if keys and self.header.line is not None:
            codes, texts = keys[0]
            first = pa.array(mark + names[0] for mark in ("", "\ufeff", '\ufeff"'))
            if len(named := pc.indices_nonzero(pc.is_in(texts, first))):
                rows = np.flatnonzero(np.isin(codes, named))
                keep[rows] &= ~pc.ends_with(as_text(last.take(rows)), names[-1]).to_numpy(False)
        return keep

    def _parse(self, lines: np.ndarray, columns: list[pa.Array]) -> tuple[np.ndarray, ...]:
        """A block's numbers, and perhaps its picks."""
        kinds = {column.type for column in columns}
        if all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in kinds):
            stored = [column.to_numpy(zero_copy_only=False) for column in columns]
            if not np.isinf(values := np.array(stored, np.float64).reshape(-1, len(lines))).any():
                return (values,)
        if len(columns) == 1 and (plain := self._numbers.read_plain(columns[0])) is not None:
            return (plain[None],)
        if len(kinds) > 1:
            columns = [column.cast(pa.string()) for column in columns]
        codes, texts = distinct(pa.concat_arrays(columns) if columns[1:] else columns[0])

        def place(index: int) -> tuple[int, str]:
            column, row = divmod(int((codes == index).argmax()), len(lines))
            return lines[row], self.header.names[self._values[column]]

        cells = Cells.of(self.sheet, texts, place).without_placeholders()
        picks = codes.reshape(len(columns), -1).astype(np.min_scalar_type(len(texts)))
        return self._numbers.read(cells), picks


def read_records(
    path: Path, spelling: Spelling, names: Mapping[str, str], *, renamable: bool = False
) -> Table:
    """A table with these names of columns, by role. Other columns count only for `repeats`.

    With `renamable`, each role is an option that names its column.
    """
    header = header_by_names(path, [[name] for name in names.values()])
    roles = {
        role: header.find(spelling.prefix + role if renamable else None, name, names.values())
        for role, name in names.items()
    }
    others = set(range(len(header.names))) - {*roles.values()}
    return Table(header, spelling, roles | {str(place): place for place in sorted(others)})


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Split the next batch on a second core while this one is parsed."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(batches, None))
        while batch := coming.result():
            coming = pool.submit(lambda: next(batches, None))
            yield batch
