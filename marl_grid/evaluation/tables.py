"""An evaluation in small tables, for the terminal and the report alike."""

from math import isnan
from typing import NamedTuple

from marl_grid.core.arrays import CURVE
from marl_grid.evaluation.contest import NONE, WORST
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.standings import by_sign, cost_words, payer, ranking, shortfall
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
        rows.append(
            [
                defense,
                worst or "–",
                results.damage(Cell(WORST, budget, defense)).show() if worst else "–",
                by_sign(gap, f"{gap.value:.1f}", f"{gap.value:.1f}", "within noise")
                if gap
                else "–",
                _show(calm.get((payer(results), "defense_cost_percent"))),
                _show(calm.get((victim, "false_alarms")), scale=100),
                "yes" if contest.adapted(defense) else "NO",
            ]
        )
    header = ["Defense", "Worst attack", "Damage %", "Behind best", "Cost %", "False alarms %"]
    title = (
        f"Defenses by their worst case: damage to {results.simulation.threat.stake.words} "
        "at budget "
        f"{budget:g}, and the cost to {cost_words(results)} when nobody attacks"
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
    for attack in [name for name, entrant in contest.attacks.items() if not entrant.learned][:1]:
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


def _figures_table(results: Crossplay, title: str, label: str, cells: dict[str, Cell]) -> Table:
    simulation = results.simulation
    found = {name: results.figures[cell] for name, cell in cells.items() if cell in results.figures}
    usual = [
        (str(simulation.threat.attacker), "utility"),
        *((r, "recall") for r in simulation.defenders),
    ]
    damages = [(role, "damage_percent") for role in simulation.defenders]
    keys = [
        key
        for key in (*damages, *(simulation.presentation.columns or usual))
        if any(key in figures and not isnan(figures[key].value) for figures in found.values())
    ]
    rows = [[name, *(_brief(figures.get(key)) for key in keys)] for name, figures in found.items()]
    return Table(title, [label, *(" ".join(key).replace("_", " ") for key in keys)], rows)


def _brief(figure: Estimate | None) -> str:
    if figure is None or isnan(figure.value):
        return "–"
    digits = 3 if abs(figure.value) <= 1 else 1
    return f"{figure.value:z.{digits}f} ± {figure.high - figure.value:.{digits}f}"


def _show(figure: Estimate | None, digits: int = 1, scale: float = 1) -> str:
    return Estimate(*(scale * number for number in figure)).show(digits) if figure else "–"
