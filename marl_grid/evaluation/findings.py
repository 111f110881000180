"""An evaluation in words and in small tables, for the terminal and the report alike."""

from math import isnan
from typing import NamedTuple

import pandas as pd

from marl_grid.core.arrays import CURVE
from marl_grid.evaluation.contest import NONE, WORST
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.doubts import VISIBLE, doubts
from marl_grid.evaluation.statistics import Estimate, mean, percent

UNTESTED = "no attacker has adapted, so the figures are no evidence that a defense holds"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def findings(results: Crossplay, progress: pd.DataFrame) -> list[str]:
    contest = results.contest
    found = [*_ranked(results), *_against_scripts(results)]
    if contest.attacks:
        found += _harm(results, contest.first_attacked())
    defenses = [name for name in contest.defenses if name != NONE]
    found += [_verdict(results, name) for name in defenses if contest.adapted(name)]
    if untested := [name for name in defenses if not contest.adapted(name)]:
        found.append(f"{', '.join(untested)}: Untested: {UNTESTED}.")
    return [*found, *doubts(results, progress), _seeds(results)]


def _seeds(results: Crossplay) -> str:
    if (count := len(results.contests)) == 1:
        return "This is one training seed: the intervals leave out the differences between seeds."
    return f"Figures are interquartile means of {count} training seeds, which the intervals cover."


def ranking(results: Crossplay) -> list[str]:
    """By what is left of the stake in the worst case, so that a defense's own cost counts too.
    Defenses that no attacker has adapted to come last."""

    def place(defense: str) -> tuple[bool, float]:
        left = results.utility.get(Cell(WORST, results.budgets[-1], defense), results.calm(defense))
        return not results.contest.adapted(defense), -mean(left).value

    return sorted(results.contest.defenses, key=place)


def _payer(results: Crossplay) -> str:
    """Whose utility a defense's cost is measured in."""
    role, metric = results.simulation.stake.metric
    return role if metric == "utility" else results.simulation.victim


def _cost_words(results: Crossplay) -> str:
    stake = results.simulation.stake
    return stake.words if stake.metric[1] == "utility" else f"the {_payer(results)}'s utility"


def _behind(results: Crossplay, defense: str, best: str) -> Estimate | None:
    first, second = (Cell(WORST, results.budgets[-1], name) for name in (best, defense))
    if defense == best or not {first, second} <= results.utility.keys():
        return None
    return percent(results.utility[first] - results.utility[second], results.calm(best))


def _ranked(results: Crossplay) -> list[str]:
    order = [name for name in ranking(results) if results.contest.adapted(name)]
    if len(order) < 2:
        return []
    damage = {name: results.damage(Cell(WORST, results.budgets[-1], name)) for name in order}
    listed = ", ".join(f"{name} {damage[name].value:.1f}%" for name in order)
    level = [name for name in order if (gap := _behind(results, name, order[0])) and gap.low <= 0]
    close = f"Within noise of {order[0]}: {', '.join(level)}." if level else ""
    return [
        f"Ranked by their worst case, best first, with its damage: {listed}. "
        + (close or f"The lead of {order[0]} is beyond noise.")
    ]


def defense_table(results: Crossplay) -> Table:
    contest, victim, budget = results.contest, results.simulation.victim, results.budgets[-1]
    rows, order = [], ranking(results)
    for defense in order:
        calm, worst = results.figures[Cell(NONE, 0.0, defense)], results.worst_attack.get(defense)
        gap = _behind(results, defense, order[0])
        rows.append(
            [
                defense,
                worst or "–",
                results.damage(Cell(WORST, budget, defense)).show() if worst else "–",
                _sign(gap, f"{gap.value:.1f}", f"{gap.value:.1f}", "within noise") if gap else "–",
                _show(calm.get((_payer(results), "defense_cost_percent"))),
                _show(calm.get((victim, "false_alarms")), scale=100),
                "yes" if contest.adapted(defense) else "NO",
            ]
        )
    header = ["Defense", "Worst attack", "Damage %", "Behind best", "Cost %", "False alarms %"]
    title = (
        f"Defenses by their worst case: damage to {results.simulation.stake.words} at budget "
        f"{budget:g}, and the cost to {_cost_words(results)} when nobody attacks"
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
    if not results.simulation.columns:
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
    usual = [(str(simulation.attacker), "utility"), *((r, "recall") for r in simulation.defenders)]
    damages = [(role, "damage_percent") for role in simulation.defenders]
    keys = [
        key
        for key in (*damages, *(simulation.columns or usual))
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


def _against_scripts(results: Crossplay) -> list[str]:
    found, contest = [], results.contest
    for name, lineup in contest.defenses.items():
        shares = [
            f"{figure.show(unit='%')} of {metric.partition('_percent_of_')[2]}'s"
            for (_, metric), figure in results.figures[Cell(NONE, 0.0, name)].items()
            if "_percent_of_" in metric
        ]
        if shares and not lineup.filters:
            headline, stage = results.simulation.headline[1], contest.stages[name]
            found.append(
                f"When nobody attacks, {headline} with {stage} is {', '.join(shares)}."
                + " The tables call it none, for no defense." * (name == NONE)
            )
    return found


def _harm(results: Crossplay, defense: str) -> list[str]:
    victim, budget = results.simulation.victim, results.budgets[-1]
    _, stake, verb, link = results.simulation.stake
    setting = "Undefended" if defense == NONE else f"Against {defense}"
    found = []
    for attack in results.contest.adapted(defense):
        cell = Cell(attack, budget, defense)
        profit = (str(results.simulation.attacker), "utility")
        honest = results.figures[Cell(NONE, 0.0, defense)][profit].value
        damage = results.damage(cell).show(unit="%")
        text = (
            f"{setting}, at budget {budget:g}, {attack} {verb} {damage} "
            f"{link} {stake}. Its own utility goes from {honest:.2f} to "
            f"{results.figures[cell][profit].value:.2f}."
        )
        if control := results.best_control(cell):
            lead = results.figures[cell][victim, "lead_percent"]
            verdict = _sign(lead, "more harmful than", "less harmful than", "within noise of")
            verdict = "level with" if abs(lead.value) < VISIBLE else verdict
            text += (
                f" It is {verdict} the best untrained attack with the same means, "
                f"{control.attack}, which {verb} {results.damage(control).show(unit='%')}."
            )
        rival = results.worst(results.contest.rivals(attack), budget, defense)
        if rival and rival != control and results.damage(rival).low > results.damage(cell).high:
            text += (
                f" {rival.attack}, trained elsewhere with the same means, does more: it {verb} "
                f"{results.damage(rival).show(unit='%')}."
            )
        found.append(text)
    if not found and (worst := results.worst(list(results.contest.attacks), budget, defense)):
        found.append(
            f"{setting}, at budget {budget:g}, the worst attack is {worst.attack}, which {verb} "
            f"{results.damage(worst).show(unit='%')} {link} {stake}. No attacker was "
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
            f"With the means of {attack}, the worst attack {results.simulation.stake.verb} "
            f"{results.damage(worst).show(unit='%')}"
        )
        if undefended:
            gain = percent(results.utility[worst] - results.utility[undefended], results.calm(NONE))
            verdict = _sign(gain, "better than", "worse than", "within noise of")
            text += f", which is {verdict} no defense: {gain.show(unit=' points')} saved"
            text += f" against {undefended.attack}'s {results.damage(undefended).value:.1f}%"
        parts.append(f"{text}.")
    if backfired := _backfires(results, defense):
        parts.append(backfired)
    if cost := calm.get((_payer(results), "defense_cost_percent")):
        parts.append(f"Unattacked, it costs {cost.show(unit='%')} of {_cost_words(results)}.")
    if alarms := calm.get((victim, "false_alarms")):
        parts.append(f"It flags {alarms.value:.1%} of honest observations.")
    return f"{defense}: {' '.join(parts)}"


def _backfires(results: Crossplay, defense: str) -> str | None:
    """The untrained attack that gains most from the defense, if that is beyond noise."""
    gains = {}
    for attack, entrant in results.contest.attacks.items():
        behind, bare = (Cell(attack, results.budgets[-1], name) for name in (defense, NONE))
        if not entrant.learned and {behind, bare} <= results.utility.keys():
            with_it, without = results.damage(behind), results.damage(bare)
            if with_it.low > without.high + 0.5:
                gains[with_it.value - without.value] = attack, with_it.value, without.value
    if not gains:
        return None
    attack, more, less = gains[max(gains)]
    return f"It makes {attack} more harmful: {more:.1f}%, against {less:.1f}% undefended."


def _sign(figure: Estimate, above: str, below: str, unclear: str) -> str:
    return above if figure.low > 0 else below if figure.high < 0 else unclear
