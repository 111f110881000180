"""The grid's charts, for the report."""

from typing import TYPE_CHECKING

import numpy as np

from marl_grid.core.presentation import Chart, Figures, Plays
from marl_grid.envs.grid.dynamics import LOG
from marl_grid.envs.grid.threat import MEANS

if TYPE_CHECKING:  # matplotlib is slow to import
    from matplotlib.figure import Figure

_GROUPS = {"buyer": "buyers", "seller": "sellers", "home": "homes without an EV"}


def draw_day(figure: Figure, plays: Plays) -> None:
    figure.set_size_inches(10, 5.2)
    panels = figure.subplots(2, 3, sharex=True).ravel()
    for dashes, (label, states) in zip(("-", "--"), plays.items(), strict=False):
        rows = states[-1]["log"][0, 0]
        log = dict(zip(LOG, rows.T, strict=True))
        curves = {
            "Market: price": log["paid"] / np.where(log["traded_kwh"], log["traded_kwh"], np.nan),
            "Market: kWh traded": log["traded_kwh"],
            "Radio: late orders": log["late_orders"],
            "Meters: kWh unreported": log["hidden_kwh"],
            "Wires: lowest voltage": log["lowest_voltage"],
            "Wires: kWh curtailed": log["curtailed_kwh"],
        }
        hours = 12 + (np.arange(len(rows)) + 0.5) * 24 / len(rows)
        for axes, (title, curve) in zip(panels, curves.items(), strict=True):
            axes.plot(hours, curve, dashes, marker=".", label=label)
            axes.set_title(title)
            axes.set_xticks(range(12, 37, 6), ["12:00", "18:00", "0:00", "6:00", "12:00"])
    for axes in panels:
        if not any(np.any(line.get_ydata()) for line in axes.lines):
            axes.set_ylim(-0.05, 1)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def attack_charts(results: Figures) -> list[Chart]:
    from matplotlib.figure import Figure

    met = {
        f"{attack} against {defense}": outcome.values
        for defense, attacks in results.items()
        for attack, outcome in attacks.items()
        if outcome.adapted
    }
    if not met:
        return []
    lines = 1 + max(name.count("\n") for name in met)
    figure = Figure((10, 1.6 + max(0.4, 0.18 * lines) * len(met)), layout="constrained")
    spending, bearing = figure.subplots(1, 2, sharey=True)
    rows, left = np.arange(len(met)), np.zeros(len(met))
    for name in MEANS:
        shares = np.array([100 * values["attacker", f"share_{name}"] for values in met.values()])
        spending.barh(rows, shares, left=left, label=name)
        left += shares
    for place, (role, label) in enumerate(_GROUPS.items()):
        damage = [values.get((role, "damage"), 0) for values in met.values()]
        bearing.barh(rows + (place - 1) * 0.27, damage, 0.27, label=label, color=f"C{4 + place}")
    spending.set(title="Where the budget went", xlabel="%", yticks=rows, yticklabels=list(met))
    spending.invert_yaxis()
    bearing.set(title="Who bore the damage", xlabel="money a household and day")
    bearing.axvline(0, color="black", lw=0.8)
    figure.legend(loc="outside lower center", ncols=7)
    note = (
        "Each learned attacker against the defense that it was trained on. A share of the budget "
        "is what it set aside, used or not. Negative damage is a gain."
    )
    return [Chart("The attacker's budget, and the damage", note, figure)]
