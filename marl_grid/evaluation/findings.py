"""An evaluation in words and in small tables, for the terminal and the report alike."""

from typing import NamedTuple

from marl_grid.evaluation.contest import NONE
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.statistics import Estimate, percent

UNTESTED = "no attacker has adapted to it"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def findings(results: Crossplay) -> list[str]:
    contest = results.contest
    found = _against_scripts(results)
    if contest.attacks:
        first = next(iter(contest.defenses))
        found += _harm(results, NONE if NONE in contest.defenses else first)
    return found + [_verdict(results, name) for name in contest.defenses if name != NONE]


def defense_table(results: Crossplay) -> Table:
    contest, victim, budget = results.contest, results.simulation.victim, results.budgets[-1]
    # Attacks on a surface that no attacker controls are in the heat map, but rank nothing.
    attacker = results.simulation.attacker
    menus = results.simulation.roles[attacker].menus if attacker else {}
    real = [name for name, entrant in contest.attacks.items() if entrant.means in (None, *menus)]
    rows = []
    for defense in contest.defenses:
        calm = results.figures[Cell(NONE, 0.0, defense)]
        worst = results.worst(real, budget, defense)
        rows.append(
            [
                defense,
                worst.attack if worst else "–",
                results.damage(worst).show() if worst else "–",
                _show(calm.get((victim, "defense_cost_percent"))),
                _show(calm.get((victim, "false_alarms")), scale=100),
                "yes" if contest.adapted(defense) else "NO",
            ]
        )
    header = ["Defense", "Worst attack", "Damage %", "Cost %", "False alarms %", "Attacker adapted"]
    return Table(
        f"Each {victim}'s loss at budget {budget:g}, and when nobody attacks", header, rows
    )


def calm_table(results: Crossplay) -> Table:
    cells = {cell.defense: found for cell, found in results.figures.items() if cell.attack == NONE}
    hidden = ("defense_cost", "recall")
    keys = dict.fromkeys(key for found in cells.values() for key in found)
    rows = [
        [" ".join(key), *(_show(found.get(key), digits=2) for found in cells.values())]
        for key in keys
        if not key[1].startswith(hidden) and "_percent_of_" not in key[1]
    ]
    return Table("When nobody attacks", ["Per episode", *cells], rows)


def attack_table(results: Crossplay, defense: str) -> Table:
    simulation, budget = results.simulation, results.budgets[-1]
    keys = [(role, "damage_percent") for role in simulation.defenders]
    header = ["Attack", *(f"{role} damage %" for role in simulation.defenders), "Attacker's profit"]
    screened = [
        role for role, metric in results.figures[Cell(NONE, 0.0, defense)] if metric == "recall"
    ]
    rows = [
        [
            cell.attack + " (adapted)" * (cell.attack in results.contest.adapted(defense)),
            *(_show(found.get(key)) for key in keys),
            _show(found.get((str(simulation.attacker), "utility")), digits=2),
            *(_show(found[role, "recall"], scale=100) for role in screened),
        ]
        for cell, found in results.figures.items()
        if cell.defense == defense and (cell.budget == budget or cell.attack == NONE)
    ]
    header += [f"{role} recall %" for role in screened]
    return Table(f"Defense {defense}, at budget {budget:g}", header, rows)


def _show(figure: Estimate | None, digits: int = 1, scale: float = 1) -> str:
    return Estimate(*(scale * number for number in figure)).show(digits) if figure else "–"


def _against_scripts(results: Crossplay) -> list[str]:
    figures = results.figures.get(Cell(NONE, 0.0, NONE), {})
    shares = [
        f"{figure.show(unit='%')} of that of {metric.partition('_percent_of_')[2]} players"
        for (_, metric), figure in figures.items()
        if "_percent_of_" in metric
    ]
    headline = results.simulation.headline[1]
    return [f"When nobody attacks, {headline} is {', and '.join(shares)}."] if shares else []


def _harm(results: Crossplay, defense: str) -> list[str]:
    victim, budget = results.simulation.victim, results.budgets[-1]
    setting = "Undefended" if defense == NONE else f"Against {defense}"
    found = []
    for attack in results.contest.adapted(defense):
        cell = Cell(attack, budget, defense)
        profit = (str(results.simulation.attacker), "utility")
        honest = results.figures[Cell(NONE, 0.0, defense)][profit].value
        damage = results.damage(cell).show(unit="%")
        text = (
            f"{setting}, at budget {budget:g}, {attack} takes {damage} "
            f"of each {victim}'s utility. Its own profit goes from {honest:.2f} to "
            f"{results.figures[cell][profit].value:.2f}."
        )
        if control := results.best_control(cell):
            lead = results.figures[cell][victim, "lead_percent"]
            verdict = _sign(lead, "more harmful than", "less harmful than", "within noise of")
            text += (
                f" It is {verdict} the best untrained attack with the same means, "
                f"{control.attack}, which takes {results.damage(control).show(unit='%')}."
            )
        found.append(text)
    if not found and (worst := results.worst(list(results.contest.attacks), budget, defense)):
        found.append(
            f"{setting}, at budget {budget:g}, the worst attack is {worst.attack}, which takes "
            f"{results.damage(worst).show(unit='%')} of each {victim}'s utility. No attacker was "
            "trained against these players, so worse may be possible."
        )
    return found


def _verdict(results: Crossplay, defense: str) -> str:
    contest, victim, budget = results.contest, results.simulation.victim, results.budgets[-1]
    calm = results.figures[Cell(NONE, 0.0, defense)]
    parts = []
    for attack in contest.adapted(defense):
        rivals = contest.rivals(attack)
        worst, undefended = (results.worst(rivals, budget, name) for name in (defense, NONE))
        assert worst
        text = (
            f"With the means of {attack}, the worst attack takes "
            f"{results.damage(worst).show(unit='%')}"
        )
        if undefended:
            gain = percent(results.utility[worst] - results.utility[undefended], results.calm(NONE))
            verdict = _sign(gain, "better off", "worse off", "within noise of where they are")
            than = " than" if "off" in verdict else ""
            text += (
                f", and leaves {victim}s {verdict}{than} undefended: {gain.show(unit=' points')}"
            )
        parts.append(f"{text}.")
    if not parts:
        parts.append(f"Untested: {UNTESTED}, so its figures are no evidence that it holds.")
    if cost := calm.get((victim, "defense_cost_percent")):
        parts.append(f"When nobody attacks it costs {victim}s {cost.show(unit='%')}.")
    if alarms := calm.get((victim, "false_alarms")):
        parts.append(f"It flags {alarms.value:.1%} of their honest observations.")
    return f"{defense}: {' '.join(parts)}"


def _sign(figure: Estimate, above: str, below: str, unclear: str) -> str:
    return above if figure.low > 0 else below if figure.high < 0 else unclear
