"""Parse columns of dates with times of day."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Literal

import numpy as np
import pandas as pd

from marl_grid.data.table import Table

DateOrder = Literal["day-first", "month-first"]

# Days and times of day recur, so splitting the stamp lets us parse each of them only once.
_STAMP = re.compile(
    r"(.{5,40}?)(?:T|,?\s+)(\d\d?[:.]\d\d(?:[:.]\d\d)?)(?:[.,]\d+)?\s*([AP]M)?"
    r"\s*(Z|UTC|GMT)?([+-](?:0\d|1[0-4])(?::?[0-5]\d)?)?",
    re.IGNORECASE,
)
_NAMED_DAYS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"]
_ORDERED_DAYS = {"day-first": ["%d %m %Y", "%d %m %y"], "month-first": ["%m %d %Y", "%m %d %y"]}
_EPOCH = datetime(1970, 1, 1)
_NOT_A_STAMP = "is not a date with a time of day, such as 2024-01-31 18:05 or 31/01/2024 18:05."


def parse_stamps(
    table: Table, columns: Sequence[str], dates: DateOrder | None, option: str
) -> tuple[np.ndarray, np.ndarray]:
    """Wall-clock times and the instants they stand for, as datetime64[s] by column and row.

    Missing cells are NaT. The columns share one date order, which the config key `option` sets.
    """
    day_first, month_first, offset = np.stack([_read(table, name) for name in columns], axis=1)
    present = np.stack([(table.cells[name] != "").to_numpy() for name in columns])
    not_day, not_month = present & np.isnan(day_first), present & np.isnan(month_first)

    def refuse(bad: np.ndarray, problem: str) -> None:
        for name, rows in zip(columns, bad, strict=True):
            table.refuse(name, rows, problem)

    if dates:
        refuse(not_day if dates == "day-first" else not_month, f"is not {dates}, as {option} says.")
    elif not_day.any():
        line = table.cells.index[not_day.any(axis=0).argmax()]
        refuse(not_month, f"is day-first, but line {line} is month-first. Use one of the two.")
        dates = "month-first"
    elif not not_month.any():
        problem = f"reads as two dates. Set {option} to day-first or month-first."
        refuse(present & (day_first != month_first), problem)
    if not np.isnan(offset).all():
        refuse(present & np.isnan(offset), "has no UTC offset, but other times in the file do.")
    wall = month_first if dates == "month-first" else day_first
    return wall.astype("datetime64[s]"), (wall - np.nan_to_num(offset)).astype("datetime64[s]")


def _read(table: Table, column: str) -> np.ndarray:
    """Three rows of seconds: the stamps read day-first, read month-first, and their offsets."""
    day_of, clock_of, offset_of = cache(_day), cache(_clock), cache(_offset)
    texts = table.cells[column].to_numpy()
    # The usual spelling is parsed in bulk. pandas would take "now" and "today" for stamps too.
    usual = pd.to_datetime(texts, format="%Y-%m-%d %H:%M:%S", errors="coerce", cache=False)
    wall = (usual.to_numpy("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    seconds = np.column_stack([wall, wall, np.full_like(wall, np.nan)])
    rest = (usual.isna() | (texts == "now") | (texts == "today")) & (texts != "")
    for row in np.flatnonzero(rest).tolist():
        try:
            if not (match := _STAMP.fullmatch(texts[row])):
                raise ValueError(texts[row])
            day, clock, half, utc, offset = match.groups()
            (day_first, month_first), time = day_of(day), clock_of(clock, half)
        except ValueError:
            raise table.error(column, row, _NOT_A_STAMP) from None
        seconds[row] = day_first + time, month_first + time, offset_of(utc, offset)
    return seconds.T


def _day(text: str) -> tuple[float, float]:
    """Midnight read day-first and month-first; NaN for a reading that gives no date."""
    words = " ".join(re.split(r"[-/.,\s]+", text)).strip()
    midnights = dict.fromkeys(_ORDERED_DAYS, np.nan)
    for order, layouts in _ORDERED_DAYS.items():
        for layout in _NAMED_DAYS if re.search("[A-Za-z]", text) else ["%Y %m %d", *layouts]:
            with suppress(ValueError):
                midnights[order] = (datetime.strptime(words, layout) - _EPOCH).total_seconds()
                break
    # 19-11-28 is as likely to start with its year as to end with it.
    if np.isnan([*midnights.values()]).all() or re.fullmatch(r"\d\d-\d\d-\d\d", text):
        raise ValueError(text)
    return midnights["day-first"], midnights["month-first"]


def _clock(text: str, half: str | None) -> float:
    hour, minute, second = map(int, [*re.split("[:.]", text), "0"][:3])
    if max(minute, second) > 59 or (hour, minute, second) > ((12, 59, 59) if half else (24, 0, 0)):
        raise ValueError(text)
    if half:
        hour = hour % 12 + (12 if half.upper() == "PM" else 0)
    return hour * 3600 + minute * 60 + second


def _offset(utc: str | None, offset: str | None) -> float:
    if not offset:
        return 0.0 if utc else np.nan
    return int(offset[:3]) * 3600 + int(offset[0] + (offset[3:].lstrip(":") or "0")) * 60
