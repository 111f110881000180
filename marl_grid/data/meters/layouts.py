"""Decide from a table's header where its meters, times and values are."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.data.options import DateOrder, ReadOptions, unit_named
from marl_grid.data.table.header import DATED, Header, NoTable, header_by_times, kind_of
from marl_grid.data.table.sheets import Sheet, name_key, open_sheets
from marl_grid.data.table.stamps import DAY, time_of_day


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).casefold())


_OWNERS = _words(
    "meter lclid consno mpan mprn nmi pod ean cups household home house customer consumer client "
    "device site building user account serial"
)
# Best first: a table may have both a meter and a customer, or both a meter and a row's id.
METER_NAMES = [
    *(owner + end for owner in _OWNERS for end in ("id", "", "no", "number", "serial", "name")),
    *("id", "dataid", "name"),
]
LABEL_NAMES = _words("flag label theft thief istheft isthief fraud class target")
_TIME_NAMES = _words("timestamp datetime time date day ts tstp start epoch unix unixtime")
_HOUR_NAMES = _words("hour hr hourending hourofday")
_STARTS, _ENDS = {"start", "from", "begin"}, {"end", "ending", "to", "until", "stop"}
_MEASURES = set(
    _words(
        "kwh wh mwh kw w mw usage use consumption consumed energy value values reading readings "
        "load demand power import imported register cumulative electricity quantity"
    )
)
_QUALIFIERS = set(_words("hh per half hour in active meter interval total net daily avg mean"))
_OTHERS = set(
    _words(
        "cost price rate tariff export exported generation generated production solar pv gas water "
        "temperature temp humidity voltage current reactive kvar kvarh kva factor frequency "
        "quality status flag type unit units uom note notes comment estimated duration postcode "
        "index unnamed year month weekday stdortou acorn currency"
    )
)
_DECIMAL = re.compile(r"\d*[.,]0*[1-9]\d*")
_UNIT = re.compile(
    r"(?:(kilo|mega|k(?=w)|(?<![a-z])[km])[ _-]?|(?<![a-z])|(?=wh))(w)(?:atts?)?"
    r"(?:[ _.·-]?(h)(?:ours?|rs?)?)?(?![a-z])",
    re.IGNORECASE,
)


@dataclass
class Layout:
    """Columns by position. A value's meter and time come from its row, its column, or both."""

    header: Header
    values: list[int] = field(default_factory=list)
    across: Literal["meters", "stamps", "clocks"] | None = None  # what the values' names are
    clocks: np.ndarray | None = None  # seconds from midnight of each value column
    meter: int | None = None
    stamp: int | None = None
    clock: int | None = None
    label: int | None = None
    channel: int | None = None  # Ausgrid's GC, CL and GG
    units: int | None = None
    coded: bool = False  # stamps are the Irish trial's day and slot
    unit: str | None = None
    ends: bool = False  # stamps mark the end of their interval
    usual_dates: DateOrder | None = None
    passed_over: int = 0  # columns of numbers that stand among the meters, such as a total

    @property
    def value_names(self) -> list[str]:
        return [self.header.names[place] for place in self.values]


def find_layout(path: Path, options: ReadOptions) -> Layout:
    """That of the file's one table of readings. A workbook may have notes on other sheets."""
    found, failures = [], []
    for sheet in open_sheets(path, options.sheet):
        try:
            found.append(_layout(sheet, options))
        except NoTable as failure:
            failures.append(failure)
    if len(found) > 1:
        names = (layout.header.sheet.source.removeprefix(f"{path}, ") for layout in found[:2])
        raise InputError(f"{path} has readings in {' and '.join(names)}. Set sheet=NAME.")
    if not found:
        raise InputError(str(failures[0]))
    return found[0]


def _layout(sheet: Sheet, options: ReadOptions) -> Layout:
    named = [name_key(name) for name in (options.time, options.date) if name]
    header = header_by_times(sheet, {*_TIME_NAMES, *named})
    layout = Layout(header, meter=_chosen(header, options, "meter"))
    kinds = [kind_of(name) for name in header.names]
    dates = [place for place, kind in enumerate(kinds) if kind in DATED]
    clocks = [place for place, kind in enumerate(kinds) if kind == "clock"]
    if len(dates) > 1:
        layout.values, layout.across = dates, "stamps"
        layout.label = header.named(LABEL_NAMES)
        if "clock" in header.kinds:
            layout.clock = header.kinds.index("clock")
        _find_meter(layout)
    elif not set(header.kinds) & set(DATED) and header.line is None:
        layout.meter, layout.stamp, layout.values, layout.coded = 0, 1, [2], True
    else:
        _find_times(layout, options)
        _find_meter(layout)
        if len(clocks) > 1:
            _day_rows(layout, clocks, np.array([time_of_day(header.names[p]) for p in clocks]))
        elif not _numbered_slots(layout):
            _find_values(layout, options)
    layout.units = None if options.unit else header.named(["unit", "units", "uom"])
    layout.unit = options.unit or layout.unit or _unit_in_names(layout)
    layout.ends = options.stamps == "end" if options.stamps else layout.ends
    return layout


def _chosen(header: Header, options: ReadOptions, option: str) -> int | None:
    return None if (name := getattr(options, option)) is None else header.find(option, name)


def _has(header: Header, place: int, words: set[str]) -> bool:
    return not words.isdisjoint(_words(header.names[place]))


def _find_times(layout: Layout, options: ReadOptions) -> None:
    header = layout.header

    def choose(option: str, *kinds: str) -> int | None:
        places = [place for place, kind in enumerate(header.kinds) if kind in kinds]
        places = [p for p in places if not _has(header, p, _ENDS)] or places
        places = [p for p in places if _has(header, p, _STARTS)] or places
        places = [p for p in places if name_key(header.names[p]) in _TIME_NAMES] or places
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
            layout.clock = header.named(_HOUR_NAMES)
    if layout.stamp is None:
        raise InputError(f"{header.sheet.source} has no column of dates. Set date=NAME.")
    layout.ends = _has(header, layout.stamp if layout.clock is None else layout.clock, _ENDS)


def _find_meter(layout: Layout) -> None:
    header = layout.header
    if layout.meter is None:
        # A column of decimals is a meter called "Home", not a column of homes.
        skip = {p for p, cells in enumerate(header.sample) if any(map(_DECIMAL.fullmatch, cells))}
        layout.meter = header.named(METER_NAMES, skip)
    if layout.meter is None:
        texts = [place for place, kind in enumerate(header.kinds) if kind == "text"]
        texts = [p for p in texts if p not in layout.values and not _has(header, p, _OTHERS)]
        texts = [p for p in texts if not _has(header, p, _MEASURES) and p != layout.label]
        if not texts and layout.across == "stamps" and layout.clock is None:
            texts = sorted(set(range(len(header.names))) - {*layout.values, layout.label})
        layout.meter = header.only("meter", "meter ids", texts)


def _day_rows(layout: Layout, places: list[int], clocks: np.ndarray) -> None:
    layout.values, layout.across, layout.clock = places, "clocks", None
    layout.channel = layout.header.named(["consumptioncategory"])
    if layout.channel is not None:
        layout.usual_dates = "day-first"
    # Midnight closes the day in Ausgrid's files, and where it follows the other times in order.
    last = len(clocks) > 2 and clocks[-1] == 0 and (np.diff(clocks[:-1]) > 0).all()
    layout.ends = bool(layout.channel is not None or last or (DAY in clocks and 0 not in clocks))
    layout.clocks = np.where(clocks == 0, DAY, clocks) if layout.ends else clocks


def _numbered_slots(layout: Layout) -> bool:
    """A row a meter and day, under names such as hh_0 to hh_47 or H1 to H24."""
    found = {
        place: int(match[1])
        for place, name in enumerate(layout.header.names)
        if (match := re.fullmatch(r"\D*(\d{1,3})", name))
    }
    slots = np.array([*found.values()])
    if layout.meter is None or len(slots) not in (24, 48, 96, 144, 288) or slots.min() > 1:
        return False
    if np.ptp(slots) >= len(slots):
        return False
    layout.values, layout.across = [*found], "clocks"
    layout.clocks = (slots - slots.min()) * DAY / len(slots)
    return True


def _find_values(layout: Layout, options: ReadOptions) -> None:
    """One column of values, or one for each meter."""
    header = layout.header
    value = _chosen(header, options, "value")
    taken = (layout.meter, layout.stamp, layout.clock, value)
    free = [place for place, name in enumerate(header.names) if name and place not in taken]
    free = [p for p in free if name_key(header.names[p]) not in _TIME_NAMES + _HOUR_NAMES]
    numeric = [place for place in free if header.kinds[place] in ("number", "empty")]
    uci = [p for p in numeric if re.fullmatch(r"mt\d{3}", name_key(header.names[p]))]
    if uci and uci == numeric and value is None:
        layout.meter, layout.values, layout.across = None, uci, "meters"
        layout.unit, layout.ends = "kW", True
    elif options.layout == "wide":
        if layout.meter is not None and header.kinds[layout.meter] == "number":
            numeric.append(layout.meter)
        layout.meter, layout.values, layout.across = None, numeric, "meters"
    elif value is None:
        usable = [place for place in numeric if not _has(header, place, _OTHERS)]
        usable = [p for p in usable if name_key(header.names[p]) not in ("total", "sum")] or usable
        plain = [p for p in free if _is_measure(header.names[p]) and header.kinds[p] not in DATED]
        if not plain and layout.meter is None and options.layout is None and usable[1:]:
            _refuse_hidden_ids(header, usable)
            layout.values, layout.across = usable, "meters"
            layout.passed_over = len(numeric) - len(usable)
        else:
            places = plain or [p for p in usable if _has(header, p, _MEASURES)] or usable
            places = [p for p in places if header.kinds[p] != "empty"] or places
            places = [p for p in places if _has(header, p, {"kwh", "wh", "mwh"})] or places
            if header.line is None and len(places) == 2 and layout.meter is None:
                layout.meter = places.pop(0)
            value = header.only("value", "readings", places, ", or layout=wide if each is a meter")
    if value is not None and not layout.values:
        layout.values = [value]
    if not layout.values:
        raise InputError(f"{header.sheet.source} has no column of readings. Set value=NAME.")
    layout.ends |= name_key(layout.value_names[0]).startswith("kwhhh")  # London's


def _is_measure(name: str) -> bool:
    """Whether a name says what is measured, and nothing that could name a meter."""
    words = set(_words(name))
    return bool(words & _MEASURES) and words <= _MEASURES | _QUALIFIERS


def _refuse_hidden_ids(header: Header, places: list[int]) -> None:
    """A column of numeric ids under an unknown name must not be summed as a meter's readings."""
    columns = [header.sample[place] for place in places]
    fixed = [len(set(cells)) == 1 and re.fullmatch(r"\d*[1-9]\d*", cells[0]) for cells in columns]
    if header.line is None or (len(places) < 4 and sum(map(bool, fixed)) == 1):
        one, two = (header.names[place] for place in places[:2])
        raise header.error(
            f"columns '{one}' and '{two}' could be two meters, or ids and readings. "
            "Set layout=wide, or meter=NAME value=NAME."
        )


def _unit_in_names(layout: Layout) -> str | None:
    header, names = layout.header, layout.value_names
    found = {
        unit_named("".join(part[:1] for part in match.groups("")))
        for name in names
        for match in _UNIT.finditer(name)
        # A bare W may be part of a meter's name, as in "Block W".
        if match[0].strip().lower() != "w" or not layout.across or "(w)" in name.lower()
    }
    if len(found) > 1:
        units = " and ".join(sorted(map(str, found)))
        raise header.error(f"the columns name {units}. Set value=NAME or unit=.")
    if not found and layout.units is None and _has(header, layout.values[0], {"power"}):
        raise header.error(f"column '{names[0]}' names no unit. Set unit=kW, unit=W or unit=kWh.")
    return found.pop() if found else None
