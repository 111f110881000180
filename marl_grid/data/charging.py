"""Read a file of EV charging records, one row a charge."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from marl_grid.core.errors import InputError
from marl_grid.data.options import DateOrder, DecimalMark
from marl_grid.data.table.cells import Spelling
from marl_grid.data.table.columns import read_records
from marl_grid.data.table.stamps import parse_stamps

MAX_KWH = 500.0  # twice the largest car batteries
MIN_LARGEST_KWH = 0.2  # a full car battery, if the unit is really MWh
MAX_HOURS = 366 * 24  # past this, one of the times is a placeholder such as 9999-12-31


@dataclass(frozen=True)
class Charges:
    arrival: np.ndarray  # datetime64[s], local wall-clock time
    hours: np.ndarray  # float64, length of the stay
    kwh: np.ndarray  # float64
    left_out: dict[str, int]  # reason -> number of rows, for the reasons that occurred


def read_charges(
    path: Path,
    *,
    arrival: str = "plugin_time",
    departure: str = "plugout_time",
    energy: str = "energy_session",
    dates: DateOrder | None = None,
    decimal: DecimalMark | None = None,
) -> Charges:
    """The usable charges, sorted by arrival, hours and kWh. Raises InputError for a bad file."""
    columns = {"arrival": arrival, "departure": departure, "energy": energy}
    table = read_records(path, Spelling(dates, decimal, "env.columns."), columns, renamable=True)
    stamps, energies = table.column("arrival", "departure"), table.column("energy")
    wall, offset = parse_stamps(stamps.without_placeholders(), table.spelling, need_time=True)
    start = wall[: len(wall) // 2].astype("datetime64[s]")
    came, left = np.split((wall - np.nan_to_num(offset)).astype("datetime64[s]"), 2)
    hours = (left - came) / np.timedelta64(1, "h")
    kwh = table.numbers("energy")
    energies.refuse(kwh < 0, "is negative. Give the energy that the car took, in kWh.")

    usable = np.ones(len(kwh), dtype=bool)
    left_out = {}
    for reason, rows in {
        "repeat of an earlier row": table.repeats(),
        "no arrival time": np.isnat(came),
        "no departure time": np.isnat(left),
        "no energy value": np.isnan(kwh),
        "zero energy": kwh == 0,
        "departure not after arrival": hours <= 0,
        "stay of more than a year": hours > MAX_HOURS,
    }.items():
        if count := int((rows & usable).sum()):
            left_out[reason] = count
        usable &= ~rows
    if not usable.any():
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        raise InputError(f"{path} has no usable charges ({reasons or 'no rows under the header'}).")

    if np.median(kwh[usable]) > MAX_KWH:
        cause = "The column seems to be in Wh, or a meter's running total: give kWh a charge."
    else:
        cause = "Correct or remove the row."
    problem = f"is more than a car takes ({MAX_KWH:g} kWh at most). {cause}"
    energies.refuse(usable & (kwh > MAX_KWH), problem)
    if kwh[usable].max() < MIN_LARGEST_KWH:
        raise InputError(
            f"{path}: every charge in column '{energy}' is under {MIN_LARGEST_KWH} kWh. "
            "The column seems to be in MWh: multiply it by 1,000."
        )

    order = np.lexsort((kwh, hours, start))
    order = order[usable[order]]
    return Charges(start[order], hours[order], kwh[order], left_out)
