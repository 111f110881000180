"""Open CSV, Parquet and xlsx files alike: the first rows as text, then columns in batches."""

import csv
import io
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from marl_grid.core.errors import InputError, suggest
from marl_grid.data.cells import as_text

TOP_ROWS = 200
TOP_CELLS = 100_000  # a very wide table shows its layout in fewer rows
BATCH_BYTES = 16 << 20  # also the longest line
BATCH_CELLS = 1 << 20
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked; a workbook is held in memory whole
SEPARATORS = "\t;|, "  # in order of trust: commas and spaces also occur inside values


@dataclass(frozen=True)
class Batch:
    lines: np.ndarray
    columns: list[pa.Array]


class Sheet(ABC):
    separator = ","
    row_word = "row"

    def __init__(self, source: str, rows: Iterator[list[str]]) -> None:
        self.source = source
        self.top: dict[int, list[str]] = {}  # the first rows that aren't empty, by line number
        for line, row in enumerate(rows, self.first_line()):
            if any(cells := [cell.strip() for cell in row]):
                self.top[line] = cells
            if len(self.top) >= min(TOP_ROWS, max(20, TOP_CELLS // (len(row) + 1))):
                break

    def first_line(self) -> int:
        return 1

    @abstractmethod
    def batches(self, start: int, width: int, wanted: Sequence[int]) -> Iterator[Batch]:
        """The wanted columns from line `start` on. Decode them under `reading`."""


def open_sheets(path: Path, name: str | None = None) -> list[Sheet]:
    """The file's table, or each sheet of a workbook unless one is named."""
    with reading(str(path)):
        path.open("rb").close()  # the system's reason is plainer than a library's
        if path.suffix.lower() in (".parquet", ".pq"):
            return [_Parquet(path)]
        if path.suffix.lower() not in (".xlsx", ".xlsm"):
            return [_Text(path)]
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES / 1e6:g} MB unpacked"
                raise InputError(f"{path} is over the limit of {limit}. Save it as CSV.")
        with CalamineWorkbook.from_path(path) as book:
            if name and name not in book.sheet_names:
                raise InputError(f"{path} has no sheet '{name}'. {suggest(name, book.sheet_names)}")
            sheets: list[Sheet] = []
            for title in [name] if name else book.sheet_names:
                cells = book.get_sheet_by_name(title, load_merged_cells=False)
                rows = cells.to_python(skip_empty_area=False)  # so that row numbers stay true
                sheets.append(_Worksheet(f"{path}, sheet '{title}'", rows))
            return sheets


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turns the libraries' complaints about a file into one message."""
    try:
        yield
    except (OSError, pa.ArrowException, csv.Error, zipfile.BadZipFile, CalamineError) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0][:200]
        if "UTF8" in reason:
            reason = "it is not UTF-8 text. Save it as CSV UTF-8"
        elif "straddl" in reason or "out of sync" in reason:
            reason = f"a quote is not closed on its line, or a line is over {BATCH_BYTES >> 20} MB"
        raise InputError(f"Cannot read {source}: {reason.rstrip('.')}.") from None


def _from_rows(lines: Sequence[int], rows: list[list[str]], wanted: Sequence[int]) -> Batch:
    columns = [[row[place] if place < len(row) else "" for row in rows] for place in wanted]
    return Batch(np.array(lines, int), [pa.array(column, pa.string()) for column in columns])


class _Text(Sheet):
    row_word = "line"

    def __init__(self, path: Path) -> None:
        self._path = path
        with io.TextIOWrapper(self._open(), "utf-8-sig", "backslashreplace") as text:
            lines = text.readlines(4 << 20)[: 50 * TOP_ROWS]
            lines += islice(text, max(0, 20 - len(lines)))
        if any("\0" in line for line in lines[:TOP_ROWS]):
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, Parquet or xlsx.")
        self.separator = _sniff([line for line in lines if line.strip()][:TOP_ROWS])
        # Allowing for line breaks inside quotes slows every line, so it waits for a sign of them.
        self._wrapped = any(line.count('"') % 2 for line in lines)
        # Line by line, so that a stray quote in a title harms nothing.
        super().__init__(str(path), (self._split(line) for line in lines))

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self._path, "gzip" if self._path.suffix.lower() == ".gz" else None)

    def _split(self, line: str, strict: bool = False) -> list[str]:
        padded = self.separator != " "
        rows = csv.reader([line], delimiter=self.separator, skipinitialspace=padded, strict=strict)
        return next(rows, [])

    def batches(self, start: int, width: int, wanted: Sequence[int]) -> Iterator[Batch]:
        uneven: list[tuple[int, str]] = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            uneven.append((row.number, row.text))
            return "skip"

        names = [str(place) for place in range(width)]
        unused = sorted(set(range(width)) - set(wanted))
        with self._open() as stream:
            reader = pyarrow.csv.open_csv(
                stream,
                # Arrow numbers the uneven rows only when it runs on one thread.
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BATCH_BYTES,
                    skip_rows=start - 1,
                    column_names=names,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=self._wrapped,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            )
            for batch in reader:
                lines = np.arange(start, start + len(batch) + len(uneven))
                if uneven:
                    lines = lines[~np.isin(lines, [line for line, _ in uneven])][: len(batch)]
                for place in unused:
                    self._refuse_swallowed_rows(batch.column(place), lines, width)
                yield Batch(lines, [batch.column(place) for place in wanted])
                start = int(lines.max(initial=start - 1)) + 1
                if passed := [row for row in uneven if row[0] < start]:
                    del uneven[: len(passed)]
                    yield self._evened(passed, width, wanted)
            yield self._evened(uneven, width, wanted)

    def _evened(self, uneven: list[tuple[int, str]], width: int, wanted: Sequence[int]) -> Batch:
        """Rows that leave out empty cells at their end, or add some."""
        rows = []
        for line, text in uneven:
            try:
                rows.append(self._split(text, strict=True))
            except csv.Error:
                raise self._unsplit(line, "a quote is not closed") from None
            if any(cell.strip() for cell in rows[-1][width:]):
                raise self._unsplit(line, f"{len(rows[-1])} cells in a table of {width} columns")
        return _from_rows([line for line, _ in uneven], rows, wanted)

    def _refuse_swallowed_rows(self, column: pa.Array, lines: np.ndarray, width: int) -> None:
        """An unclosed quote in a column that nothing parses would hide the rows after it."""
        if b"\n" not in column.buffers()[2].to_pybytes():
            return
        for row in pc.indices_nonzero(pc.match_substring(column, "\n")).to_pylist():
            if column[row].as_py().partition(b"\n")[2].count(self.separator.encode()) >= width - 1:
                raise self._unsplit(lines[row], "a quote is not closed")

    def _unsplit(self, line: int, problem: str) -> InputError:
        return InputError(
            f"{self.source}, line {line}: {problem}. Close every quote, "
            f"and put quotes round a value that contains {self.separator!r}."
        )


def _sniff(lines: list[str]) -> str:
    """The separator that most of the last lines show. The first ones may be a title."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    votes: Counter[str] = Counter()
    for line in lines[:-26:-1]:
        with suppress(csv.Error):
            votes[sniffer.sniff(line[:500], SEPARATORS).delimiter] += 1
    return max(votes, key=votes.__getitem__, default=",")


class _Parquet(Sheet):
    def __init__(self, path: Path) -> None:
        self._file = pyarrow.parquet.ParquetFile(path)
        rows = [self._file.schema_arrow.names]
        for batch in islice(self._file.iter_batches(TOP_ROWS), 1):
            columns = [
                [""] * len(batch) if pa.types.is_nested(cells.type) else as_text(cells).to_pylist()
                for cells in batch.columns
            ]
            rows += map(list, zip(*columns, strict=True))
        super().__init__(str(path), iter(rows))

    def first_line(self) -> int:
        return 0  # the names aren't a row

    def batches(self, start: int, width: int, wanted: Sequence[int]) -> Iterator[Batch]:
        names, line = [self.top[0][place] for place in wanted], 1
        stored = {name.strip(): name for name in self._file.schema_arrow.names}
        names = [stored[name] for name in names]
        for batch in self._file.iter_batches(max(BATCH_CELLS // len(names), 1000), None, names):
            yield Batch(np.arange(line, line + len(batch)), [batch[name] for name in names])
            line += len(batch)


class _Worksheet(Sheet):
    def __init__(self, source: str, rows: Sequence[Sequence[object]]) -> None:
        self._rows = rows
        super().__init__(source, ([*map(_cell_text, row)] for row in rows))

    def batches(self, start: int, width: int, wanted: Sequence[int]) -> Iterator[Batch]:
        size = BATCH_CELLS // width + 1
        for first in range(start, len(self._rows) + 1, size):
            rows = [[*map(_cell_text, row)] for row in self._rows[first - 1 : first - 1 + size]]
            yield _from_rows(range(first, first + len(rows)), rows, wanted)


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    # A workbook stores times as fractions of a day, so 00:30 may come back as 00:29:59.999.
    if isinstance(cell, datetime):
        return (cell + timedelta(seconds=0.5)).isoformat(" ", "seconds")
    if isinstance(cell, time):
        cell = datetime.combine(datetime.min, cell) - datetime.min
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell)
