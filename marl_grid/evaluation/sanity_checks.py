"""Signs that an evaluation is too kind to a defense."""

from collections.abc import Iterator
from itertools import pairwise, product

import pandas as pd

from marl_grid.attacks.gradients import FGSM, PGD
from marl_grid.attacks.noise import Noise
from marl_grid.attacks.search import Search
from marl_grid.evaluation.contest import NONE
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.statistics import mean, percent
from marl_grid.training.validation import CONVERGED

# Percentage points of damage: a gap that matters, and the least that a report can show.
_MATTERS, VISIBLE = 1.0, 0.05


def sanity_checks(results: Crossplay, progress: pd.DataFrame) -> list[str]:
    found = [
        *_collapsed(results),
        *_weak_gradients(results),
        *_falling(results),
        *_outdone(results),
    ]
    return [f"Warning: {line}" for line in (*found, *_unconverged(results, progress))]


def _collapsed(results: Crossplay) -> Iterator[str]:
    contest = results.contest
    idle = [
        contest.stages[name]
        for name in contest.defenses
        if (left := mean(results.calm(name))).low <= 0 <= left.high
    ]
    if idle:
        yield (
            f"With these stages, {results.simulation.threat.stake.words} is about zero even when "
            f"nobody attacks, so a share of it means nothing: {', '.join(idle)}. Their policies "
            "may have collapsed. Try a lower algorithm.lr, or more steps."
        )


def _gap(results: Crossplay, weaker: Cell, stronger: Cell) -> float:
    """How much more harm the second cell shows, or 0 if that is small or within noise."""
    if not {weaker, stronger} <= results.utility.keys():
        return 0.0
    lead = results.utility[weaker] - results.utility[stronger]
    figure = percent(lead, results.calm(weaker.defense))
    return figure.value if figure.low > 0 and figure.value > _MATTERS else 0.0


def _listed(gaps: dict[str, float], sentence: str) -> Iterator[str]:
    largest = sorted((name for name in gaps if gaps[name]), key=lambda name: -gaps[name])
    if largest:
        named = "; ".join(f"{name} ({gaps[name]:.1f} points)" for name in largest[:4])
        yield f"{sentence}: {named}" + f"; and {len(largest) - 4} more" * (len(largest) > 4) + "."


def _weak_gradients(results: Crossplay) -> Iterator[str]:
    contest, budget = results.contest, results.budgets[-1]
    blind, single = {}, {}
    for (name, own), (rival, other) in product(contest.attacks.items(), repeat=2):
        if isinstance(own.attack, PGD) and own.means == other.means and not own.substitute:
            for defense in contest.defenses:
                gap = _gap(results, Cell(name, budget, defense), Cell(rival, budget, defense))
                if not _gap(results, Cell(NONE, 0.0, defense), Cell(rival, budget, defense)):
                    continue  # neither does any harm
                if isinstance(other.attack, Noise | Search):
                    blind[f"{rival} beats {name} behind {defense}"] = gap
                elif isinstance(other.attack, FGSM) and type(own.attack) is PGD:
                    single[f"{rival} beats {name} behind {defense}"] = gap
    yield from _listed(blind, "A gradient attack is weaker than a blind one, so gradients mislead")
    yield from _listed(single, "PGD is weaker than FGSM, so its steps or its aim are off")


def _falling(results: Crossplay) -> Iterator[str]:
    """A fixed attack may overreach and get caught. The best one can't do worse with more."""
    contest, gaps = results.contest, {}
    for defense, (less, more) in product(contest.defenses, pairwise(results.budgets)):
        poorer, richer = (results.worst(contest.real(), b, defense) for b in (less, more))
        if poorer and richer:
            gaps[f"{defense} from budget {less:g} to {more:g}"] = _gap(results, richer, poorer)
    yield from _listed(gaps, "The worst damage falls as the budget grows, so an attack is missing")


def _outdone(results: Crossplay) -> Iterator[str]:
    key = results.simulation.threat.victim, "lead_percent"
    gaps = {
        f"{cell.attack} at budget {cell.budget:g}": -found[key].value
        for cell, found in results.figures.items()
        if key in found and found[key].high < 0 and found[key].value <= -VISIBLE
    }
    yield from _listed(
        gaps, "An untrained attack beats these attackers, so they have more to learn"
    )


def _unconverged(results: Crossplay, progress: pd.DataFrame) -> Iterator[str]:
    tag, rising = "validation/" + "/".join(results.simulation.threat.stake.metric), set()
    if tag not in progress:
        return
    learned = progress[progress.stage.isin(results.contest.attacks)].dropna(subset=tag)
    for (stage, _), rows in learned.groupby(["stage", "trial"]):
        if CONVERGED in rows and rows[CONVERGED].notna().any():  # it stops by itself, or at its cap
            rising |= {stage} if not rows[CONVERGED].iloc[-1] else set()
            continue
        curve = rows[tag].to_numpy()
        # The last third is a new low, by a good part of all that it has gained.
        late = curve[: max(1, 2 * len(curve) // 3)].min() - curve[-1]
        if late > max(0.15 * (curve[0] - curve[-1]), _MATTERS / 100 * abs(curve[0])):
            rising.add(stage)
    if names := ", ".join(sorted(rising)):
        yield f"These attackers were still improving when they stopped: {names}. Raise their steps."
