"""North America's Green Button: an Atom feed whose entries refer to each other by links."""

from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from marl_grid.core.errors import InputError
from marl_grid.data.table.sheets import reading

MAX_BYTES = 100_000_000  # the whole tree is held in memory
_UNITS = {"72": "Wh", "38": "W", "29": "volts"}
_FLOWS = {"1": "import", "19": "export", "4": "net"}


class _Entry(NamedTuple):
    order: int
    links: dict[str, set[str]]  # addresses by relation
    content: Element


class _NoDoctype(TreeBuilder):
    def doctype(self, *_: object) -> None:
        # Entities are declared there, and can swell a small file or name other files.
        raise ParseError("it has a DOCTYPE, and Green Button files have none")


def green_button_rows(path: Path) -> list[tuple]:
    """Meter, start, value, channel and unit."""
    with reading(str(path)), path.open("rb") as file:
        if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e6:g} MB. Split it.")
    try:
        parser = XMLParser(target=_NoDoctype())
        parser.feed(content.lstrip())
        rows = [*_readings(parser.close())]
    except (ParseError, ValueError, LookupError, OverflowError) as error:
        raise InputError(f"Cannot read {path} as Green Button XML: {error}.") from None
    if not rows:
        raise InputError(f"{path} has no Green Button readings (IntervalReading).")
    # Downloads may add daily or monthly sums of the same energy.
    longest = max(3600, 1.1 * min(seconds for seconds, _ in rows))
    return [row for seconds, row in rows if seconds <= longest]


def _readings(feed: Element) -> Iterator[tuple[int, tuple]]:
    entries: dict[str, list[_Entry]] = {}
    for order, entry in enumerate(feed.iterfind(".//{*}entry")):
        links: dict[str, set[str]] = {"self": set(), "up": set(), "related": set()}
        for link in entry.iterfind("{*}link"):
            links.setdefault(link.get("rel", ""), set()).add(link.get("href", "").rstrip("/"))
        for content in entry.iterfind("{*}content/*"):
            kind = content.tag.rpartition("}")[2]
            entries.setdefault(kind, []).append(_Entry(order, links, content))
    zone = timezone(timedelta(seconds=int(feed.findtext(".//{*}tzOffset") or 0)))
    for block in entries.get("IntervalBlock", []):
        series = _linked(block, entries, "MeterReading")
        point = _linked(series, entries, "UsagePoint")
        about = _linked(series, entries, "ReadingType", block.order).content
        meter = min(point.links["self"], default="meter").rpartition("/")[2]
        unit = _UNITS.get(_text(about, "uom"))
        channel = _FLOWS.get(_text(about, "flowDirection"), "")
        if not unit or _text(point.content, "ServiceCategory/{*}kind") not in ("", "0"):
            channel, unit = "gas, water or reactive", "Wh"
        scale = 10.0 ** int(_text(about, "powerOfTenMultiplier") or 0)
        for one in block.content.iterfind("{*}IntervalReading"):
            start = datetime.fromtimestamp(int(_text(one, "timePeriod/{*}start")), zone)
            value = float(text) * scale if (text := _text(one, "value")) else None
            seconds = int(_text(one, "timePeriod/{*}duration") or 0)
            yield seconds, (meter, str(start), value, channel, unit)


def _text(element: Element, path: str) -> str:
    return (element.findtext("{*}" + path) or "").strip()


def _linked(
    entry: _Entry, entries: dict[str, list[_Entry]], kind: str, before: int | None = None
) -> _Entry:
    """The entry of this kind that `entry` belongs to. Where links are missing, the last above."""
    if not (others := entries.get(kind)):
        raise ValueError(f"it has no {kind}")
    own = entry.links["self"] | entry.links["up"]
    for other in others:
        if other.links["self"] & entry.links["related"] or other.links["related"] & own:
            return other
        if any(link.startswith(f"{top}/") for link in own for top in other.links["self"]):
            return other
    return max(others, key=lambda other: other.order * (other.order <= (before or entry.order)))
