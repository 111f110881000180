"""Parse numbers written with decimal points or decimal commas."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.table.cells import Cells, Spelling

_NAMES = {".": "point", ",": "comma"}


class NumberReader:
    """Reads a file's numbers in batches, all with one decimal mark."""

    def __init__(self, spelling: Spelling, separator: str) -> None:
        self._mark, self._separator = spelling.decimal, separator
        self._option = f"{spelling.prefix}decimal"
        self._problem = f"does not have the decimal mark '{self._mark}' that {self._option} sets."
        self._plain = True
        self._doubt: InputError | None = None
        self._as_comma: list[tuple[np.ndarray, np.ndarray]] = []

    def read(self, cells: Cells) -> np.ndarray:
        """The texts as numbers, NaN where missing. `finish` may correct them in place."""
        present = cells.present
        if self._mark:
            numbers = _read(cells.texts, self._mark)
            if not (present & np.isnan(numbers)).any():
                return numbers
        point, comma = (_read(cells.texts, mark) for mark in ".,")
        not_point, not_comma = present & np.isnan(point), present & np.isnan(comma)
        cells.refuse(not_point & not_comma, "is not a finite number.")
        if not self._mark and (not_point | not_comma).any():
            self._mark, other = (",", ".") if not_point.any() else (".", ",")
            row = cells.first_row(not_point if not_point.any() else not_comma)
            self._problem = (
                f"has a decimal {_NAMES[other]}, but {row} has a decimal {_NAMES[self._mark]}. "
                "Use one of the two."
            )
        if self._mark:
            cells.refuse(not_point if self._mark == "." else not_comma, self._problem)
            return point if self._mark == "." else comma

        doubtful = present & (point != comma)
        if doubtful.any():
            self._as_comma.append((point, comma))
        if self._separator == ",":  # a comma-separated file doesn't group thousands with points
            doubtful &= point > comma
        if doubtful.any() and not self._doubt:
            fix = f"Set {self._option}=point or {self._option}=comma."
            problem = f"may have a decimal mark or a thousands mark. {fix}"
            self._doubt = cells.error(int(doubtful.argmax()), problem)
        return point

    def read_plain(self, column: pa.Array) -> np.ndarray | None:
        """A quicker way for text that is all plain numbers, once the mark is a point."""
        if self._mark == "." and self._plain:
            try:
                if np.isfinite(numbers := column.cast(pa.float64()).to_numpy(False)).all():
                    return numbers
            except pa.ArrowInvalid:
                self._plain = False  # a failed cast is slow, and the next would fail as well
        return None

    def finish(self) -> None:
        """Settle the numbers that came before any had shown the mark."""
        if self._doubt and not self._mark:
            raise self._doubt
        if self._mark == ",":
            for numbers, as_comma in self._as_comma:
                numbers[:] = as_comma


def _read(texts: pa.Array, decimal: str) -> np.ndarray:
    """Each text as a finite number with this decimal mark, or NaN."""
    other = "," if decimal == "." else "."
    numbers = None
    if not pc.any(pc.match_substring(texts, other)).as_py():
        with suppress(pa.ArrowInvalid):  # plain numbers need no pattern, which is far slower
            numbers = _floats(texts, pc.not_equal(texts, ""), decimal)
    if numbers is None:
        group = rf"[{other}\s\p{{Zs}}'’]"
        whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
        number = rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"
        plain = pc.replace_substring_regex(texts, group, "")
        numbers = _floats(plain, pc.match_substring_regex(texts, number), decimal)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _floats(texts: pa.Array, usable: pa.Array, decimal: str) -> np.ndarray:
    pointed = texts if decimal == "." else pc.replace_substring(texts, ",", ".")
    return pc.if_else(usable, pointed, "nan").cast(pa.float64()).to_numpy()
