"""Say why one meter has two values for one time. Often they are no duplicates."""

import re
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from marl_grid.core.errors import InputError
from marl_grid.data.meanings import meanings, words
from marl_grid.data.meters.files import DataSet, MeterFile
from marl_grid.data.meters.names import STATUS, STATUS_TEXT
from marl_grid.data.table.cells import Cells
from marl_grid.data.table.sheets import as_text, reading


def conflict(data: DataSet, claims: pd.DataFrame, start: datetime, share: float) -> InputError:
    """`claims` has the file, line and value of two readings for the interval from `start`.

    `share` is that of all readings which are in conflict, or zero if those are only a few.
    """
    file, other = (data.files[number] for number in claims["file"])
    (here, there), (one, two) = claims["line"], claims["value"]
    places = file.sheet.at(here), other.sheet.at(there).removeprefix(f"{file.sheet.source}, ")
    problem = f"one meter has both {one:.10g} and {two:.10g} for the interval from {start:%F %R}"
    no_ids = file.layout.meter is None and file.layout.across != "meters"
    weekend_night = start.weekday() > 4 and (start.hour < 4 or start.hour == 23)
    if file is other and (column := _telling_column(file, [here, there])):
        name, first, second = column
        fix = (
            f"The rows differ in column '{name}' ('{first}' and '{second}'). If it holds meter "
            f"ids, set meter='{name}'. Otherwise set channel='{name}' and consumption= to the "
            f"text of the rows to read, as in consumption='{first}', or several joined by +."
        )
        if file.layout.clock is None and first.isdigit() and not start.hour:
            fix += f" If it numbers a day's intervals, set time='{name}'."
    elif no_ids and file is not other and share > 0.25:
        fix = "If each file is a meter, set meter_per_file=true. Otherwise leave one of them out."
    elif share > 0.25:
        fix = (
            f"So do {share:.0%} of the readings, which is too many for repeats. Give the rows "
            "their whole time of day and a column of ids or directions, or read each series apart."
        )
    elif weekend_night and start.month in (3, 4, 9, 10, 11) and np.isnan(file.times.offset).all():
        fix = "Clocks go back on such a night. Set timezone= to the homes' zone, as in Europe/Oslo."
    else:
        problem = f"conflicting duplicates: {problem}"
        fix = "Set duplicates=first, duplicates=last, duplicates=mean or duplicates=drop."
    return InputError(f"{' and '.join(places)}: {problem}. {fix}")


def _telling_column(file: MeterFile, lines: list[int]) -> tuple[str, str, str] | None:
    """The name of a column in which two rows are of different kinds, and their texts in it."""
    layout, header = file.layout, file.layout.header
    used = {layout.meter, layout.stamp, layout.clock, layout.label, *layout.values}
    places = [
        place
        for place, name in enumerate(header.names)
        if place not in used
        and header.kinds[place] in ("text", "number", "empty")
        and STATUS.isdisjoint(words(name))
        and (header.kinds[place] == "text" or not meanings([name])[0].quantity)
    ]
    if not places:
        return None
    texts: dict[int, list[str]] = {place: [] for place in places}
    with reading(file.sheet.source):
        for own, columns in file.sheet.batches(header.start, len(header.names), places):
            if len(own) and own[0] > max(lines):
                break
            rows = np.flatnonzero(np.isin(own, lines))
            for place, column in zip(places, columns, strict=True):
                if len(rows) and pc.count_distinct(as_text(column)).as_py() < max(len(own), 3):
                    found = Cells.of(file.sheet, as_text(column.take(rows)), lambda _: (0, ""))
                    texts[place] += found.texts.to_pylist()  # and so not the rows' own numbers
    for place in sorted(places, key=lambda place: header.kinds[place] != "text"):
        pair = [text[:60] for text in texts[place]]
        status = all(re.fullmatch(STATUS_TEXT, "".join(words(text))) for text in pair)
        amounts = any(re.fullmatch(r"\W*\d*[.,]\d+", text) for text in pair)
        if len(set(pair)) == 2 and not status and not amounts:
            return header.names[place], pair[0], pair[1]
    return None
