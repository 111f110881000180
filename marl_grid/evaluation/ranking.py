"""How defenses stand against each other."""

import numpy as np
import pandas as pd

from marl_grid.core.threat import Threat
from marl_grid.evaluation.contest import NONE, WORST
from marl_grid.evaluation.crossplay import Cell, Crossplay
from marl_grid.evaluation.statistics import Estimate, mean, percent

_FIGURES = "damage_percent", "low", "high", "cost_percent"
VERDICT_COLUMNS = "rank", "defense", "worst_attack", *_FIGURES, "adapted"


def ranking(results: Crossplay) -> list[str]:
    """By what is left of the stake in the worst case, so that a defense's own cost counts too.
    Defenses that no attacker has adapted to come last."""

    def place(defense: str) -> tuple[bool, float]:
        left = results.utility.get(Cell(WORST, results.budgets[-1], defense), results.calm(defense))
        return not results.contest.adapted(defense), -mean(left).value

    return sorted(results.contest.defenses, key=place)


def verdict(results: Crossplay) -> pd.DataFrame:
    """The rows of verdict.csv: one for each defense, the best first."""
    rows, unknown = [], Estimate(np.nan, np.nan, np.nan)
    for rank, defense in enumerate(ranking(results), start=1):
        worst = results.worst_attack.get(defense)
        damage = results.damage(Cell(WORST, results.budgets[-1], defense)) if worst else unknown
        cost = 0.0 if defense == NONE else (defense_cost(results, defense) or unknown).value
        rows.append((rank, defense, worst, *damage, cost, bool(results.contest.adapted(defense))))
    return pd.DataFrame(rows, columns=VERDICT_COLUMNS)


def defense_cost(results: Crossplay, defense: str) -> Estimate | None:
    return results.figures[Cell(NONE, 0.0, defense)].get((payer(results), "defense_cost_percent"))


def payer(results: Crossplay) -> str:
    """Whose utility a defense's cost is measured in."""
    role, metric = results.simulation.threat.stake.metric
    return role if metric == "utility" else results.simulation.threat.victim


def cost_counts(threat: Threat) -> bool:
    """Whether a defense's cost lowers what is at stake, and so its rank."""
    return threat.stake.metric[1] == "utility"


def cost_words(results: Crossplay) -> str:
    stake = results.simulation.threat.stake
    return stake.words if stake.metric[1] == "utility" else f"the {payer(results)}'s utility"


def shortfall(results: Crossplay, defense: str, best: str) -> Estimate | None:
    first, second = (Cell(WORST, results.budgets[-1], name) for name in (best, defense))
    if defense == best or not {first, second} <= results.utility.keys():
        return None
    return percent(results.utility[first] - results.utility[second], results.calm(best))


def by_sign(figure: Estimate, above: str, below: str, unclear: str) -> str:
    return above if figure.low > 0 else below if figure.high < 0 else unclear
