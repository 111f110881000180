"""Parse a column of numbers written with decimal points or decimal commas."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from marl_grid.data.table import Table

DecimalMark = Literal[".", ","]


def parse_numbers(
    table: Table, column: str, decimal: DecimalMark | None, option: str
) -> np.ndarray:
    """Finite floats, NaN where missing. `option` is the config key that sets `decimal`."""
    codes, texts = pd.factorize(table.cells[column])
    present = (texts != "")[codes]
    point, comma = (_read(texts, mark)[codes] for mark in ".,")
    not_point, not_comma = present & ~np.isfinite(point), present & ~np.isfinite(comma)
    table.refuse(column, not_point & not_comma, "is not a finite number.")
    if decimal:
        problem = f"does not have the decimal mark '{decimal}' that {option} sets."
        table.refuse(column, not_point if decimal == "." else not_comma, problem)
        return point if decimal == "." else comma
    if not_point.any():
        line = table.cells.index[not_point.argmax()]
        problem = f"has a decimal point, but line {line} has a decimal comma. Use one of the two."
        table.refuse(column, not_comma, problem)
        return comma
    if not not_comma.any():
        doubtful = present & (point != comma)
        if table.separator == ",":  # a comma-separated file doesn't group thousands with points
            doubtful &= point > comma
        problem = f"may have a decimal mark or a thousands mark. Set {option} to '.' or ','."
        table.refuse(column, doubtful, problem)
    return point


def _read(texts: pd.Index, decimal: str) -> np.ndarray:
    """Each text as a number with this decimal mark, or NaN."""
    group = rf"[{',' if decimal == '.' else '.'}\s'’]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    number = re.compile(rf"[+-]?(?=[.,]?\d){whole}([{decimal}]\d*)?([eE][+-]?\d+)?")
    plain = (
        re.sub(group, "", text).replace(",", ".") if number.fullmatch(text) else "nan"
        for text in texts
    )
    return np.fromiter(map(float, plain), np.float64)
