"""Read the small tables that go with meter files: each meter's theft label, and its feeder."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from marl_grid.core.errors import InputError
from marl_grid.data.cells import Cells, as_text, without_placeholders
from marl_grid.data.layouts import LABEL_NAMES, METER_NAMES, named_column
from marl_grid.data.sheets import open_sheets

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
    """The column of meter ids and one other. One known name suffices among two columns."""
    for sheet in open_sheets(path):
        headers = []
        for line, row in sheet.top.items():
            meter, other = named_column(row, METER_NAMES), named_column(row, known)
            filled = [place for place, cell in enumerate(row) if cell]
            if len(filled) == 2 and (meter is None) != (other is None):
                rest = next(place for place in filled if place not in (meter, other))
                headers.append((1, line, *((rest, other) if meter is None else (meter, rest))))
            elif meter is not None and other is not None:
                headers.append((0, line, meter, other))
        if headers:
            _, line, *places = min(headers)
            break
    else:
        raise InputError(f"{path} needs a header that names two columns, 'meter' and '{what}'.")
    names = sheet.top[line]
    batches = [*sheet.batches(line + 1, len(names), places)]
    lines = np.concatenate([batch.lines for batch in batches] or [[]])
    ids, others = (
        pa.chunked_array([as_text(b.columns[side]) for b in batches], pa.string()).combine_chunks()
        for side in (0, 1)
    )
    if not len(lines):
        raise InputError(f"{path} has no rows under its header.")

    def cells(texts: pa.Array, name: str) -> Cells:
        return Cells(sheet.source, texts, lambda row: (f"{sheet.row_word} {lines[row]:.0f}", name))

    return cells(ids, names[places[0]]), cells(without_placeholders(others), names[places[1]])
