"""Open CSV, Parquet and xlsx files alike: the first rows as text, then columns in batches."""

import csv
import io
import re
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, time, timedelta
from itertools import chain, islice, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from marl_grid.core.errors import InputError, suggest

TOP_ROWS = 200
TOP_CELLS = 30_000  # a very wide table shows its layout in fewer rows
BATCH_BYTES = 16 << 20  # also the longest line
BATCH_CELLS = 1 << 20
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked; a workbook is held in memory whole
SEPARATORS = "\t;|, "  # in order of trust: commas and spaces also occur inside values
type Batch = tuple[np.ndarray, list[pa.Array]]  # the rows' line numbers, and columns


class Sheet(ABC):
    separator = ","
    row_word = "row"

    def __init__(self, source: str, rows: Iterator[list[str]], first: int = 1) -> None:
        self.source = source
        self.top: dict[int, list[str]] = {}  # the first rows that aren't empty, by line number
        for line, row in enumerate(rows, first):
            if any(cells := [cell.strip() for cell in row]):
                self.top[line] = cells
            if len(self.top) >= min(TOP_ROWS, max(20, TOP_CELLS // (len(row) + 1))):
                break

    def row(self, line: int) -> str:
        return f"{self.row_word} {line}"

    def at(self, line: int) -> str:
        return f"{self.source}, {self.row(line)}"

    @abstractmethod
    def batches(self, start: int, width: int, wanted: Sequence[int]) -> Iterator[Batch]:
        """The wanted columns from line `start` on. Decode them under `reading`."""


def open_sheets(path: Path, name: str | None = None, keys: Collection[str] = ()) -> list[Sheet]:
    """The file's table, or each sheet of a workbook unless one is named.

    `keys` are those of the columns' names, if known. They show a text file's separator.
    """
    with reading(str(path)):
        path.open("rb").close()  # the system's reason is plainer than a library's
        if path.suffix.lower() in (".parquet", ".pq"):
            return [_Parquet(path)]
        if path.suffix.lower() not in (".xlsx", ".xlsm"):
            return [_Text(path, keys)]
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


def name_key(name: str) -> str:
    """What is left of a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def as_text(column: pa.Array) -> pa.Array:
    # Arrow leaves the quotes on a value that has a space before them.
    return pc.ascii_trim(column.cast(pa.string(), safe=False).fill_null(""), ' \t\r\n"')


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turns the libraries' complaints about a file into one message."""
    try:
        yield
    except (OSError, pa.ArrowException, csv.Error, zipfile.BadZipFile, CalamineError) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0][:200]
        if "UTF8" in reason or "columns, got" in reason:  # an uneven row that Arrow can't decode
            reason = "it is not UTF-8 text. Save it as CSV UTF-8"
        elif "straddl" in reason or "out of sync" in reason:
            reason = f"a quote is not closed on its line, or a line is over {BATCH_BYTES >> 20} MB"
        raise InputError(f"Cannot read {source}: {reason.rstrip('.')}.") from None


def _columns(rows: list[list[str]], wanted: Iterable[int]) -> list[pa.Array]:
    columns = ([row[place] if place < len(row) else "" for row in rows] for place in wanted)
    return [pa.array(column, pa.binary()) for column in columns]


class _Text(Sheet):
    row_word = "line"

    def __init__(self, path: Path, keys: Collection[str]) -> None:
        self._path = path
        with io.TextIOWrapper(self._open(), "utf-8-sig", "backslashreplace") as text:
            lines = text.readlines(4 << 20)[: 50 * TOP_ROWS]
            lines += islice(text, max(0, 20 - len(lines)))
        if any("\0" in line for line in lines[:TOP_ROWS]):
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, Parquet or xlsx.")
        self.separator = _sniff([line for line in lines if line.strip()][:TOP_ROWS], keys)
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
        if start > max(self.top):  # Arrow refuses to skip all there is
            return
        uneven: list[tuple[int, str]] = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            uneven.append((row.number, row.text))
            return "skip"

        names = [str(place) for place in range(width)]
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
            breaks = 0  # inside values, so far. Arrow numbers rows, and people look for lines
            for batch in chain(reader, [pa.RecordBatch.from_pylist([], reader.schema)]):
                columns, rows = batch.columns, np.arange(start, start + len(batch))
                if uneven:
                    columns, rows = self._with_uneven(columns, uneven, start, breaks)
                inside = self._line_breaks(columns, rows + breaks)
                yield rows + breaks + inside[:-1], [columns[place] for place in wanted]
                start, breaks = start + len(rows), breaks + int(inside[-1])

    def _with_uneven(
        self, columns: list[pa.Array], uneven: list[tuple[int, str]], start: int, breaks: int
    ) -> tuple[list[pa.Array], np.ndarray]:
        """Put back in place the rows that leave out empty cells at their end, or add some."""
        width, end, rows, places = len(columns), start + len(columns[0]), [], []
        for number, text in uneven:
            if number > end:  # Arrow has read on into the next batch
                break
            try:
                rows.append(self._split(text, strict=True))
            except csv.Error:
                raise self._unsplit(number + breaks, "a quote is not closed") from None
            if any(cell.strip() for cell in rows[-1][width:]):
                problem = f"{len(rows[-1])} cells in a table of {width} columns"
                raise self._unsplit(number + breaks, problem)
            places.append(number - end + len(columns[0]))
            end += 1
        del uneven[: len(rows)]
        even = np.arange(len(columns[0]))
        order = np.insert(even, places, len(even) + np.arange(len(rows)))
        pairs = zip(columns, _columns(rows, range(width)), strict=True)
        return [pa.concat_arrays(pair).take(order) for pair in pairs], np.arange(start, end)

    def _line_breaks(self, columns: list[pa.Array], lines: np.ndarray) -> np.ndarray:
        """How many there are inside values before each row, and lastly in all."""
        breaks, separators = np.zeros((2, len(lines) + 1), int)
        for column in columns:
            if np.frombuffer(column.buffers()[2], np.uint8).min(initial=255) <= ord("\n"):
                breaks[1:] += (own := pc.count_substring(column, "\n").to_numpy())
                # A comma in prose has a space and a word after it.
                prose = pc.count_substring(column, self.separator + " ").to_numpy()
                marks = pc.count_substring(column, self.separator).to_numpy() - prose
                separators[1:] += (own > 0) * marks
        # An unclosed quote would hide the rows after it in one value.
        if (swallowed := separators[1:] >= max(len(columns) - 1, 1)).any():
            row = swallowed.argmax()
            raise self._unsplit(lines[row] + breaks[: row + 1].sum(), "a quote is not closed")
        return breaks.cumsum()

    def _unsplit(self, line: int, problem: str) -> InputError:
        return InputError(
            f"{self.at(line)}: {problem}. Close every quote, "
            f"and put quotes round a value that contains {self.separator!r}."
        )


def _sniff(lines: list[str], keys: Collection[str]) -> str:
    """The separator between known names, or else in the last lines, which are no title."""
    votes: Counter[str] = Counter()
    for mark, line in product(SEPARATORS.strip(" "), lines if keys else []):
        votes[mark] = max(votes[mark], sum(name_key(cell) in keys for cell in line.split(mark)))
    if max(votes.values(), default=0) < 2:
        votes, sniffer = Counter(), csv.Sniffer()
        sniffer.preferred = list(SEPARATORS)
        for line in lines[:-26:-1]:
            with suppress(csv.Error):
                votes[sniffer.sniff(line[:500], SEPARATORS).delimiter] += 1
    return max(votes, key=votes.__getitem__, default=",")


class _Parquet(Sheet):
    def __init__(self, path: Path) -> None:
        self._file = pyarrow.parquet.ParquetFile(path)
        rows = [self._file.schema_arrow.names]
        for batch in islice(self._file.iter_batches(TOP_ROWS), 1):
            flat = (pa.nulls(len(c)) if pa.types.is_nested(c.type) else c for c in batch.columns)
            rows += map(list, zip(*(as_text(column).to_pylist() for column in flat), strict=True))
        super().__init__(str(path), iter(rows), first=0)  # the names aren't a row

    def batches(self, start: int, width: int, wanted: Sequence[int]) -> Iterator[Batch]:
        names, line = [self._file.schema_arrow.names[place] for place in wanted], 1
        for batch in self._file.iter_batches(max(BATCH_CELLS // len(names), 1000), None, names):
            yield np.arange(line, line + len(batch)), [batch[name] for name in names]
            line += len(batch)


class _Worksheet(Sheet):
    def __init__(self, source: str, rows: Sequence[Sequence[object]]) -> None:
        self._rows = rows
        super().__init__(source, ([*map(_cell_text, row)] for row in rows))

    def batches(self, start: int, width: int, wanted: Sequence[int]) -> Iterator[Batch]:
        size = BATCH_CELLS // width + 1
        for first in range(start, len(self._rows) + 1, size):
            rows = [[*map(_cell_text, row)] for row in self._rows[first - 1 : first - 1 + size]]
            yield first + np.arange(len(rows)), _columns(rows, wanted)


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
