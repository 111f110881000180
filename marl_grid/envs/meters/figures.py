"""The meter fleet's charts, for the report."""

from typing import TYPE_CHECKING

import numpy as np

from marl_grid.core.arrays import CURVE
from marl_grid.core.presentation import Chart, Figures, Outcome, Plays
from marl_grid.envs.meters.dynamics import Fleet
from marl_grid.envs.meters.metrics import RATES

if TYPE_CHECKING:  # matplotlib is slow to import
    from matplotlib.figure import Figure

_DASHES = "-", "--", ":", "-."


def draw_days(meters: Fleet, figure: Figure, plays: Plays) -> None:
    """The first thief's first, middle and last day."""
    figure.set_size_inches(10, 3.4)
    days = sorted({0, meters.settings.days // 2, meters.settings.days - 1})
    seat = meters.attackers[0] if meters.threat.attacker else 0
    edges = np.linspace(0, 24, meters.intervals + 1)
    (_, calm), *attacked = plays.items()
    for axes, day in zip(
        figure.subplots(1, len(days), squeeze=False, sharey=True)[0], days, strict=True
    ):
        state = calm[2 * day]
        axes.stairs(state["reported"][0, seat], edges, label="true", fill=True, color="0.85")
        if meters.threat.attacker:
            axes.stairs(
                state["attacker.beta_day"][0, 0], edges, label="plain β-theft", baseline=None
            )
        title = f"Day {day + 1}"
        for label, states in attacked:
            axes.stairs(
                states[2 * day]["reported"][0, seat], edges, label=label, baseline=None, lw=1.8
            )
            title += ": inspected" if states[-1]["inspected"][0, day, seat] else ": not inspected"
        axes.set(title=title, xlabel="hour", xticks=range(0, 25, 6))
    top = figure.axes[0].get_ylim()[1]
    figure.axes[0].set(ylabel="kWh", ylim=(-0.04 * top, top))  # so that a day of zeros shows
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def detection_charts(results: Figures) -> list[Chart]:
    """Each detector at thresholds that flag a given share of the honest days in evaluation."""
    from matplotlib.figure import Figure

    attacks = dict.fromkeys(
        name
        for met in results.values()
        for name, outcome in met.items()
        # An evader that reports too much steals no days.
        if _curve(outcome, "recall").any() and outcome.values.get(("detector", "damage"), 1) > 0
    )
    if not attacks:
        return []
    figure = Figure((10, 4.2 + 0.2 * (len(results) // 4)), layout="constrained")
    roc, theft = figure.subplots(1, 2)
    first = next(iter(attacks))
    for place, (defense, met) in enumerate(results.items()):
        style = {"color": f"C{place % 10}", "linestyle": _DASHES[place // 10 % 4], "marker": "."}
        if first in met:
            label = defense + " (not adapted to)" * (not any(o.adapted for o in met.values()))
            roc.plot(RATES, 100 * _curve(met[first], "recall"), label=label, **style)
        worst = np.max([_curve(outcome, "stolen_share") for outcome in met.values()], axis=0)
        theft.plot(RATES, 100 * worst, **style)
    subject = "the fleet's own thieves" if first == "none" else first
    roc.set(title=f"ROC against {subject}", ylabel="stolen days flagged, %")
    theft.set(title="Theft under the worst attack", ylabel="thieves' kWh stolen undetected, %")
    for axes in (roc, theft):
        axes.set(xscale="log", xlabel="false alarms, % of honest days", ylim=(-2, 102))
        axes.set_xticks([0.1, 1, 5, 20, 50], ["0.1", "1", "5", "20", "50"])
    figure.legend(loc="outside lower center", ncols=4, fontsize=8)
    note = (
        "Each threshold is set to flag that share of the honest days in evaluation. Evaders "
        "adapted to one threshold only, so the theft at the others is a lower bound. Thieves who "
        "have stolen since their first reading are left out here, and are the tables' veterans."
    )
    return [Chart("Detection against false alarms", note, figure)]


def _curve(outcome: Outcome, name: str) -> np.ndarray:
    return np.nan_to_num([outcome.values[CURVE, f"{name}_at_{rate:g}"] for rate in RATES])
