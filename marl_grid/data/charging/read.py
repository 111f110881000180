"""Read files of EV charging records, one row a charge."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marl_grid.core.errors import InputError
from marl_grid.core.settings import parse
from marl_grid.data.charging.records import MAX_KWH, read_file
from marl_grid.data.options import ChargeOptions
from marl_grid.data.readings import many
from marl_grid.data.table.sheets import named_files

MAX_KW = 400.0  # of the fastest chargers for cars
MAX_HOURS = 366 * 24  # past this, one of the times is a placeholder such as 9999-12-31
YEARS = np.array(["1990", "2100"], "datetime64[s]").astype(np.int64)


@dataclass(frozen=True)
class Charges:
    arrival: np.ndarray  # datetime64[s], local wall-clock time
    hours: np.ndarray  # float64, length of the stay
    kwh: np.ndarray  # float64
    left_out: dict[str, int]  # reason -> number of rows, for the reasons that occurred
    notes: tuple[str, ...] = ()  # how the files were understood

    def quietest_hour(self) -> int:
        """The hour of the day that the fewest stays run through. Of equals, the nearest to noon."""
        since = self.arrival.astype(np.int64) % 86_400 / 3600
        cut = [np.count_nonzero((since - hour) % 24 + self.hours > 24) for hour in range(24)]
        return min(range(24), key=lambda hour: (cut[hour], abs(hour - 12)))

    def summary(self) -> dict[str, Any]:
        """Plain figures for JSON. They hold no ids."""
        first, last = self.arrival[[0, -1]].astype("datetime64[D]")
        return {
            "charges": len(self.kwh),
            "total_kwh": round(float(self.kwh.sum()), 6),
            "first_day": str(first),
            "last_day": str(last),
            "quietest_hour": self.quietest_hour(),
            "left_out": self.left_out,
            "notes": list(self.notes),
        }

    def describe(self) -> str:
        facts, notes = self.summary(), f" ({'; '.join(self.notes)})" if self.notes else ""
        return (
            f"{many(facts['charges'], 'charge')}, {facts['first_day']} to {facts['last_day']}, "
            f"{facts['total_kwh']:,.3f} kWh{notes}. Fewest cars are plugged in at "
            f"{facts['quietest_hour']:02}:00. Left out: {_reasons(self.left_out) or 'nothing'}."
        )


def read_charges(
    paths: str | Path | Sequence[str | Path], prefix: str = "", /, **options: Any
) -> Charges:
    """The usable charges, sorted by arrival, hours and kWh.

    The options are the fields of `ChargeOptions`, and messages write `prefix` before their names.
    """
    settings, (files, source) = parse(ChargeOptions, options), named_files(paths)
    tables, notes = zip(*(read_file(path, settings, prefix) for path in files), strict=True)
    table = pd.concat(tables, join="inner")
    start, hours, kwh = (table[name].to_numpy() for name in ("start", "hours", "kwh"))
    usable, left_out = np.ones(len(kwh), dtype=bool), {}
    for reason, rows in {
        "repeat of an earlier row": table.duplicated().to_numpy() & ~np.isnan(hours + kwh),
        "no arrival time": np.isnan(start),
        "no departure time": np.isnan(hours),
        "no energy value": np.isnan(kwh),
        "zero energy": kwh == 0,
        "impossible year": (start < YEARS[0]) | (start > YEARS[1]),
        "departure not after arrival": hours <= 0,
        "stay of more than a year": hours > MAX_HOURS,
        # Times may be rounded to the minute.
        "impossible energy": kwh > np.minimum(MAX_KWH, MAX_KW * (hours + 1 / 60)),
    }.items():
        if count := int((rows & usable).sum()):
            left_out[reason] = count
        usable &= ~rows
    if not usable.any():
        reasons = _reasons(left_out) or "no rows under the header"
        raise InputError(f"{source} has no usable charges ({reasons}).")
    order = np.lexsort((kwh, hours, start))
    order = order[usable[order]]
    said = tuple(dict.fromkeys(note for own in notes for note in own))
    return Charges(start[order].astype("datetime64[s]"), hours[order], kwh[order], left_out, said)


def _reasons(left_out: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
