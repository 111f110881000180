"""Parse dates and times of day, as seconds from 1970."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.data.options import DateOrder
from marl_grid.data.table.cells import Cells, Spelling

HOUR, DAY = 3600, 86_400

_TIME = r"(\d\d?[:.]\d\d(?:[:.]\d\d)?)(?:[.,]\d+)?\s*([AP]M)?"
_ZONE = r"\s*(Z|UTC|GMT)?\s*([+-](?:0\d|1[0-4])(?::?[0-5]\d)?)?"
# Days and times of day recur, so splitting the stamp lets us parse each of them only once.
_STAMP = re.compile(rf"(.{{5,40}}?)(?:(?:T|,?\s+){_TIME}{_ZONE})?", re.IGNORECASE)
_CLOCK = re.compile(rf"{_TIME}(\s*(?:-|–|to)\s*\d\d?:\d\d\s*(?:[AP]M)?)?", re.IGNORECASE)
_NAMED_DAYS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d"]
_ORDERED_DAYS = {"day-first": ["%d %m %Y", "%d %m %y"], "month-first": ["%m %d %Y", "%m %d %y"]}
_EPOCH = datetime(1970, 1, 1)


def parse_stamps(
    cells: Cells, spelling: Spelling, *, usual: DateOrder | None = None, need_time: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Wall-clock times and their UTC offsets in seconds, NaN where the cell has none.

    The cells share one date order, which is `usual` if nothing shows it.
    """
    present, dates, option = cells.present, spelling.dates, f"{spelling.prefix}dates"
    if cells.match(r"^(\d{10}(\d{3})?)?$").all():
        digits = pc.if_else(present, pc.utf8_slice_codeunits(cells.texts, 0, 10), "nan")
        return digits.cast(pa.float64()).to_numpy(), np.zeros(len(present))
    day_first, month_first, offset = _read(cells, need_time)
    not_day, not_month = present & np.isnan(day_first), present & np.isnan(month_first)
    if dates:
        bad = not_day if dates == "day-first" else not_month
        cells.refuse(bad, f"is not {dates}, as {option} says.")
    elif not_day.any():
        row = cells.first_row(not_day)
        cells.refuse(not_month, f"is day-first, but {row} is month-first. Use one of the two.")
        dates = "month-first"
    elif not not_month.any() and not (dates := usual):
        problem = f"reads as two dates. Set {option}=day-first or {option}=month-first."
        cells.refuse(present & (day_first != month_first), problem)
    if not np.isnan(offset).all():
        problem = "has no UTC offset, but other times in the file do."
        cells.refuse(present & np.isnan(offset), problem)
    return month_first if dates == "month-first" else day_first, offset


def parse_clocks(cells: Cells) -> np.ndarray:
    """Seconds from midnight, NaN where missing."""
    seconds = np.array([*map(time_of_day, cells.texts.to_pylist())], np.float64)
    cells.refuse(cells.present & np.isnan(seconds), "is not a time of day, such as 18:30.")
    return seconds


def time_of_day(text: str) -> float:
    """Seconds from midnight to a time, or to the start of a range such as 0:00-0:30; else NaN."""
    with suppress(ValueError):
        if match := _CLOCK.fullmatch(text):
            return _clock(match[1], match[2])
    return np.nan


def read_stamp(text: str, need_time: bool = False) -> tuple[float, float, float]:
    """The stamp read day-first, read month-first, and its offset. ValueError for other text."""
    if not (match := _STAMP.fullmatch(text)) or (need_time and not match[2]):
        raise ValueError(text)
    day, clock, half, utc, offset = match.groups()
    (day_first, month_first), time = _day(day), _clock(clock or "0:00", half)
    return day_first + time, month_first + time, _offset(utc, offset)


def _read(cells: Cells, need_time: bool) -> np.ndarray:
    """Three rows, as `read_stamp` gives them."""
    texts = pc.replace_substring_regex(cells.texts, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    texts = texts.to_numpy(zero_copy_only=False)
    # The usual spelling is parsed in bulk. pandas would take "now" and "today" for stamps too.
    usual = pd.to_datetime(texts, format="%Y-%m-%d %H:%M:%S", errors="coerce", cache=False)
    wall = (usual.to_numpy("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    seconds = np.column_stack([wall, wall, np.full_like(wall, np.nan)])
    rest = (usual.isna() | (texts == "now") | (texts == "today")) & (texts != "")
    for row in np.flatnonzero(rest).tolist():
        try:
            seconds[row] = read_stamp(texts[row], need_time)
        except ValueError:
            wanted = "a date with a time of day" if need_time else "a date or stamp"
            problem = f"is not {wanted}, such as 2024-01-31 18:05 or 31/01/2024 18:05."
            raise cells.error(row, problem) from None
    return seconds.T


@lru_cache(maxsize=20_000)
def _day(text: str) -> tuple[float, float]:
    """Midnight read day-first and month-first; NaN for a reading that gives no date."""
    words = " ".join(re.split(r"[-/.,\s]+", text)).strip()
    if words.count(" ") != 2:
        raise ValueError(text)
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


@lru_cache(maxsize=20_000)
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
