"""Find the header of a delimited file and read the named columns as text."""

import csv
import gzip
import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from marl_grid.core.errors import InputError, suggest
from marl_grid.data.cells import MISSING, Cells, name_key

MAX_BYTES = 500_000_000
MAX_LINES = 5_000_000
HEADER_LINES = 100


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    cells: pd.DataFrame  # stripped text, "" where missing; the index is the line number
    repeated: np.ndarray  # rows that equal an earlier one in every column of the file

    def column(self, *names: str) -> Cells:
        """The named columns, one after the other."""

        def place(index: int) -> tuple[str, str]:
            column, row = divmod(index, len(self.cells))
            return f"line {self.cells.index[row]}", names[column]

        texts = np.concatenate([self.cells[name].to_numpy() for name in names])
        return Cells(str(self.path), pa.array(texts, pa.string()), place)


def read_table(path: Path, columns: Mapping[str, str]) -> Table:
    """`columns` maps the config key that names a column to that name."""
    # Stray bytes, such as an accent in a driver's name, must not block the columns that we read.
    text = io.TextIOWrapper(io.BytesIO(_read_bytes(path)), "utf-8-sig", "backslashreplace")
    top = [line[:10_000] for line in islice(text, HEADER_LINES)]
    header_line, separator, header = _find_header(path, top, columns)
    keys = [name_key(cell) for cell in header]
    places = {name: keys.index(name_key(name)) for name in columns.values()}
    cells: dict[str, list[str]] = {name: [] for name in places}
    lines, fingerprints = [], []
    text.seek(0)
    body = islice(text, header_line, None)
    # Strict, or an unclosed quote would swallow the rows after it.
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for raw in reader:
            row = [cell.strip() for cell in raw] + [""] * (len(header) - len(raw))
            if any(row[len(header) :]):
                raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
            if any(row) and row != header:  # joined exports repeat their header
                lines.append(line)
                fingerprints.append(hash(tuple(row[: len(header)])))
                for name, place in places.items():
                    cells[name].append("" if row[place].lower() in MISSING else row[place])
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: cannot split the row ({error}). Close every quote, "
            f"and put quotes round a value that contains {separator!r}."
        ) from None
    frame = pd.DataFrame(cells, index=lines, dtype=object)
    return Table(path, separator, frame, pd.Index(fingerprints).duplicated())


def _read_bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None
    if len(data) > MAX_BYTES or max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        limits = f"{MAX_BYTES / 1e6:g} MB unpacked or {MAX_LINES:,} lines"
        raise InputError(f"{path} is over the limit of {limits}. Cut it to a shorter period.")
    return data


def _find_header(
    path: Path, top: list[str], columns: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The line number, separator and cells of the row that names most of the columns."""
    wanted = {name_key(name) for name in columns.values()}

    def likeness(row: list[str]) -> tuple[int, int]:
        return len(wanted & set(map(name_key, row))), sum(cell[:1].isalpha() for cell in row)

    candidates = [
        (number, mark, [cell.strip() for cell in row])
        for number, line in enumerate(top, 1)
        for mark in ",;\t|"
        for row in csv.reader([line], delimiter=mark, skipinitialspace=True)
        if line.strip()
    ]
    if not candidates:
        raise InputError(f"{path} is empty.")
    if "\0" in "".join(top):
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    number, separator, header = max(candidates, key=lambda candidate: likeness(candidate[2]))
    for option, name in columns.items():
        count = [name_key(cell) for cell in header].count(name_key(name))
        if count > 1:
            raise InputError(f"{path}, line {number}: {count} columns are named '{name}'.")
        if count == 0:
            others = [c[:60] for c in header[:50] if c and name_key(c) not in wanted]
            raise InputError(
                f"{path} has no column '{name}' in its header (line {number}). "
                f"Set {option} to the column's name. {suggest(name, others or header)}"
            )
    return number, separator, header
