"""One file of charging records as a table, with nothing left out yet."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from marl_grid.data.charging.layout import Layout, find_layout
from marl_grid.data.meanings import meanings, words
from marl_grid.data.options import UNITS, ChargeOptions
from marl_grid.data.table.cells import Cells, Spelling
from marl_grid.data.table.columns import Table
from marl_grid.data.table.sheets import name_key
from marl_grid.data.table.stamps import DAY, HOUR, parse_stamps
from marl_grid.data.zones import offset_at, offsets_of

MAX_KWH = 500.0  # twice the largest car batteries
MIN_LARGEST_KWH = 0.2  # a full car battery, if the unit is really MWh


def read_file(path: Path, options: ChargeOptions, prefix: str) -> tuple[pd.DataFrame, list[str]]:
    """The table and notes on it.

    Its columns are `start` (local seconds from 1970), `hours`, `kwh`, and hashes of the file's
    columns that tell one charge from another.
    """
    layout = find_layout(path, options, prefix)
    roles = {str(place): place for place in range(len(layout.header.names))}
    table = Table(layout.header, Spelling(options.dates, options.decimal, prefix), roles)
    (start, hours, in_utc), (kwh, unit) = (
        _stays(table, layout, options),
        _kwh(table, layout, options),
    )
    notes = ["times in UTC"] * in_utc + [f"converted from {unit}"] * (unit != "kWh")
    columns = {"start": start, "hours": hours, "kwh": kwh.round(9)}
    return pd.DataFrame(columns | _identities(table, layout)), notes


def _stays(
    table: Table, layout: Layout, options: ChargeOptions
) -> tuple[np.ndarray, np.ndarray, bool]:
    moments = layout.arrival, layout.departure
    cells = table.column(*(str(moment[-1]) for moment in moments)).without_placeholders()
    if max(map(len, moments)) > 1:
        texts = pa.concat_arrays([_joined(table, moment) for moment in moments])
        cells = replace(cells, texts=texts)
    alone = np.roll(~cells.present, len(cells.texts) // 2)
    footer = cells.match(r"^\D+$") & alone  # such as "Total"
    cells = replace(cells, texts=pc.if_else(footer, "", cells.texts))
    wall, offset = parse_stamps(cells, table.spelling, need_time=True)
    came, left = np.split(wall, 2)
    if layout.arrival[0] == layout.departure[0]:  # one date for both
        wall = np.append(came, left + DAY * (left < came))
    written = not np.isnan(offset).all()
    if not written and (zone := options.file_timezone or options.timezone):
        offset = offsets_of(wall, zone)[0]
    instant = wall - np.nan_to_num(offset)
    if options.timezone and (written or options.file_timezone):
        wall = instant + offset_at(instant, options.timezone)
    hours = np.diff(instant.reshape(2, -1), axis=0)[0] / HOUR
    swapped = int(not layout.by_name and (hours < 0).sum() > (hours > 0).sum())
    in_utc = not options.timezone and (offset == 0).any() and not np.nansum(np.abs(offset))
    return np.split(wall, 2)[swapped], -hours if swapped else hours, bool(in_utc)


def _joined(table: Table, moment: tuple[int, ...]) -> pa.Array:
    first, *rest = (table.column(str(place)).without_placeholders().texts for place in moment)
    if not rest:
        return first
    date = pc.replace_substring_regex(first, "[ T]00:00(:00)?$", "")  # as workbooks keep dates
    whole = pc.and_(pc.not_equal(date, ""), pc.not_equal(rest[0], ""))
    return pc.if_else(whole, pc.binary_join_element_wise(date, rest[0], " "), "")


def _kwh(table: Table, layout: Layout, options: ChargeOptions) -> tuple[np.ndarray, str]:
    cells, values = table.column(str(layout.energy)), table.numbers(str(layout.energy))
    name, option = layout.header.names[layout.energy], table.spelling.prefix + "unit"
    unit = options.unit or meanings([name])[0].unit
    if not unit and layout.units is not None:
        unit = _one_unit(table.texts(str(layout.units)).without_placeholders(), option)
    if not (unit := unit or "kWh").endswith("h"):
        problem = f"is in {unit}, which is no energy. Set {option}=kWh if that is what it means."
        raise layout.header.error(f"column '{name}' {problem}")
    kwh = values * UNITS[unit]
    cells.refuse(kwh < 0, "is negative. Give the energy that the car took.")
    if (kwh > MAX_KWH).sum() > (kwh > 0).sum() / 2:
        problem = f"is more than a car takes ({MAX_KWH:g} kWh at most), as most rows are."
        cells.refuse(kwh > MAX_KWH, f"{problem} If they are in Wh, set {option}=Wh.")
    if not options.unit and not (kwh >= MIN_LARGEST_KWH).any():
        problem = f"is under {MIN_LARGEST_KWH} kWh, as every charge is."
        cells.refuse(kwh > 0, f"{problem} Set {option}=MWh if they are in MWh, or {option}=kWh.")
    return kwh, unit


def _one_unit(cells: Cells, option: str) -> str | None:
    units = np.array([one.unit or "" for one in meanings(cells.texts.to_pylist())], str)
    unit = next(filter(None, units.tolist()), None)
    problem = f"isn't the unit of the other rows. Give each unit its own file, or set {option}=."
    cells.refuse(cells.present & (units != (unit or "")), problem)
    return unit


def _identities(table: Table, layout: Layout) -> dict[str, np.ndarray]:
    """The columns that name a driver, a charger or a session. Another download has the same."""
    header, found = layout.header, {}
    used = {*layout.arrival, *layout.departure, layout.energy, layout.units}
    for place, (name, kind) in enumerate(zip(header.names, header.kinds, strict=True)):
        numbers = [cell for cell in header.sample[place] if cell]
        whole = all(map(str.isdecimal, numbers))
        if place in used or kind not in ("text", "number") or (kind == "number" and not whole):
            continue
        hashes = table.hashes(str(place))
        if kind == "number" and not re.search("session|transa|user|driver", name.casefold()):
            steps = np.abs(np.diff([int(number[-15:]) for number in numbers]))
            counts_rows = len(steps) > 3 and (
                (steps == 1).mean() > 0.9 or pd.Index(hashes).is_unique
            )
            if counts_rows or {*words(name)} <= {
                "row",
                "index",
                "line",
                "no",
                "nr",
                "unnamed",
                "0",
            }:
                continue
        found[f"column {name_key(name)}"] = hashes
    return found
