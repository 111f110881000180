"""Read a radial feeder from a table with a row for each line."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.data.options import DecimalMark
from marl_grid.data.table.cells import Spelling
from marl_grid.data.table.columns import read_records

MAX_LINES = 10_000
_NUMBERS = "r_ohm", "x_ohm", "max_a", "homes"


class Lines(NamedTuple):
    """Line n feeds bus n. Each comes after the line that feeds it."""

    buses: list[str]
    parent: Ints  # -1 at the source
    r_ohm: Floats
    x_ohm: Floats
    max_a: Floats
    homes: Floats


def read_lines(path: Path, decimal: DecimalMark | None = None) -> Lines:
    """The source is the one bus that no line leads to. The order of rows doesn't matter."""
    names = {name: name for name in ("from", "to", *_NUMBERS)}
    table = read_records(path, Spelling(decimal=decimal, prefix="env."), names)
    if not 0 < (count := len(table.codes("to"))) <= MAX_LINES:
        raise InputError(f"{path}: has {count:,} lines, and needs 1 to {MAX_LINES:,}")
    numbers = table.numbers(*_NUMBERS)
    r_ohm, x_ohm, max_a, homes = numbers.reshape(4, count)
    homes[np.isnan(homes)] = 0
    table.column(*_NUMBERS).refuse(~(numbers >= 0), "should be a number from 0 up.")
    table.column("max_a").refuse(max_a == 0, "should be above 0.")
    ends = table.column("from", "to").without_placeholders()
    ends.refuse(~ends.present, "is empty.")
    if not homes.any():
        raise InputError(f"{path}: no bus has any homes")

    starts, targets = (table.column(end).texts.to_pandas().str.lower() for end in ("from", "to"))
    fed_twice = "is fed by an earlier line too. Write each line away from the source, with no loop."
    table.column("to").refuse(targets.duplicated().to_numpy(), fed_twice)
    if len(sources := sorted(set(starts) - set(targets))) != 1:
        named = ", ".join(repr(name[:60]) for name in sources[:5]) or "there is none"
        raise InputError(f"{path}: needs exactly one bus that no line leads to: {named}")
    leaving = defaultdict(list)
    for target, start, row in sorted(zip(targets, starts, range(count), strict=True)):
        leaving[start].append((target, row))
    found = [(target, row, -1) for target, row in leaving[sources[0]]]
    for place, (bus, _, _) in enumerate(found):  # it grows meanwhile, outwards from the source
        found += [(target, row, place) for target, row in leaving[bus]]
    buses, rows, parent = map(list, zip(*found, strict=True))
    table.column("to").refuse(~np.isin(np.arange(count), rows), "is in a loop, off the source.")
    return Lines(buses, np.array(parent), r_ohm[rows], x_ohm[rows], max_a[rows], homes[rows])
