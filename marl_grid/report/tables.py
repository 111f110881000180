"""An evaluation in small tables, for the terminal and the report alike."""

from math import isnan
from typing import NamedTuple

import pandas as pd

from marl_grid.core.arrays import CURVE
from marl_grid.evaluation.contest import NONE, WORST
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.league import Round
from marl_grid.evaluation.ranking import by_sign, cost_words, defense_cost, ranking, shortfall
from marl_grid.evaluation.statistics import Estimate


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def defense_table(results: Crossplay) -> Table:
    contest, victim, budget = results.contest, results.simulation.threat.victim, results.budgets[-1]
    rows, order = [], ranking(results)
    for defense in order:
        calm, worst = results.figures[Cell(NONE, 0.0, defense)], results.worst_attack.get(defense)
        gap = shortfall(results, defense, order[0]) if contest.adapted(defense) else None
        other = contest.trained_with.get(defense)
        rows.append(
            [
                f"{defense} (trained with {other})" if other else defense,
                worst or "–",
                results.damage(Cell(WORST, budget, defense)).show() if worst else "–",
                _show(results.cost_to_attacker(Cell(WORST, budget, defense)), digits=2)
                if worst
                else "–",
                by_sign(gap, f"{gap.value:.1f}", f"{gap.value:.1f}", "within noise")
                if gap
                else "–",
                _show(defense_cost(results, defense)),
                _show(calm.get((victim, "false_alarms")), scale=100),
                "yes" if contest.adapted(defense) else "NO",
            ]
        )
    header = [
        "Defense",
        "Worst attack",
        "Damage %",
        "Attacker's loss",
        "Behind best",
        "Cost %",
        "False alarms %",
    ]
    title = (
        f"Defenses by their worst case: damage to {results.simulation.threat.stake.words} at "
        f"budget {budget:g}, and the cost to {cost_words(results)} when nobody attacks"
    )
    return Table(title, [*header, "Adapted to"], rows)


def calm_table(results: Crossplay) -> Table:
    cells = {cell.defense: found for cell, found in results.figures.items() if cell.attack == NONE}
    keys = dict.fromkeys(key for found in cells.values() for key in found)
    rows = [
        [" ".join(key), *(_show(found.get(key), digits=2) for found in cells.values())]
        for key in keys
        if not key[1].startswith("defense_cost") and "_percent_of_" not in key[1]
        if key[0] != CURVE and any(key in f and not isnan(f[key].value) for f in cells.values())
    ]
    return Table("When nobody attacks", ["Per episode", *cells], rows)


def comparison_tables(results: Crossplay) -> list[Table]:
    """All defenses side by side: left alone, and under the first attack that needs no training."""
    contest, budget = results.contest, results.budgets[-1]
    if not results.simulation.presentation.columns:
        return []
    calm = {name: Cell(NONE, 0.0, name) for name in contest.defenses | contest.baselines}
    tables = [_figures_table(results, "Compared when nobody attacks", "Defense", calm)]
    for attack in [
        name
        for name, entrant in contest.attacks.items()
        if not (entrant.learned or entrant.adapted_to)
    ][:1]:
        cells = {name: Cell(attack, budget, name) for name in contest.defenses}
        title = f"Compared under {attack}, at budget {budget:g}"
        tables.append(_figures_table(results, title, "Defense", cells))
    return [table for table in tables if len(table.header) > 2]


def attack_table(results: Crossplay, defense: str) -> Table:
    budget, adapted = results.budgets[-1], results.contest.adapted(defense)
    cells = {
        cell.attack + " (adapted)" * (cell.attack in adapted): cell
        for cell in results.figures
        if cell.defense == defense and (cell.budget == budget or cell.attack == NONE)
        if cell.attack != WORST
    }
    return _figures_table(results, f"Defense {defense}, at budget {budget:g}", "Attack", cells)


def sweep_table(ranking: pd.DataFrame) -> Table:
    rows = [
        [
            r.setting,
            str(r.seeds),
            Estimate(r.value, r.low, r.high).show(3),
            f"{r.winner_is_better:.0%}".replace("nan%", "–"),
        ]
        for r in ranking.itertuples()
    ]
    rows[0][-1], first = "–", ranking.iloc[0]
    title = f"The sweep, by {first.metric} of stage {first.stage} on validation episodes"
    return Table(
        title, ["Setting", "Seeds", first.metric, "Chance that the winner is better"], rows
    )


def league_table(name: str, seeds: list[list[Round]]) -> Table:
    rows = [
        [
            f"{row['round']}" + f", seed {place + 1} of {len(seeds)}" * (len(seeds) > 1),
            ", ".join(f"{member} {share:.0%}" for member, share in row["defense"].items()),
            f"{row['worst_known_payoff']:.4g}",
            Estimate(*row["gain_percent"]).show(),
        ]
        for place, rounds in enumerate(seeds)
        for row in rounds
    ]
    title = (
        f"League {name}, on validation episodes. A new attacker's gain is a lower bound on "
        "exploitability"
    )
    header = ["Round", "Defense", "Payoff against the worst known attack", "New attacker's gain, %"]
    return Table(title, header, rows)


def _figures_table(results: Crossplay, title: str, label: str, cells: dict[str, Cell]) -> Table:
    simulation = results.simulation
    found = {name: results.figures[cell] for name, cell in cells.items() if cell in results.figures}
    loss = str(simulation.threat.attacker), "damage"
    usual = [(role, "recall") for role in simulation.defenders]
    harmed = dict.fromkeys([simulation.threat.victim, *simulation.defenders])
    damages = [*((role, "damage_percent") for role in harmed), loss]
    keys = [
        key
        for key in (*damages, *(simulation.presentation.columns or usual))
        if any(key in figures and not isnan(figures[key].value) for figures in found.values())
    ]
    rows = [[name, *(_brief(figures.get(key)) for key in keys)] for name, figures in found.items()]
    names = ["attacker's loss" if key == loss else " ".join(key).replace("_", " ") for key in keys]
    return Table(title, [label, *names], rows)


def _brief(figure: Estimate | None) -> str:
    if figure is None:
        return "–"
    return figure.show(3 if abs(figure.value) <= 1 else 1)


def _show(figure: Estimate | None, digits: int = 1, scale: float = 1) -> str:
    return Estimate(*(scale * number for number in figure)).show(digits) if figure else "–"
