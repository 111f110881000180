"""Open NEM12 and Green Button files as the long table that any other file could be."""

from collections.abc import Callable, Iterator
from itertools import batched
from pathlib import Path

import pyarrow as pa

from marl_grid.data.meters.green_button import green_button_rows
from marl_grid.data.meters.nem12 import is_nem12, nem12_rows
from marl_grid.data.table.sheets import ArrowSheet, Sheet, TextSheet, open_sheets

_NAMES = ["meter", "start", "value", "channel", "unit"]


def open_readings(path: Path, name: str | None) -> list[Sheet]:
    if path.suffix.lower() == ".xml":
        rows = green_button_rows(path)
        return [_long_table(path, lambda: iter(rows))]
    sheets = open_sheets(path, name)
    if isinstance(text := sheets[0], TextSheet) and is_nem12(text):
        return [_long_table(path, lambda: nem12_rows(text))]
    return sheets


def _long_table(path: Path, rows: Callable[[], Iterator[tuple]]) -> Sheet:
    def read(_: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in batched(rows(), 50_000, strict=False):
            yield pa.record_batch([*map(pa.array, zip(*batch, strict=True))], _NAMES)

    sheet = ArrowSheet(str(path), _NAMES, read)
    sheet.row_word = "reading"
    return sheet
