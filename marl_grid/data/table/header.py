"""Find a table under any title rows, and tell what each of its columns holds."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Literal

import numpy as np

from marl_grid.core.errors import InputError, suggest
from marl_grid.data.table.cells import MISSING
from marl_grid.data.table.sheets import Sheet, name_key, open_sheets
from marl_grid.data.table.stamps import DAY, read_stamp, time_of_day

Kind = Literal["empty", "number", "date", "stamp", "clock", "text"]
DATED = ("date", "stamp")
TIMED: tuple[Kind, ...] = ("date", "stamp", "clock")

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,\s'’]*([eE][+-]?\d+)?")
_UNIX = re.compile(r"1\d{9}(\d{3})?")
_COMPACT_DAY = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_DAY_AND_SLOT = re.compile(r"\d{5}")


class _NoTable(InputError):
    """Nothing looks like readings. The message quotes no cell: it could be a personal detail."""


@dataclass(frozen=True)
class Header:
    sheet: Sheet
    names: list[str]  # numbers from 1, where the file has no header
    line: int | None
    start: int  # the first line of the body
    sample: list[list[str]]  # the first cells of each column
    kinds: list[Kind]

    def error(self, problem: str) -> InputError:
        where = self.sheet.at(self.line) if self.line else self.sheet.source
        return InputError(f"{where}: {problem}")

    def named(self, known: Sequence[str], skip: Collection[int] = ()) -> int | None:
        """The column with the first of the `known` names, which are keys."""
        keys = {name_key(name): place for place, name in enumerate(self.names) if place not in skip}
        return next((keys[key] for key in known if key in keys), None)

    def find(self, option: str | None, name: str, taken: Collection[str] = ()) -> int:
        """The column that an option names. The names in `taken` are not suggested instead."""
        found = [place for place, own in enumerate(self.names) if own == name] or [
            place for place, own in enumerate(self.names) if name_key(own) == name_key(name)
        ]
        if len(found) > 1:
            raise self.error(f"{len(found)} columns are named '{name}'.")
        if not found:
            others = [n[:60] for n in self.names[:50] if name_key(n) not in map(name_key, taken)]
            hint = suggest(name, filter(None, others or self.names[:50]))
            fix = f"Set {option}=NAME." if option else "Give the column that name."
            raise self.error(f"the header has no column '{name}'. {fix} {hint}")
        return found[0]

    def only(self, option: str, role: str, places: list[int], other_way: str = "") -> int | None:
        """The one column among `places`, if any."""
        if len(places) > 1:
            names = ", ".join(f"'{self.names[place][:60]}'" for place in places[:8])
            fix = f"Set {option}=NAME{other_way}."
            raise self.error(f"several columns could hold the {role} ({names}). {fix}")
        return places[0] if places else None


@lru_cache(maxsize=10_000)
def kind_of(text: str) -> Kind:
    if text.lower() in MISSING:
        return "empty"
    if text.replace(".", "", 1).isdigit():  # most cells, and no need to try them as dates
        return "number"
    with suppress(ValueError):
        return "stamp" if np.fmax(*read_stamp(text)[:2]) % DAY else "date"
    if ":" in text and not np.isnan(time_of_day(text)):
        return "clock"
    return "number" if _NUMBER.fullmatch(text) else "text"


def header_by_names(
    path: Path, columns: Sequence[Sequence[str]], sheet_name: str | None = None
) -> Header:
    """The first row that names most of the columns, each of which has a list of possible names."""
    wanted = [set(map(name_key, names)) for names in columns]

    def likeness(row: list[str]) -> tuple[int, int]:
        keys = set(map(name_key, row))
        return sum(bool(keys & names) for names in wanted), sum(c[:1].isalpha() for c in row)

    sheets = open_sheets(path, sheet_name, keys=set().union(*wanted))
    rows = [(sheet, n, row) for sheet in sheets for n, row in enumerate(sheet.top.values())]
    if not rows:
        raise InputError(f"{path} is empty.")
    sheet, header, _ = max(rows, key=lambda found: likeness(found[2]))
    kinds = [[*map(kind_of, row)] for row in sheet.top.values()]
    return _header(sheet, kinds, header, header + 1)


def header_by_times(path: Path, sheets: list[Sheet], time_names: set[str]) -> Header:
    """The header of a file's table of times and numbers, whatever its names, or if it has none.

    `time_names` are the keys of names under which whole numbers may be Unix times or dates. A
    workbook may have notes on other sheets.
    """
    found, failures = [], []
    for sheet in sheets:
        try:
            found.append(_sheets_header(sheet, time_names))
        except _NoTable as failure:
            failures.append(failure)
    if len(found) > 1:
        names = (header.sheet.source.removeprefix(f"{path}, ") for header in found[:2])
        raise InputError(f"{path} has readings in {' and '.join(names)}. Set sheet=NAME.")
    if not found:
        raise InputError(str(failures[0]))
    return found[0]


def _sheets_header(sheet: Sheet, time_names: set[str]) -> Header:
    if not sheet.top:
        raise _NoTable(f"{sheet.source} is empty.")
    rows = list(sheet.top.values())
    kinds = [[kind_of(cell) for cell in row] for row in rows]
    _mark_numeric_times(rows, kinds, time_names)
    found = _times_across(kinds) or _coded_times(rows, kinds) or _times_down(rows, kinds)
    if not found:
        raise _NoTable(
            f"{sheet.source} has no table of readings in its first {len(rows)} rows: no column of "
            "dates beside numbers, and no header of dates or times. Write dates as 2024-01-31 "
            "or 31/01/2024, and times as 18:30, not as a spreadsheet's serial numbers."
        )
    return _header(sheet, kinds, *found)


def _header(sheet: Sheet, kinds: list[list[Kind]], header: int | None, body: int) -> Header:
    """`header` and `body` count the rows of `sheet.top`."""
    lines, rows = list(sheet.top), list(sheet.top.values())
    above = [] if header is None else rows[header]
    # Separators after the last column are harmless. Values there are caught row by row.
    usual = Counter(map(len, rows[body:] or [above])).most_common(1)[0][0]
    filled = any(cell for row in rows[body:] for cell in row[len(above) :])
    width = len(above) if above and filled else max(usual, len(above))
    names = [*above, *[""] * (width - len(above))] if above else [*map(str, range(1, width + 1))]
    sample = [[*column] for column in zip_longest(names, *rows[body:], fillvalue="")][:width]
    seen = [*zip_longest(["empty"] * width, *kinds[body:], fillvalue="empty")][:width]
    line = None if header is None else lines[header]
    start = lines[body] if rows[body:] else lines[-1] + 1
    columns = [column[1:] for column in sample]
    return Header(sheet, names, line, start, columns, [*map(_column_kind, seen)])


def _column_kind(seen: tuple) -> Kind:
    counts: Counter[Kind] = Counter(
        "date" if kind == "stamp" else kind for kind in seen if kind != "empty"
    )
    kind = max(counts, key=lambda kind: (counts[kind], kind != "text")) if counts else "empty"
    return "stamp" if kind == "date" and "stamp" in seen else kind


def _filled(row: list[Kind]) -> int:
    return len(row) - row.count("empty")


def _mark_numeric_times(rows: list[list[str]], kinds: list[list[Kind]], names: set[str]) -> None:
    places: list[int] = []
    for row, seen in zip(rows, kinds, strict=True):
        for place in places:
            if place < len(row) and _UNIX.fullmatch(row[place]):
                seen[place] = "stamp"
            elif place < len(row) and _COMPACT_DAY.fullmatch(row[place]):
                seen[place] = "date"
        texts = (place for place, kind in enumerate(seen) if kind == "text")
        places = [place for place in texts if name_key(row[place]) in names] or places


def _times_across(kinds: list[list[Kind]]) -> tuple[int, int] | None:
    """A header of dates or times of day: the fullest row, with no times under its own."""
    fullest = max(map(_filled, kinds))
    for index, row in enumerate(kinds[:-1]):
        places = [place for place, kind in enumerate(row) if kind in TIMED]
        if len(places) > 1 and "number" not in row and _filled(row) >= fullest - 1:
            below = [other for other in kinds[index + 1 :] if other != row]
            under = Counter(other[p] for other in below for p in places if p < len(other))
            if under["number"] > under["text"] and not any(under[kind] for kind in TIMED):
                return index, index + 1
    return None


def _times_down(rows: list[list[str]], kinds: list[list[Kind]]) -> tuple[int | None, int] | None:
    """Rows with a date and a number, under the fullest row that has no date."""
    shapes = [tuple(place for place, kind in enumerate(row) if kind in DATED) for row in kinds]
    dated = [index for index, shape in enumerate(shapes) if shape]
    if not dated:
        return None
    usual = Counter(shapes[index] for index in reversed(dated)).most_common(1)[0][0]
    body = [index for index in dated if shapes[index] == usual]
    body = [index for index in body if "number" in kinds[index]] or body
    # One dated row alone may be part of the title, as in "Exported, 2024-01-31, 2 meters".
    first = next((a for a, b in pairwise(body) if b == a + 1), body[-1])
    undated = [index for index in reversed(range(first)) if not shapes[index]]
    # A header names every column of numbers, except perhaps one that counts the rows.
    numbers = {place for place, kind in enumerate(kinds[first]) if kind == "number"}
    spare = _filled(kinds[first]) > 3 or 0 in numbers
    named = [i for i in undated if sum(not any(rows[i][p : p + 1]) for p in numbers) <= spare]
    named = [i for i in named if sum(map(bool, rows[i])) >= len(numbers)]
    if named and ("number" in kinds[first] or len(body) > 2):
        best = max(named, key=lambda i: (sum(map(bool, rows[i])), kinds[i].count("text")))
        header = rows.index(rows[best])  # joined exports repeat it
        return header, header + 1
    start = next(index for index in dated if shapes[index] == usual)
    return (None, start) if "number" in kinds[first] else None


def _coded_times(rows: list[list[str]], kinds: list[list[Kind]]) -> tuple[None, int] | None:
    """The Irish trial's rows: a meter, five digits for the day and slot, and a value."""
    coded = [
        index
        for index, row in enumerate(rows)
        if len(row) > 2 and not any(row[3:]) and _DAY_AND_SLOT.fullmatch(row[1])
    ]
    last = kinds[coded[-1]] if len(coded) * 2 >= len(rows) else None
    if not last or last[0] != "number" or last[2] in DATED:
        return None
    # Spreadsheets' serial dates have five digits too, but they don't keep to a day's 50 slots.
    slots = [int(rows[index][1][3:]) for index in coded]
    named = coded[0] > 0 and "date" in "".join(rows[coded[0] - 1][1:2]).lower()
    return None if named or np.mean([0 < s <= 50 for s in slots]) < 0.9 else (None, coded[0])
