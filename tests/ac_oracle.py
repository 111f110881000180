"""power-grid-model's AC power flow, as the oracle for our linear one.

A feeder here is a table with the columns of a lines file, and the `kw` and `kvar` taken at `to`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from power_grid_model import ComponentType, DatasetType, PowerGridModel, initialize_array

import marl_grid

SHIPPED = Path(marl_grid.__file__).parent / "envs/grid/feeder.csv"
# Ohms a km and amperes of NAYY cables of 240, 150 and 50 mm².
CABLES = np.array([[0.127, 0.08, 357], [0.208, 0.08, 270], [0.642, 0.083, 142]])


class Solution(NamedTuple):
    voltage: pd.Series  # per unit, by bus
    loading: pd.Series  # of the line into each bus
    losses_kw: float


def shipped_feeder(kw_a_home=1.0):
    table = pd.read_csv(SHIPPED)
    return table.assign(kw=kw_a_home * table.homes, kvar=0.33 * kw_a_home * table.homes)


def random_feeder(seed, buses=44):
    """Branching streets behind a 400 kVA transformer at about half load, in no order of rows."""
    rng = np.random.default_rng(seed)
    rows = [("source", "bus0", 0.0048, 0.0235, 577, 0)]
    for bus in range(1, buses):
        start = rng.choice([bus - 1, rng.integers(bus), 0], p=[0.7, 0.2, 0.1]) if bus > 1 else 0
        (r, x, amperes), km = rng.choice(CABLES, p=[0.6, 0.3, 0.1]), rng.uniform(0.01, 0.04)
        rows.append((f"bus{start}", f"bus{bus}", r * km, x * km, amperes, 1))
    table = pd.DataFrame(rows, columns=["from", "to", "r_ohm", "x_ohm", "max_a", "homes"])
    kw = table.homes * rng.gamma(2, 100 / buses, buses)
    return table.assign(kw=kw, kvar=kw * rng.uniform(0.2, 0.5, buses)).sample(
        frac=1, random_state=0
    )


def ac_model(table, source):
    """Built from the table itself, so that a fault in our reader's order of buses shows too."""
    count = len(table)
    node = {bus: n for n, bus in enumerate([*table.to, *(set(table["from"]) - set(table.to))])}
    parts = {
        ComponentType.node: (count + 1, {"u_rated": 400}),
        ComponentType.source: (1, {"node": count, "status": 1, "u_ref": source, "sk": 1e15}),
        ComponentType.line: (
            count,
            {"from_node": table["from"].map(node), "to_node": range(count)}
            | {"from_status": 1, "to_status": 1, "c1": 0, "tan1": 0}
            | {"r1": table.r_ohm, "x1": table.x_ohm, "i_n": table.max_a},
        ),
        ComponentType.sym_load: (
            count,
            {"node": range(count), "status": 1, "type": 0}  # constant power
            | {"p_specified": 1000 * table.kw, "q_specified": 1000 * table.kvar},
        ),
    }
    data, first = {}, 0
    for kind, (size, fields) in parts.items():
        data[kind] = initialize_array(DatasetType.input, kind, size)
        for name, values in (fields | {"id": first + np.arange(size)}).items():
            data[kind][name] = values
        first += size
    return PowerGridModel(data)


def ac_power_flow(table, source):
    result = ac_model(table, source).calculate_power_flow()
    nodes, lines = result[ComponentType.node], result[ComponentType.line]
    return Solution(
        pd.Series(nodes["u_pu"][:-1], table.to),
        pd.Series(lines["loading"], table.to),
        (lines["p_from"] + lines["p_to"]).sum() / 1000,
    )
