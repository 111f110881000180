"""Read the small tables that go with meter files: each meter's theft label, and its feeder."""

from pathlib import Path

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.data.meters.names import FEEDER_NAMES, LABEL_NAMES, METER_NAMES
from marl_grid.data.table.cells import Spelling
from marl_grid.data.table.columns import Table
from marl_grid.data.table.header import header_by_names

_LABELS = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "theft", "thief", "fraud"], 1),
    **dict.fromkeys(["0", "0.0", "false", "no", "n", "honest", "normal"], 0),
}


def read_labels(path: str | Path) -> dict[str, int]:
    """1 for a thief and 0 for an honest meter, by id. Meters with an empty label are absent."""
    return parse_labels(_read_pairs(Path(path), "label", LABEL_NAMES), {})


def read_feeders(path: str | Path) -> dict[str, str]:
    """The feeder of each meter, by id. Meters with an empty feeder are absent."""
    table = _read_pairs(Path(path), "feeder", FEEDER_NAMES)
    feeders = table.texts("feeder").without_placeholders().texts.to_pylist()
    return _by_meter(table, "feeder", [feeder or None for feeder in feeders], {})


def parse_labels(table: Table, found: dict[str, int]) -> dict[str, int]:
    labels = table.texts("label").without_placeholders()
    parsed = [_LABELS.get(text.lower()) for text in labels.texts.to_pylist()]
    unknown = np.array([value is None for value in parsed], bool) & labels.present
    labels.refuse(unknown, "is not a label: 1 or 0, true or false, yes or no, theft or honest.")
    return _by_meter(table, "label", parsed, found)


def _by_meter[T](table: Table, role: str, values: list[T | None], found: dict) -> dict[str, T]:
    """Add to `found`. `values` has the meaning of each of the role's distinct texts."""
    ids = table.column("meter")
    for row, (name, code) in enumerate(zip(ids.texts.to_pylist(), table.codes(role), strict=True)):
        if (value := values[code]) is None:
            continue
        if not name:
            raise ids.error(row, f"is empty, but the row has a {role}.")
        if found.setdefault(name, value) != value:
            raise ids.error(row, f"has two {role}s, {found[name]} and {value}. Keep one.")
    return found


def _read_pairs(path: Path, role: str, known: list[str]) -> Table:
    """The column of meter ids and one other. If they are the only two, one known name will do."""
    header = header_by_names(path, [METER_NAMES, known])
    meter, other = header.named(METER_NAMES), header.named(known)
    rest = [p for p, name in enumerate(header.names) if name and p not in (meter, other)]
    if len(rest) == 1:
        meter, other = (rest[0] if place is None else place for place in (meter, other))
    if meter is None or other is None or meter == other:
        raise InputError(f"{path} needs a header that names two columns, 'meter' and '{role}'.")
    if not (table := Table(header, Spelling(), {"meter": meter, role: other})).blocks:
        raise InputError(f"{path} has no rows under its header.")
    return table
