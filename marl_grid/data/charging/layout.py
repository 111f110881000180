"""Decide which columns of charging records hold the arrival, the departure and the energy."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from marl_grid.data.meanings import ENDS, STARTS, UNIT_NAMES, meanings, split_names, words
from marl_grid.data.options import ChargeOptions
from marl_grid.data.table.header import Header, header_by_names, header_by_times
from marl_grid.data.table.sheets import name_key, open_sheets

type Moment = tuple[int, ...]  # a column of stamps, or one of dates and one of times

_ROLES = ("arrival", "departure", "energy")
# Best first: a car may be plugged in before its charging starts, and stay after it ends.
_NAMED = {
    "arrival": [
        r"plug(ged)? ?in|connect\w*|arriv\w+|ankunft|eingesteckt|tilkoble\w+",
        "|".join([*STARTS, r"start\w+", "created", "in"]),
    ],
    "departure": [
        r"plug(ged)? ?out|unplug\w*|disconnect\w*|depart\w*|abfahrt|ausgesteckt|frakoble\w+",
        "|".join([*ENDS, r"(end|eind|stop|slut)\w+", "slut", "finished", "out"]),
    ],
}
_TIME_WORDS = ("time", "date", "at", "timestamp", "")


@dataclass(frozen=True)
class Layout:
    header: Header
    arrival: Moment
    departure: Moment
    energy: int
    units: int | None
    by_name: bool  # otherwise the arrival is whichever of the two comes first


def find_layout(path: Path, options: ChargeOptions, prefix: str) -> Layout:
    header = _header(path, options)
    # The defaults are only the first names to look for.
    keys, usual = {*map(name_key, header.names)}, ChargeOptions()
    given = {
        role: tuple(header.find(prefix + role, own) for own in split_names(name, header.names))
        for role in _ROLES
        if (name := getattr(options, role)) != getattr(usual, role) or name_key(name) in keys
    }
    moments, found = _moments(header), {}
    for role, patterns in _NAMED.items():
        if role in given:
            whole = [moment for moment in moments if given[role][0] in moment]
            found[role] = whole[0] if len(given[role]) == len(whole) == 1 else given[role]
        elif named := next(filter(None, (_naming(header, moments, p) for p in patterns)), None):
            header.only(prefix + role, role, [moment[-1] for moment in named])
            found[role] = named[0]
    by_name, rest = bool(found), [moment for moment in moments if moment not in found.values()]
    for role in (missing := [role for role in _NAMED if role not in found]):
        # Beside one date, a second time of day could as well be the length of the stay.
        apart = len({moment[0] for moment in moments}) == len(moments)
        if not (apart and len(rest) == len(missing)):
            option = prefix + role
            raise header.error(
                f"can't tell which column holds the {role}. Set {option}=NAME, or "
                f"{option}=DATE+TIME if its date and time of day are in two columns."
            )
        found[role] = rest[missing.index(role)]
    energy = given["energy"][0] if "energy" in given else _energy(header, prefix)
    units = header.named(UNIT_NAMES)
    return Layout(header, found["arrival"], found["departure"], energy, units, by_name)


def _header(path: Path, options: ChargeOptions) -> Header:
    """By its names, if they are those of the options, and else by what stands under it."""
    names = [[getattr(options, role)] for role in _ROLES]
    header = header_by_names(path, names, options.sheet)
    if sum(header.named([name_key(name)]) is not None for (name,) in names) > 1:
        return header
    starts = (*STARTS, *ENDS, "connected", "disconnected", "arrival", "departure")
    unix = {start + end for start in starts for end in _TIME_WORDS}
    unix |= {name_key(name) for (name,) in names}
    return header_by_times(path, open_sheets(path, options.sheet), unix)


def _naming(header: Header, moments: list[Moment], pattern: str) -> list[Moment]:
    """Those whose time's name fits, or else whose date's does."""
    fits = {
        p for p, n in enumerate(header.names) if re.search(rf"\b({pattern})\b", " ".join(words(n)))
    }
    return [m for m in moments if m[-1] in fits] or [m for m in moments if m[0] in fits]


def _moments(header: Header) -> list[Moment]:
    """Each time of day goes with the date that is named like it, or else with the one before it."""
    names = ["".join(words(name)) for name in header.names]
    found: list[Moment] = [(p,) for p, kind in enumerate(header.kinds) if kind == "stamp"]
    dates = [place for place, kind in enumerate(header.kinds) if kind == "date"]
    for place, kind in enumerate(header.kinds):
        lasts = re.search("dura|dauer|duur|varighe|total|chargingtime", names[place])
        if kind == "clock" and dates and not lasts:
            date = max(dates, key=lambda p: (_alike(header, p, place), p < place, -abs(p - place)))
            found.append((date, place))
    return sorted(found)


def _alike(header: Header, date: int, clock: int) -> int:
    one, other = (" ".join(words(header.names[place])) for place in (date, clock))
    return sum(
        block.size
        for block in SequenceMatcher(None, one, other).get_matching_blocks()
        if block.size > 2
    )


def _energy(header: Header, prefix: str) -> int:
    said = meanings(header.names)
    numeric = [place for place, kind in enumerate(header.kinds) if kind == "number"]
    numeric = [p for p in numeric if said[p].quantity in ("energy", None)]
    # A meter's reading at either end, and what the driver asked for, aren't what the car took.
    others = {*STARTS, *ENDS, "requested", "capacity", "battery", "power"}
    numeric = [p for p in numeric if others.isdisjoint(words(header.names[p]))]
    places = [p for p in numeric if (said[p].unit or "").endswith("h")]
    places = places or [p for p in numeric if said[p].quantity]
    places = places or [
        p for p, one in enumerate(said) if one.quantity == "energy" and not one.rest
    ]
    if (place := header.only(prefix + "energy", "energy", places)) is None:
        raise header.error(f"can't tell which column holds the energy. Set {prefix}energy=NAME.")
    return place
