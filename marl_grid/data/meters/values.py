"""Choose the columns of readings: one, one for each meter, or the parts of one meter's."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from marl_grid.core.errors import InputError
from marl_grid.data.meanings import Meaning, meanings, split_names, words
from marl_grid.data.meters.channels import signs
from marl_grid.data.meters.names import HOUR_NAMES, OTHERS, OWNERS, TIME_NAMES
from marl_grid.data.options import ReadOptions
from marl_grid.data.table.header import DATED, Header
from marl_grid.data.table.sheets import name_key

_DWELLINGS = {*OWNERS, "flat", "apartment", "apt", "feeder", "transformer", "substation"}


class Values(NamedTuple):
    meter: int | None  # the column of ids, which the choice may change
    places: list[int]
    exports: Sequence[int] = ()  # to subtract
    each_a_meter: bool = False
    passed_over: int = 0  # columns of numbers that stand among the meters, such as a total


def find_values(
    header: Header, meter: int | None, taken: Sequence[int | None], options: ReadOptions
) -> Values:
    keys = [*map(name_key, header.names)]
    free = [p for p, name in enumerate(header.names) if name and p not in (meter, *taken)]
    free = [p for p in free if keys[p] not in TIME_NAMES + HOUR_NAMES]
    free = [p for p in free if header.kinds[p] not in DATED]
    said = dict(zip(free, meanings([header.names[p] for p in free]), strict=True))
    numeric = [place for place in free if header.kinds[place] in ("number", "empty")]
    uci = numeric and all(re.fullmatch(r"mt\d{3}", keys[p]) for p in numeric)
    if options.layout == "wide" or (uci and not options.value):
        numbered = [meter] if meter is not None and header.kinds[meter] == "number" else []
        return Values(None, numeric + numbered, each_a_meter=True)

    # A column that is named for readings counts though it holds text, so that the text is refused.
    usable = [p for p in free if p in numeric or (said[p].measure and not said[p].rest)]
    usable = [p for p in usable if said[p].part or OTHERS.isdisjoint(words(header.names[p]))]
    sign = dict(zip(usable, signs([said[p] for p in usable], options), strict=True))
    exports = [p for p in usable if sign[p] < 0]
    if options.export and not options.channel:
        exports = _named(header, "export", options.export) if options.negative == "keep" else []
    if options.value:
        chosen = _named(header, "value", options.value)
        return Values(meter, chosen, [p for p in exports if p not in chosen])
    places = [p for p in usable if sign[p] > 0 and p not in exports]
    if not places:
        raise _no_readings(header, {p: said[p] for p in usable}, options)
    if chosen := _one_meters(header, places, said, meter is not None):
        return Values(meter, chosen, exports)
    places = [p for p in places if not said[p].total or said[p].rest] or places
    plain = [p for p in places if said[p].measure and not said[p].rest]
    if not plain and meter is None and options.layout is None and places[1:]:
        _refuse_doubtful_meters(header, places, said)
        if exports:
            raise header.error(
                f"can't tell whose export column '{header.names[exports[0]]}' is. "
                "Give the file a column of meter ids, or set value=NAME export=NAME for one meter."
            )
        return Values(None, places, each_a_meter=True, passed_over=len(numeric) - len(places))
    places = [p for p in places if said[p].measure or said[p].part] or places
    places = [p for p in places if header.kinds[p] != "empty"] or places
    if not any(said[p].part for p in places):
        places = [p for p in places if header.kinds[p] == "number"] or places
        places = [p for p in places if (said[p].unit or "").endswith("h")] or places
        # A column in the same unit under an unknown name may be more of the consumption.
        if not any(said[p].unit and said[p].rest for p in places):
            places = [p for p in places if p in plain] or places
    if header.line is None and len(places) == 2 and meter is None:
        meter = places.pop(0)
    other_ways = ", value=NAME+NAME to add them up, or layout=wide if each is a meter"
    header.only("value", "readings", places, other_ways)
    return Values(meter, places, exports)


def _named(header: Header, option: str, names: str) -> list[int]:
    return [header.find(option, name) for name in split_names(names, header.names)]


def _no_readings(header: Header, said: dict[int, Meaning], options: ReadOptions) -> InputError:
    volts = [place for place, meaning in said.items() if meaning.quantity == "volts"]
    if volts and options.unit != "V":
        return header.error(f"column '{header.names[volts[0]]}' holds volts. Set unit=V.")
    wanted = "volts" if options.unit == "V" else "readings"
    return InputError(f"{header.sheet.source} has no column of {wanted}. Set value=NAME.")


def _one_meters(
    header: Header, places: list[int], said: dict[int, Meaning], has_ids: bool
) -> list[int]:
    """The columns to add up, if their names differ only in the tariff or phase. Else none."""
    unknown = [p for p in places if not said[p].measure and not said[p].part]
    places = [p for p in places if p not in unknown]
    if unknown and not any(said[p].measure for p in places):  # they may be further parts
        return []
    places = [p for p in places if (said[p].unit or "").endswith("h")] or places
    parts = [p for p in places if said[p].part]
    if len({said[p].rest for p in places}) > 1 or len({said[p].part for p in parts}) < len(parts):
        return []
    if parts == places:  # T1 and T2 alone may be two transformers
        named = any(said[p].measure or not re.fullmatch(r"[tl]\d", said[p].part) for p in parts)
        return parts if named or has_ids else []
    return places if parts and all(said[p].part.startswith("controlled") for p in parts) else []


def _refuse_doubtful_meters(header: Header, places: list[int], said: dict[int, Meaning]) -> None:
    """Ids under an unknown name are no meter's readings, and one meter's parts are no meters."""
    columns = [header.sample[place] for place in places]
    fixed = [len(set(cells)) == 1 and re.fullmatch(r"\d*[1-9]\d*", cells[0]) for cells in columns]
    one, two = (header.names[place] for place in places[:2])
    if header.line is None or (len(places) < 4 and sum(map(bool, fixed)) == 1):
        raise header.error(
            f"columns '{one}' and '{two}' could be two meters, or ids and readings. "
            "Set layout=wide, or meter=NAME value=NAME."
        )
    if len(places) > 6:
        return
    names = " ".join(header.names[p] for p in places)
    unnumbered = not re.search(r"\d\d", names) and _DWELLINGS.isdisjoint(words(names))
    alike = [p for p in places if said[p].measure and not re.search(r"\d", header.names[p])]
    like_parts = len({*alike, *(p for p in places if said[p].part)}) > 1
    like_parts |= any((said[p].unit or "").endswith("h") for p in places)
    running = [[bool(re.search("[1-9]", cell)) for cell in cells] for cells in columns]
    in_turn = all(map(any, running)) and max(map(sum, zip(*running, strict=True))) == 1
    if in_turn or (unnumbered and like_parts):
        raise header.error(
            f"columns '{one}' and '{two}' could be two meters, or belong to one. Set layout=wide "
            "if each is a meter, value=NAME to read one, or value=NAME+NAME to add them up."
        )
