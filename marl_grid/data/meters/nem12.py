"""Australia's NEM12: a 200 record names a channel, and each 300 record holds one of its days."""

import re
from collections.abc import Iterator
from itertools import pairwise

from marl_grid.core.errors import InputError
from marl_grid.data.table.cells import MISSING
from marl_grid.data.table.sheets import TextSheet

_FLOWS = {"E": "import", "B": "export", "N": "net"}


def is_nem12(sheet: TextSheet) -> bool:
    starts = [",".join(row[:2]).upper() for row in sheet.top.values()]
    if "100,NEM13" in starts:
        raise InputError(f"{sheet.source} is NEM13, which has no intervals. Ask for NEM12.")
    headless = any(re.fullmatch(r"200,\w+ 300,\d{8}", " ".join(two)) for two in pairwise(starts))
    return "100,NEM12" in starts or headless


def nem12_rows(sheet: TextSheet) -> Iterator[tuple]:
    """Meter, start, value, channel and unit."""
    channel: list[str] = []
    day: list[list[str]] = []  # a 300 record, and the 400 records that qualify it
    start = 0
    for line, row in sheet.rows():
        kind = row[0] if row else ""
        if day and kind in ("200", "300"):
            yield from _day(sheet, start, channel, day)
            day = []
        row += [""] * 6  # spreadsheets drop empty cells at the end
        if kind == "200":
            channel = row
        elif kind == "300":
            day, start = [row], line
        elif kind == "400" and day:
            day.append(row)
        elif channel and kind not in ("", "100", "500", "900") and any(row[1:]):
            raise InputError(f"{sheet.at(line)}: is no NEM12 record, such as 200 or 300.")
    if day:
        yield from _day(sheet, start, channel, day)


def _day(sheet: TextSheet, line: int, channel: list[str], day: list[list[str]]) -> Iterator[tuple]:
    from nemreader.nem_reader import parse_nem12_rows  # slow to import

    day[0] = [cell.replace(",", ".") for cell in day[0]]
    try:
        (meter, suffixes), *_ = parse_nem12_rows([channel, *day, ["900"]]).readings.items()
        (suffix, readings), *_ = suffixes.items()
    except ValueError, AttributeError, ArithmeticError:
        readings = []
    # The library passes over a day with too few values, and takes text for a blank.
    texts = zip(readings, day[0][2:], strict=False)
    wrong = any(one.read_value is None and text.lower() not in MISSING for one, text in texts)
    if not readings or wrong or not re.fullmatch(r"[A-Za-z]\d*", day[0][2 + len(readings)]):
        raise InputError(
            f"{sheet.at(line)}: this 300 record doesn't fit the 200 record above it. It needs a "
            "date such as 20240131, a number for each interval, and a quality flag."
        )
    flow = _FLOWS.get(suffix[:1].upper())
    name = f"{flow} register {suffix[1:]}" if flow else suffix
    for one in readings:
        value = None if one.quality_method in ("N", "n") else one.read_value
        # The market's time is that of Brisbane all year.
        yield meter, f"{one.t_start}+10:00", value, name, one.uom
