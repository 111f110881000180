"""Every attack at every budget against every defense, on the same episodes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Arrays, Floats, Key, Metrics, Ratio
from marl_grid.core.chain import Episodes, Rollout
from marl_grid.core.presentation import Figures, Outcome
from marl_grid.evaluation.contest import NONE, WORST, Contest
from marl_grid.evaluation.games import Game, Scores, games_of
from marl_grid.evaluation.statistics import Estimate, estimate, improvement, mean, share, stacked


class Cell(NamedTuple):
    attack: str
    budget: float
    defense: str


class Crossplay:
    """There is a contest for each training seed. Arrays are (seeds, episodes)."""

    def __init__(
        self, contests: Sequence[Contest], budgets: Sequence[float], episodes: int, seed: int
    ) -> None:
        self.contests, self.contest, self.budgets = contests, contests[0], sorted(budgets)
        self.simulation = self.contest.simulation
        for name, entrant in self.contest.attacks.items():
            if any(other.attacks[name].adapted_to != entrant.adapted_to for other in contests):
                self.contest.attacks[name] = replace(entrant, adapted_to=None)
        self.episodes = Episodes(seed, "test", np.arange(episodes))
        self.figures: dict[Cell, dict[Key, Estimate]] = {}
        self.utility: dict[Cell, Floats] = {}  # what is at stake
        self.attack_cost: dict[Cell, Floats] = {}  # the fall in the attacker's own utility
        self.calm_metrics: dict[str, Metrics] = {}  # by defense
        self.worst_by_seed: dict[str, list[str]] = {}  # by defense
        self.worst_attack: dict[str, str] = {}  # by defense, for most seeds
        self._seed_figures: dict[tuple[Cell, Key], list[Estimate]] = {}
        self._trial_utility: dict[Cell, Floats] = {}  # a seed's mean, on validation episodes

    def games(self) -> list[tuple[Game, ...]]:
        """Each game that the cells need, for each seed."""
        seeds = (games_of(contest, self.budgets, self.episodes) for contest in self.contests)
        return list(zip(*seeds, strict=True))

    def run(self, scores: Callable[[Game], Scores]) -> None:
        """Fill in all the cells."""
        calm, role = self.calm_metrics, self.simulation.threat.attacker
        for seeds in self.games():
            game, by_seed = seeds[0], [scores(own).metrics() for own in seeds]
            for budget, *parts in zip(game.episodes.budgets, *by_seed, strict=True):
                metrics = {key: stacked([part[key] for part in parts]) for key in parts[0]}
                cell = Cell(game.attack, budget, game.defense)
                utility = metrics[self.simulation.threat.stake.metric].total
                if game.episodes.split == "validation":
                    self._trial_utility[cell] = utility.mean(axis=1)
                    continue
                self.utility[cell] = utility
                self._record(cell, metrics)
                if cell.attack == NONE:
                    calm[cell.defense] = metrics
                else:
                    self._record(cell, falls := _fall("damage", calm[cell.defense], metrics))
                    if role:
                        self.attack_cost[cell] = falls[role, "damage"].total
                    self._record_damage(cell)
        for defense in self.contest.defenses:
            self._compare_defense(defense, calm)
            self._compare_attackers(defense)
            self._find_worst(defense)
        self._compare_worst()

    def calm(self, defense: str) -> Floats:
        return self.utility[Cell(NONE, 0.0, defense)]

    def damage(self, cell: Cell) -> Estimate:
        return self.figures[cell][self.simulation.threat.victim, "damage_percent"]

    def cost_to_attacker(self, cell: Cell) -> Estimate | None:
        """How far its own utility is below that of honest play. Below 0, the attack pays."""
        return self.figures[cell].get((str(self.simulation.threat.attacker), "damage"))

    def worst(self, attacks: Sequence[str], budget: float, defense: str) -> Cell | None:
        """The cell in which the victim does worst. At the largest budget it is chosen on other
        episodes than measure it, or the luckiest of many attacks would look the strongest."""
        cells = [cell for name in attacks if (cell := Cell(name, budget, defense)) in self.utility]
        chosen_on = self._trial_utility if set(cells) <= set(self._trial_utility) else self.utility
        return min(cells, key=lambda cell: chosen_on[cell].sum(), default=None)

    def best_control(self, cell: Cell) -> Cell | None:
        """The most harmful untrained attack that has no means beyond this learned one's."""
        rivals = self.contest.rivals(cell.attack)
        controls = [
            name
            for name in rivals
            if not (self.contest.attacks[name].learned or name == cell.attack)
        ]
        return self.worst(controls, cell.budget, cell.defense)

    def states(self, cell: Cell) -> list[Arrays]:
        """The first seed's first episode of a cell: its state after each step."""
        first = replace(self.episodes, numbers=self.episodes.numbers[:1], budgets=[cell.budget])
        rollout = Rollout(self.contest.match(cell.attack, cell.defense), first)
        states: list[Arrays] = []
        while not rollout.done and len(states) < self.simulation.presentation.drawn_steps:
            rollout.play_step()
            names = set(self.simulation.presentation.drawn or rollout.state)
            states.append(
                {name: rollout.state[name].copy() for name in names & rollout.state.keys()}
            )
        return states

    def outcomes(self) -> Figures:
        """The cells at the largest budget, as a domain's charts get them."""
        found: dict[str, dict[str, Outcome]] = {}
        for (attack, budget, defense), figures in self.figures.items():
            if attack == NONE or (budget == self.budgets[-1] and attack != WORST):
                values = {key: figure.value for key, figure in figures.items()}
                adapted = attack in self.contest.adapted(defense)
                found.setdefault(defense, {})[attack] = Outcome(values, adapted)
        return found

    def table(self, trials: Sequence[tuple[int, int]]) -> pd.DataFrame:
        """The rows of results.csv, given each seed's trial and seed. Pooled rows have neither."""
        rows: list[tuple[Any, ...]] = []
        for cell, figures in self.figures.items():
            adapted = cell.attack in self.contest.adapted(cell.defense)
            for key, pooled in figures.items():
                own = zip(trials, self._seed_figures.get((cell, key), ()), strict=False)
                labelled = [((None, None) if len(trials) > 1 else trials[0], pooled), *own]
                rows += [
                    (*label, *cell, *key, *figure, adapted)
                    for label, figure in labelled
                    if not np.isnan(figure.value)
                ]
        columns = ["trial", "seed", *Cell._fields, "role", "metric", *Estimate._fields, "adapted"]
        table = pd.DataFrame(rows, columns=columns)
        return table.astype({"trial": "Int64", "seed": "Int64"}) if len(trials) > 1 else table

    def _record(self, cell: Cell, metrics: Metrics) -> None:
        for key, ratio in metrics.items():
            self.figures.setdefault(cell, {})[key] = estimate(ratio)
            if len(self.contests) > 1:
                pairs = zip(*ratio, strict=True)
                self._seed_figures[cell, key] = [estimate(Ratio(*pair)) for pair in pairs]

    def _record_damage(self, cell: Cell) -> None:
        calm, victim = self.calm(cell.defense), self.simulation.threat.victim
        fall = calm - self.utility[cell]
        damage = {"damage": Ratio.per_episode(fall), "damage_percent": share(fall, calm)}
        self._record(cell, {(victim, name): ratio for name, ratio in damage.items()})

    def _compare_defense(self, defense: str, calm: dict[str, Metrics]) -> None:
        cell = Cell(NONE, 0.0, defense)
        if defense != NONE and NONE in calm:
            self._record(cell, _fall("defense_cost", calm[NONE], calm[defense]))
        role, metric = key = self.simulation.presentation.headline
        for baseline in self.contest.baselines:
            own, scripted = calm[defense][key].total, calm[baseline][key].total
            # A share of something that is negative or lost in noise would mean nothing.
            if (whole := mean(scripted)).low > 0.75 * whole.high > 0:
                name = f"{metric}_percent_of_{baseline.removeprefix('script:')}"
                self._record(cell, {(role, name): share(own, scripted)})

    def _compare_attackers(self, defense: str) -> None:
        for attack, budget in product(self.contest.trained(defense), self.budgets):
            cell = Cell(attack, budget, defense)
            if control := self.best_control(cell):
                lead = share(self.utility[control] - self.utility[cell], self.calm(defense))
                self._record(cell, {(self.simulation.threat.victim, "lead_percent"): lead})

    def _find_worst(self, defense: str) -> None:
        """Each seed's own worst attack, since one seed's attacker may have failed to learn."""
        budget = self.budgets[-1]
        cells = [
            c for name in self.contest.real() if (c := Cell(name, budget, defense)) in self.utility
        ]
        if not cells:
            return
        chosen = [
            min(cells, key=lambda cell: self._trial_utility[cell][seed]) if cells[1:] else cells[0]
            for seed in range(len(self.contests))
        ]
        worst = Cell(WORST, budget, defense)
        self.utility[worst] = np.stack([self.utility[c][seed] for seed, c in enumerate(chosen)])
        self.worst_by_seed[defense] = [cell.attack for cell in chosen]
        self.worst_attack[defense] = Counter(chosen).most_common(1)[0][0].attack
        self._record_damage(worst)
        if role := self.simulation.threat.attacker:
            costs = np.stack([self.attack_cost[c][seed] for seed, c in enumerate(chosen)])
            self.attack_cost[worst] = costs
            self._record(worst, {(role, "damage"): Ratio.per_episode(costs)})

    def _compare_worst(self) -> None:
        bare = self.utility.get(Cell(WORST, self.budgets[-1], NONE))
        if bare is None or len(self.contests) == 1:
            return
        for defense in self.worst_attack.keys() - {NONE}:
            cell = Cell(WORST, self.budgets[-1], defense)
            chance = improvement(self.utility[cell].mean(axis=1), bare.mean(axis=1))
            key = self.simulation.threat.victim, "probability_of_improvement"
            self.figures[cell][key] = Estimate(chance, np.nan, np.nan)


def _fall(name: str, before: Metrics, after: Metrics) -> Metrics:
    """How much each role's utility fell, episode by episode."""
    figures = {}
    for (role, metric), ratio in before.items():
        if metric == "utility":
            fall = ratio.total - after[role, metric].total
            figures[role, name] = Ratio.per_episode(fall)
            figures[role, f"{name}_percent"] = share(fall, ratio.total)
    return figures
