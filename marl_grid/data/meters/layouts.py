"""Decide from a table's header where its meters, times and values are."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.data.meanings import ENDS, STARTS, Meaning, meanings, words
from marl_grid.data.meters.channels import describing_columns
from marl_grid.data.meters.names import (
    FEEDER_METER_NAMES,
    HOUR_NAMES,
    LABEL_NAMES,
    METER_NAMES,
    OTHERS,
    SLOT_NAMES,
    STATUS_TEXT,
    TIME_NAMES,
)
from marl_grid.data.meters.standards import open_readings
from marl_grid.data.meters.values import find_values
from marl_grid.data.options import DateOrder, ReadOptions
from marl_grid.data.table.header import DATED, Header, header_by_times, kind_of
from marl_grid.data.table.sheets import name_key
from marl_grid.data.table.stamps import DAY, time_of_day

_DECIMAL = re.compile(r"\d*[.,]0*[1-9]\d*")
# How many numbered slots a day has, by the number of columns. Some leave room for a 25th hour.
_SLOTS = {n + spare: n for n in (24, 48, 96, 144, 288) for spare in (0, n // 24)}


@dataclass
class Layout:
    """Columns by position. A value's meter and time come from its row, its column, or both."""

    header: Header
    values: list[int] = field(default_factory=list)
    across: Literal["meters", "stamps", "clocks"] | None = None  # what the values' names are
    clocks: np.ndarray | None = None  # seconds from midnight of each value column
    slot_seconds: int | None = None  # if those columns are numbered
    exports: list[int] = field(default_factory=list)  # those of `values` that are subtracted
    meter: int | None = None
    meter_guessed: bool = False  # from its texts, since its name is unknown
    stamp: int | None = None
    clock: int | None = None
    label: int | None = None
    describing: list[int] = field(default_factory=list)  # columns of units, directions and such
    coded: bool = False  # stamps are the Irish trial's day and slot
    unit: str | None = None
    ends: bool | None = None  # whether stamps mark the end of their interval, if anything says
    in_gmt: bool = False  # all year
    usual_dates: DateOrder | None = None
    passed_over: int = 0  # columns of numbers that stand among the meters, such as a total

    @property
    def value_names(self) -> list[str]:
        return [self.header.names[place] for place in self.values]

    @property
    def value_meanings(self) -> list[Meaning]:
        return [] if self.across == "stamps" else meanings(self.value_names)


def find_layout(path: Path, options: ReadOptions) -> Layout:
    named = {name_key(name) for name in (options.time, options.date) if name}
    sheets, times = open_readings(path, options.sheet), {*TIME_NAMES, *named}
    header = header_by_times(path, sheets, times)
    layout = Layout(header)
    kinds = [kind_of(name) for name in header.names]
    dates = [place for place, kind in enumerate(kinds) if kind in DATED]
    clocks = [place for place, kind in enumerate(kinds) if kind == "clock"]
    if len(dates) > 1:
        layout.values, layout.across = dates, "stamps"
        layout.label = header.named(LABEL_NAMES)
        if "clock" in header.kinds:
            layout.clock = header.kinds.index("clock")
        _find_meter(layout, options)
    elif not set(header.kinds) & set(DATED) and header.line is None:
        layout.meter, layout.stamp, layout.values, layout.coded = 0, 1, [2], True
        layout.unit = "kWh"
    else:
        _find_times(layout, options)
        _find_meter(layout, options)
        if len(clocks) > 1:
            _day_rows(layout, clocks, np.array([time_of_day(header.names[p]) for p in clocks]))
        elif not _numbered_slots(layout):
            _find_values(layout, options)
    layout.unit = options.unit or layout.unit or _unit_in_names(layout)
    layout.ends = options.stamps == "end" if options.stamps else layout.ends
    return layout


def _chosen(header: Header, options: ReadOptions, option: str) -> int | None:
    return None if (name := getattr(options, option)) is None else header.find(option, name)


def _has(header: Header, place: int, known: set[str]) -> bool:
    return not known.isdisjoint(words(header.names[place]))


def _find_times(layout: Layout, options: ReadOptions) -> None:
    header = layout.header

    def choose(option: str, *kinds: str) -> int | None:
        places = [place for place, kind in enumerate(header.kinds) if kind in kinds]
        places = [p for p in places if not _has(header, p, ENDS)] or places
        places = [p for p in places if _has(header, p, STARTS)] or places
        places = [p for p in places if name_key(header.names[p]) in TIME_NAMES] or places
        return header.only(option, f"{option}s", places)

    time, date = _chosen(header, options, "time"), _chosen(header, options, "date")
    if time is None and date is None:
        time = choose("time", "stamp")
    if time is not None and date is None and header.kinds[time] in DATED:
        layout.stamp = time
    else:
        layout.stamp = choose("date", *DATED) if date is None else date
        layout.clock = choose("time", "clock") if time is None else time
        if layout.clock is None:
            layout.clock = _numbering_column(header)
    if layout.stamp is None:
        raise InputError(f"{header.sheet.source} has no column of dates. Set date=NAME.")
    for ends, marks in ((False, STARTS), (True, ENDS)):
        if _has(header, layout.stamp if layout.clock is None else layout.clock, marks):
            layout.ends = ends


def _numbering_column(header: Header) -> int | None:
    """One that counts each day's hours or intervals."""
    for place, name in enumerate(header.names):
        key, numbers = "".join(words(name)), {*filter(str.isdigit, header.sample[place])}
        # An "Interval" that is always 30 is the length, and "Time" is Norwegian for hour.
        counts = header.kinds[place] == "number" and len(numbers) > 4
        if key in HOUR_NAMES or (counts and key in (*SLOT_NAMES, "time")):
            return place
    return None


def _find_meter(layout: Layout, options: ReadOptions) -> None:
    """And the columns that describe the rows, which must not pass for ids."""
    header, no_ids = layout.header, (options.meter or "").lower() == "none"
    channel = _chosen(header, options, "channel")
    if not no_ids and (meter := _chosen(header, options, "meter")) is None:
        # A column of decimals is a meter called "Home", not a column of homes.
        skip = {p for p, cells in enumerate(header.sample) if any(map(_DECIMAL.fullmatch, cells))}
        meter = header.named(
            METER_NAMES + FEEDER_METER_NAMES, skip if channel is None else {*skip, channel}
        )
    layout.meter = None if no_ids else meter
    taken = {layout.meter, layout.stamp, layout.clock, layout.label, channel, *layout.values}
    taken |= {p for p, name in enumerate(header.names) if name == options.value}
    layout.describing = describing_columns(header, taken) + ([] if channel is None else [channel])
    if layout.meter is None and not no_ids:
        free = [p for p in range(len(header.names)) if p not in (*taken, *layout.describing)]
        texts = [p for p in free if header.kinds[p] == "text" and not _has(header, p, OTHERS)]
        texts = [p for p in texts if not meanings([header.names[p]])[0].measure]
        texts = [p for p in texts if not _is_status(header.sample[p])]
        if not texts and layout.across == "stamps" and layout.clock is None:
            texts = free
        layout.meter = header.only("meter", "meter ids", texts, ", or meter=none if none does")
        layout.meter_guessed = layout.meter is not None


def _is_status(cells: list[str]) -> bool:
    texts = {"".join(words(cell)) for cell in cells} - {""}
    return all(len(text) > 1 and re.fullmatch(STATUS_TEXT, text) for text in texts)


def _day_rows(layout: Layout, places: list[int], clocks: np.ndarray) -> None:
    layout.values, layout.across, layout.clock = places, "clocks", None
    if ausgrid := layout.header.named(["consumptioncategory"]) is not None:
        layout.usual_dates, layout.unit = "day-first", "kWh"
    # Midnight closes the day in Ausgrid's files, and where it follows the other times in order.
    last = len(clocks) > 2 and clocks[-1] == 0 and (np.diff(clocks[:-1]) > 0).all()
    layout.ends = bool(ausgrid or last or (DAY in clocks and 0 not in clocks))
    layout.clocks = np.where(clocks == 0, DAY, clocks) if layout.ends else clocks


def _numbered_slots(layout: Layout) -> bool:
    """A row a meter and day, under names such as hh_0 to hh_47 or H1 to H24."""
    found = {
        place: int(match[1])
        for place, name in enumerate(layout.header.names)
        if (match := re.fullmatch(r"\D*(\d{1,3})", name))
    }
    slots = np.array([*found.values()])
    if layout.meter is None or len(slots) not in _SLOTS or slots.min() > 1:
        return False
    if np.ptp(slots) >= len(slots):
        return False
    layout.values, layout.across = [*found], "clocks"
    layout.slot_seconds = DAY // _SLOTS[len(slots)]
    layout.clocks = (slots - slots.min()) * float(layout.slot_seconds)
    return True


def _find_values(layout: Layout, options: ReadOptions) -> None:
    taken = [layout.stamp, layout.clock, *layout.describing]
    found = find_values(layout.header, layout.meter, taken, options)
    if found.meter != layout.meter:
        layout.meter, layout.meter_guessed = found.meter, False
    layout.values, layout.exports = [*found.places, *found.exports], [*found.exports]
    layout.across, layout.passed_over = "meters" if found.each_a_meter else None, found.passed_over
    if not layout.values:
        raise InputError(f"{layout.header.sheet.source} has no column of readings. Set value=NAME.")
    keys = [*map(name_key, layout.value_names)]
    if layout.across and all(re.fullmatch(r"mt\d{3}", key) for key in keys):  # UCI's
        layout.unit, layout.ends = "kW", True
    if "kwhhh" in keys[0]:  # London's
        layout.ends = layout.in_gmt = True


def _unit_in_names(layout: Layout) -> str | None:
    header, names = layout.header, layout.value_names
    said = layout.value_meanings
    if volts := [name for name, one in zip(names, said, strict=False) if one.quantity == "volts"]:
        raise header.error(f"column '{volts[0]}' holds volts. Set unit=V, or else unit=kWh.")
    found = {
        one.unit
        for name, one in zip(names, said, strict=False)
        # A bare W may be part of a meter's name, as in "Block W".
        if one.unit and not (layout.across and re.search(r"(?i)(^|[ _-])w\d*($|[ _-])", name))
    }
    if len(found) > 1:
        raise header.error(
            f"the columns name {' and '.join(sorted(found))}. Set value=NAME or unit=."
        )
    return found.pop() if found else None
