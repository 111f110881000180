"""The figures of a finished episode of the grid. docs/grid.md defines them."""

import numpy as np

from marl_grid.core.arrays import Metrics, Ratio
from marl_grid.envs.grid.dynamics import LOG, Layers, State
from marl_grid.envs.grid.threat import MEANS

COLUMNS = (
    ("honest", "damage_percent"),
    ("attacker", "utility"),
    ("attacker", "stolen_share"),
    ("all", "price"),
    ("all", "late_orders"),
    ("all", "curtailed"),
    ("honest", "false_alarms"),
)
_KEPT = ("detector", "roc_auc"), ("detector", "inspections"), ("attacker", "stolen_share")


def grid_metrics(grid: Layers, state: State) -> Metrics:
    days, books, traders = grid.settings.days, state["books"], grid.seats.traders
    log = dict(zip(LOG, np.moveaxis(state["log"], 3, 0), strict=True))
    total = {name: part.sum(axis=(1, 2)) for name, part in log.items()}
    honest, net = np.arange(1, grid.settings.households), (books["worth"] - books["paid"]) / days
    groups = {
        "honest": honest,
        "buyer": traders["buyer"][:-1],
        "seller": traders["seller"],
        "home": np.setdiff1d(honest, np.concatenate(list(traders.values()))),
        "attacker": np.array([0]),
    }
    each = {(role, "utility"): net[:, own].mean(axis=1) for role, own in groups.items() if len(own)}
    each |= {
        ("honest", "charges"): books["charges"][:, 0] / days,
        ("company", "utility"): books["company"] / days,
        ("all", "volume_kwh"): total["traded_kwh"] / days,
        ("all", "stale_readings"): state["stale"] / days,
        ("all", "suspensions"): state["suspensions"],
        **{
            ("attacker", f"share_{name}"): state["spent"][:, n] / days
            for n, name in enumerate(MEANS)
        },
    }
    if grid.settings.couplings.wires:
        each["all", "lowest_voltage"] = log["lowest_voltage"].min(axis=(1, 2))
        each["all", "highest_loading"] = log["highest_loading"].max(axis=(1, 2))
        each["all", "violations"] = log["violations"].mean(axis=(1, 2))
    fleet, radio = grid.meters.metrics(state["meters"]), grid.spectrum.metrics(state["spectrum"])
    return {
        **{key: Ratio.per_episode(values) for key, values in each.items()},
        ("all", "price"): Ratio(total["paid"], total["traded_kwh"]),
        ("all", "late_orders"): Ratio(total["late_orders"], total["orders"]),
        ("all", "curtailed"): Ratio(
            total["curtailed_kwh"], total["curtailed_kwh"] + total["traded_kwh"]
        ),
        ("all", "losses"): Ratio(total["losses_kwh"], total["supplied_kwh"]),
        ("all", "radio_cost"): radio["all", "cost"],
        ("all", "packet_delay"): radio["all", "packet_delay"],
        ("honest", "false_alarms"): fleet["detector", "false_alarms"],
        **{key: fleet[key] for key in _KEPT},
    }
