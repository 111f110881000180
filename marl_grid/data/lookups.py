"""Read the small tables that go with meter files: each meter's theft label, and its feeder."""

from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from marl_grid.core.errors import InputError
from marl_grid.data.cells import Cells, as_text, without_placeholders
from marl_grid.data.layouts import LABEL_NAMES, METER_NAMES, named_column
from marl_grid.data.sheets import Sheet, open_sheets, reading

_LABELS = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "theft", "thief", "fraud"], 1),
    **dict.fromkeys(["0", "0.0", "false", "no", "n", "honest", "normal"], 0),
}
_FEEDER_NAMES = [
    group + end
    for group in ("feeder", "transformer", "substation", "circuit", "area", "group")
    for end in ("id", "", "no", "number", "name")
]


def read_labels(path: str | Path) -> dict[str, int]:
    """1 for a thief and 0 for an honest meter, by id. Meters with an empty label are absent."""
    ids, labels = _read_pairs(Path(path), "label", LABEL_NAMES)
    rows = np.arange(len(ids.texts))
    return parse_labels(ids, labels, rows, rows)


def read_feeders(path: str | Path) -> dict[str, str]:
    """The feeder of each meter, by id. Meters with an empty feeder are absent."""
    ids, feeders = _read_pairs(Path(path), "feeder", _FEEDER_NAMES)
    rows = np.arange(len(ids.texts))
    return _by_meter(ids, "feeder", feeders.texts.to_pylist(), rows, rows)


def parse_labels(ids: Cells, labels: Cells, meter: np.ndarray, label: np.ndarray) -> dict[str, int]:
    """`meter` and `label` give each row's index into `ids` and `labels`."""
    parsed = [_LABELS.get(text.lower(), "") for text in labels.texts.to_pylist()]
    unknown = np.array([value == "" for value in parsed], bool) & labels.present
    labels.refuse(unknown, "is not a label: 1 or 0, true or false, yes or no, theft or honest.")
    return _by_meter(ids, "label", parsed, meter, label)


def _by_meter(ids: Cells, what: str, values: list, meter: np.ndarray, value: np.ndarray) -> dict:
    names = ids.texts.to_pylist()
    found: dict = {}
    for index, entry in zip(meter.tolist(), (values[code] for code in value), strict=True):
        if entry == "":
            continue
        if not names[index]:
            raise ids.error(index, f"is empty, but the row has a {what}.")
        if found.setdefault(names[index], entry) != entry:
            raise ids.error(index, f"has two {what}s, {found[names[index]]} and {entry}. Keep one.")
    return found


def _read_pairs(path: Path, what: str, known: list[str]) -> tuple[Cells, Cells]:
    """The column of meter ids and one other."""
    sheet, line, places = _find_header(path, what, known)
    names = sheet.top[line]
    with reading(sheet.source):
        if line == max(sheet.top):
            raise InputError(f"{path} has no rows under its header.")
        batches = [*sheet.batches(line + 1, len(names), places)]
        ids, others = (pa.concat_arrays([as_text(b.columns[i]) for b in batches]) for i in (0, 1))
    lines = np.concatenate([batch.lines for batch in batches])

    def cells(texts: pa.Array, name: str) -> Cells:
        return Cells(sheet.source, texts, lambda row: (f"{sheet.row_word} {lines[row]}", name))

    return cells(ids, names[places[0]]), cells(without_placeholders(others), names[places[1]])


def _find_header(path: Path, what: str, known: list[str]) -> tuple[Sheet, int, list[int]]:
    """The first row that names both columns or, failing that, one of its only two."""
    sheets = open_sheets(path)
    for exact, sheet in product((True, False), sheets):
        for line, row in sheet.top.items():
            meter, other = named_column(row, METER_NAMES), named_column(row, known)
            rest = [place for place, cell in enumerate(row) if cell and place not in (meter, other)]
            if len(rest) == 1 and not exact:
                meter, other = (rest[0] if place is None else place for place in (meter, other))
            if meter is not None and other is not None and meter != other:
                return sheet, line, [meter, other]
    raise InputError(f"{path} needs a header that names two columns, 'meter' and '{what}'.")
