"""The report's charts."""

import math
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, MaxNLocator

from marl_grid.core.presentation import Chart
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.contest import NONE
from marl_grid.evaluation.crossplay import Cell, Crossplay


def heat_map(results: Crossplay) -> Figure:
    contest, budget = results.contest, results.budgets[-1]
    attacks, defenses = list(contest.attacks), list(contest.defenses)
    labels = [
        fill(name.replace("@", " @"), 14) + ("" if contest.adapted(name) else "\n(not adapted to)")
        for name in defenses
    ]
    width = (
        1.2 + max(map(len, attacks)) / 13 + float(np.clip(6 / len(labels), 1.15, 1.7)) * len(labels)
    )
    height = 0.9 + 0.15 * max(label.count("\n") + 1 for label in labels) + 0.42 * len(attacks)
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    values = np.full((len(attacks), len(defenses)), np.nan)
    norm = CenteredNorm()
    damages = {
        (row, column): results.damage(cell)
        for row, attack in enumerate(attacks)
        for column, defense in enumerate(defenses)
        if (cell := Cell(attack, budget, defense)) in results.figures
    }
    for place, damage in damages.items():
        values[place] = damage.value
    norm.halfrange = max(1.0, np.nanmax(np.abs(values), initial=0))
    axes.pcolormesh(values, cmap="RdBu_r", norm=norm, edgecolors="white")
    for (row, column), damage in damages.items():
        ink = "white" if abs(damage.value) > 0.6 * norm.halfrange else "black"
        value, _, interval = damage.show().partition(" ")
        for text, height, size in ((value, 0.36, 9), (interval.strip("()"), 0.72, 7)):
            axes.text(column + 0.5, row + height, text, ha="center", va="center", c=ink, size=size)
        if attacks[row] in contest.adapted(defenses[column]):
            corner = column + 0.04, row + 0.06
            axes.add_patch(Rectangle(corner, 0.92, 0.88, fill=False, lw=1.6, edgecolor=ink))
    axes.set_xticks(np.arange(len(defenses)) + 0.5, labels)
    axes.set_yticks(np.arange(len(attacks)) + 0.5, attacks)
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def damage_curves(results: Crossplay) -> Figure:
    """A panel per defense: the untrained attacks, the attackers that adapted, and its worst."""
    contest = results.contest
    controls = [
        name
        for name, entrant in contest.attacks.items()
        if not (entrant.learned or entrant.adapted_to)
    ]
    figure, places = panels(len(contest.defenses), columns=2, height=3.0, sharey=True)
    shared = {}
    for axes, defense in zip(places, contest.defenses, strict=True):
        learned, own = contest.adapted(defense), []
        title = f"Defense {defense}" + ("" if learned else " (not adapted to)")
        if (worst := results.worst_attack.get(defense)) and worst not in learned + controls:
            learned.append(worst)
        for attack in learned + controls:
            cells = [Cell(attack, budget, defense) for budget in results.budgets]
            if cells[0] not in results.figures:
                continue
            value, low, high = np.array([results.damage(cell) for cell in cells]).T
            if attack in learned:
                dashes = ["-", "--", ":", "-.", (0, (8, 2, 1, 2, 1, 2))][learned.index(attack) % 5]
                style = {"color": "black", "linestyle": dashes, "linewidth": 2}
            else:
                style = {"color": f"C{(place := controls.index(attack))}", "linewidth": 1.2}
                style["linestyle"] = "-" if place < 10 else "--"  # there are ten colours
            label = fill(attack, 44 if attack in learned else 22)
            (line,) = axes.plot(results.budgets, value, marker=".", label=label, **style)  # type: ignore[arg-type]
            axes.fill_between(results.budgets, low, high, color=line.get_color(), alpha=0.12, lw=0)
            if attack in learned:
                own.append(line)
            else:
                shared[attack] = line
        if own:
            axes.legend(handles=own, loc="upper left", fontsize=8, handlelength=3)
        axes.set(title=fill(title, 44), xlabel="budget", ylabel="damage, %")
    if shared:
        figure.legend(handles=list(shared.values()), loc="outside lower center", ncols=4)
    return figure


def learning_curves(progress: pd.DataFrame, simulation: Simulation) -> Figure:
    stages = progress.groupby("stage", sort=False)
    figure, places = panels(len(stages), columns=3, height=2.4)
    for axes, (stage, rows) in zip(places, stages, strict=True):
        # Only roles that learn have a loss. An attacker's progress shows in what is at stake.
        losses = rows.get(f"{simulation.threat.attacker}/loss")
        attacks = losses is not None and losses.notna().any()
        role, metric = (
            simulation.threat.stake.metric if attacks else simulation.presentation.headline
        )
        if (tag := f"validation/{role}/{metric}") in rows:
            for _, trial in rows.groupby("trial"):
                curve = trial.set_index("agent_steps")[tag].dropna()
                axes.plot(curve, color="C3" if attacks else "C0", marker=".")
        label = f"{role} {metric}".removeprefix("all ")
        axes.set(title=fill(stage, 28), xlabel="agent steps", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def critic_curves(progress: pd.DataFrame) -> Figure | None:
    curves = [
        (
            stage,
            tag.removesuffix("/critic"),
            rows[rows.trial == rows.trial.min()].set_index("agent_steps"),
        )
        for tag in progress.filter(like="/critic")
        for stage, rows in progress.dropna(subset=tag).groupby("stage", sort=False)
    ]
    if not curves:
        return None
    figure, places = panels(len(curves), columns=2, height=2.6)
    for axes, (stage, role, rows) in zip(places, curves, strict=True):
        axes.plot(rows[f"{role}/critic"], marker=".", label="expected")
        axes.plot(rows[f"{role}/return"], color="0.6", label="followed")
        axes.set(title=fill(stage, 44), xlabel="agent steps", ylabel="discounted rewards")
        axes.legend()
    return figure


def episode(results: Crossplay) -> Figure | None:
    """The first evaluation episode, left alone and under the worst learned attacker."""
    contest = results.contest
    if not (draw := results.simulation.presentation.draw_episode):
        return None
    defense = contest.first_attacked()
    plays = {"no attack": results.states(Cell(NONE, 0.0, defense))}
    candidates = contest.adapted(defense) or list(contest.attacks)
    if worst := results.worst(candidates, results.budgets[-1], defense):
        plays[fill(f"{worst.attack}, budget {worst.budget:g}", 44)] = results.states(worst)
    figure = Figure(layout="constrained")
    draw(figure, plays)
    return figure


def domain_charts(results: Crossplay) -> list[Chart]:
    outcomes = {
        fill(defense, 24): {fill(attack, 32): outcome for attack, outcome in met.items()}
        for defense, met in results.outcomes().items()
    }
    return results.simulation.presentation.charts(outcomes)


def panels(
    count: int, columns: int, height: float, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((10 if columns > 1 else 7, 0.6 + height * rows), layout="constrained")
    places = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for spare in places[count:]:
        spare.remove()
    return figure, places[:count]
