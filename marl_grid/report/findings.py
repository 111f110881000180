"""An evaluation in words, for the terminal and the report alike."""

import pandas as pd

from marl_grid.evaluation.contest import NONE, WORST
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.ranking import (
    by_sign,
    cost_counts,
    cost_words,
    defense_cost,
    ranking,
    shortfall,
)
from marl_grid.evaluation.sanity_checks import VISIBLE, sanity_checks
from marl_grid.evaluation.statistics import percent

UNTESTED = "no attacker has adapted, so the figures are no evidence that a defense holds"


def findings(results: Crossplay, progress: pd.DataFrame) -> list[str]:
    contest = results.contest
    found = [*_ranked(results), *_against_scripts(results)]
    if contest.attacks:
        found += _harm(results, contest.first_attacked())
    else:
        key, first = results.simulation.presentation.headline, next(iter(contest.defenses))
        figure = results.figures[Cell(NONE, 0.0, first)][key].show(2)
        stage, metric = contest.stages[first], " ".join(key).removeprefix("all ")
        found.append(f"Nothing attacks in this run. With the stage {stage}, {metric} is {figure}.")
    defenses = [name for name in contest.defenses if name != NONE]
    found += [_verdict(results, name) for name in defenses if contest.adapted(name)]
    if untested := [name for name in defenses if not contest.adapted(name)]:
        found.append(f"{', '.join(untested)}: Untested: {UNTESTED}.")
    return [*found, *_above_the_worst(results), *sanity_checks(results, progress), _seeds(results)]


def _seeds(results: Crossplay) -> str:
    if (count := len(results.contests)) == 1:
        return "This is one training seed: the intervals leave out the differences between seeds."
    return f"Figures are interquartile means of {count} training seeds, which the intervals cover."


def _ranked(results: Crossplay) -> list[str]:
    order = [name for name in ranking(results) if results.contest.adapted(name)]
    if len(order) < 2:
        return []
    damage = {name: results.damage(Cell(WORST, results.budgets[-1], name)) for name in order}
    listed = ", ".join(f"{name} {damage[name].value:.1f}%" for name in order)
    level = [name for name in order if (gap := shortfall(results, name, order[0])) and gap.low <= 0]
    rivals = ", ".join("having no defense" if name == NONE else name for name in level)
    close = f"Within noise of {order[0]}: {rivals}." if level else ""
    return [
        f"Ranked by their worst case, best first, with its damage: {listed}. A defense's own cost "
        + (
            "counts in the order too. "
            if cost_counts(results.simulation.threat)
            else "doesn't count in the order. "
        )
        + (close or f"The lead of {order[0]} is beyond noise.")
    ]


def _above_the_worst(results: Crossplay) -> list[str]:
    """Why a table may show an attack that does more than a defense's worst case."""
    contest, budget = results.contest, results.budgets[-1]
    chance, unreal = [], set()
    for defense in results.worst_attack:
        worst = results.damage(Cell(WORST, budget, defense)).value
        cells = [Cell(name, budget, defense) for name in contest.attacks]
        damages = {c.attack: results.damage(c).value for c in cells if c in results.utility}
        above = {
            name: value for name, value in damages.items() if round(value, 1) > round(worst, 1)
        }
        unreal |= above.keys() - contest.real()
        if real := [name for name in contest.real() if name in above]:
            name = max(real, key=above.__getitem__)
            chance.append(f"{name} against {defense} does {above[name]:.1f}%, not {worst:.1f}%")
    found = [
        "A worst attack is picked on validation episodes and measured on test episodes, where "
        f"another one can come out above it: {'; '.join(chance)}."
    ] * bool(chance)
    return found + [
        "These attacks do more than the worst case, but don't count in it, since they change "
        f"what no attacker controls: {', '.join(sorted(unreal))}."
    ] * bool(unreal)


def _against_scripts(results: Crossplay) -> list[str]:
    found, contest = [], results.contest
    for name, lineup in contest.defenses.items():
        shares = [
            f"{figure.show(unit='%')} of {metric.partition('_percent_of_')[2]}'s"
            for (_, metric), figure in results.figures[Cell(NONE, 0.0, name)].items()
            if "_percent_of_" in metric
        ]
        if shares and not lineup.filters:
            headline, stage = results.simulation.presentation.headline[1], contest.stages[name]
            found.append(
                f"When nobody attacks, {headline} with {stage} is {', '.join(shares)}."
                + " The tables call it none, for no defense." * (name == NONE)
            )
    return found


def _harm(results: Crossplay, defense: str) -> list[str]:
    victim, budget = results.simulation.threat.victim, results.budgets[-1]
    _, stake, verb, link = results.simulation.threat.stake
    setting = "Undefended" if defense == NONE else f"Against {defense}"
    found = []
    for attack in results.contest.trained(defense):
        cell = Cell(attack, budget, defense)
        profit = (str(results.simulation.threat.attacker), "utility")
        honest = results.figures[Cell(NONE, 0.0, defense)][profit].value
        damage = results.damage(cell).show(unit="%")
        text = (
            f"{setting}, at budget {budget:g}, {attack} {verb} {damage} "
            f"{link} {stake}. Its own utility goes from {honest:.2f} to "
            f"{results.figures[cell][profit].value:.2f}."
        )
        if control := results.best_control(cell):
            lead = results.figures[cell][victim, "lead_percent"]
            verdict = by_sign(lead, "more harmful than", "less harmful than", "within noise of")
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
    contest, victim, budget = results.contest, results.simulation.threat.victim, results.budgets[-1]
    calm = results.figures[Cell(NONE, 0.0, defense)]
    parts = []
    for attack in contest.trained(defense):
        rivals = contest.rivals(attack)
        worst, undefended = (results.worst(rivals, budget, name) for name in (defense, NONE))
        assert worst
        text = (
            f"With the means of {attack}, the worst attack {results.simulation.threat.stake.verb} "
            f"{results.damage(worst).show(unit='%')}"
        )
        if undefended:
            gain = percent(results.utility[worst] - results.utility[undefended], results.calm(NONE))
            verdict = by_sign(gain, "better than", "worse than", "within noise of")
            text += f", which is {verdict} no defense: {gain.show(unit=' points')} saved"
            text += ", after its own cost," * cost_counts(results.simulation.threat)
            text += f" against {undefended.attack}'s {results.damage(undefended).value:.1f}%"
        parts.append(f"{text}.")
    if backfired := _backfires(results, defense):
        parts.append(backfired)
    if cost := defense_cost(results, defense):
        parts.append(f"Unattacked, it costs {cost.show(unit='%')} of {cost_words(results)}.")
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
