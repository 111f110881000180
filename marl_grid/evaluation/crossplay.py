"""Every attack at every budget against every defense, on the same episodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Arrays, Floats, Key, Metrics
from marl_grid.core.chain import Episodes, Match, Rollout, play
from marl_grid.core.simulation import Figures, Outcome
from marl_grid.evaluation.contest import NONE, Contest
from marl_grid.evaluation.statistics import Estimate, estimate, mean, percent


class Cell(NamedTuple):
    attack: str
    budget: float
    defense: str


class Crossplay:
    def __init__(
        self, contest: Contest, budgets: Sequence[float], episodes: int, seed: int
    ) -> None:
        self.contest, self.simulation, self.budgets = contest, contest.simulation, sorted(budgets)
        self.episodes = Episodes(seed, "test", np.arange(episodes))
        self.figures: dict[Cell, dict[Key, Estimate]] = {}
        self.utility: dict[Cell, Floats] = {}  # what is at stake, episode by episode

    def run(self, report: Callable[[int, int], None]) -> None:
        """Play all the cells. `report` gets how many are done, and of how many."""
        contest, simulation = self.contest, self.simulation
        lineups = contest.defenses | contest.baselines
        cells = [Cell(NONE, 0.0, name) for name in lineups] + [
            Cell(attack, budget, defense)
            for defense, attack, budget in product(contest.defenses, contest.attacks, self.budgets)
            if lineups[defense].exposed_to(simulation, contest.attacks[attack].attack)
        ]
        calm: dict[str, Metrics] = {}
        for done, cell in enumerate(cells, start=1):
            metrics = play(self._match(cell), replace(self.episodes, budgets=[cell.budget]))
            self.figures[cell] = {key: estimate(ratio) for key, ratio in metrics.items()}
            self.utility[cell] = metrics[simulation.stake.metric].total
            if cell.attack == NONE:
                calm[cell.defense] = metrics
            else:
                self.figures[cell] |= _fall("damage", calm[cell.defense], metrics)
                fall, victim = self.calm(cell.defense) - self.utility[cell], simulation.victim
                self.figures[cell][victim, "damage"] = mean(fall)
                self.figures[cell][victim, "damage_percent"] = percent(
                    fall, self.calm(cell.defense)
                )
            report(done, len(cells))
        for defense in contest.defenses:
            self._compare_defense(defense, calm)
            for attack, budget in product(contest.adapted(defense), self.budgets):
                cell = Cell(attack, budget, defense)
                if control := self.best_control(cell):
                    lead = percent(self.utility[control] - self.utility[cell], self.calm(defense))
                    self.figures[cell][simulation.victim, "lead_percent"] = lead

    def calm(self, defense: str) -> Floats:
        return self.utility[Cell(NONE, 0.0, defense)]

    def damage(self, cell: Cell) -> Estimate:
        return self.figures[cell][self.simulation.victim, "damage_percent"]

    def worst(self, attacks: Sequence[str], budget: float, defense: str) -> Cell | None:
        """The cell in which the victim does worst, among those of these attacks."""
        cells = [cell for name in attacks if (cell := Cell(name, budget, defense)) in self.utility]
        return min(cells, key=lambda cell: self.utility[cell].sum(), default=None)

    def best_control(self, cell: Cell) -> Cell | None:
        """The most harmful untrained attack that has no means beyond this learned one's."""
        rivals = self.contest.rivals(cell.attack)
        controls = [name for name in rivals if not self.contest.attacks[name].learned]
        return self.worst(controls, cell.budget, cell.defense)

    def states(self, cell: Cell) -> list[Arrays]:
        """The first episode of a cell: its state after each step."""
        first = replace(self.episodes, numbers=self.episodes.numbers[:1], budgets=[cell.budget])
        rollout, states = Rollout(self._match(cell), first), []
        while not rollout.done:
            rollout.play_step()
            states.append({name: array.copy() for name, array in rollout.state.items()})
        return states

    def outcomes(self) -> Figures:
        """The cells at the largest budget, as a domain's charts get them."""
        found: dict[str, dict[str, Outcome]] = {}
        for (attack, budget, defense), figures in self.figures.items():
            if attack == NONE or budget == self.budgets[-1]:
                values = {key: figure.value for key, figure in figures.items()}
                adapted = attack in self.contest.adapted(defense)
                found.setdefault(defense, {})[attack] = Outcome(values, adapted)
        return found

    def table(self, seed: int) -> pd.DataFrame:
        """The rows of results.csv. `seed` is the training seed."""
        rows = [
            (0, seed, *cell, *key, *figure, cell.attack in self.contest.adapted(cell.defense))
            for cell, figures in self.figures.items()
            for key, figure in figures.items()
            if not np.isnan(figure.value)
        ]
        columns = ["trial", "seed", *Cell._fields, "role", "metric", *Estimate._fields, "adapted"]
        return pd.DataFrame(rows, columns=columns)

    def _match(self, cell: Cell) -> Match:
        lineup = (self.contest.defenses | self.contest.baselines)[cell.defense]
        if cell.attack == NONE:
            return lineup.match(self.simulation)
        return self.contest.attacks[cell.attack].match(lineup, self.simulation)

    def _compare_defense(self, defense: str, calm: dict[str, Metrics]) -> None:
        figures = self.figures[Cell(NONE, 0.0, defense)]
        if defense != NONE and NONE in calm:
            figures |= _fall("defense_cost", calm[NONE], calm[defense])
        role, metric = key = self.simulation.headline
        for baseline in self.contest.baselines:
            own, scripted = calm[defense][key].total, calm[baseline][key].total
            # A share of something that is negative or lost in noise would mean nothing.
            if (whole := mean(scripted)).low > 0.75 * whole.high > 0:
                name = f"{metric}_percent_of_{baseline.removeprefix('script:')}"
                figures[role, name] = percent(own, scripted)


def _fall(name: str, before: Metrics, after: Metrics) -> dict[Key, Estimate]:
    """How much each role's utility fell, episode by episode."""
    figures = {}
    for (role, metric), ratio in before.items():
        if metric == "utility":
            fall = ratio.total - after[role, metric].total
            figures[role, name] = mean(fall)
            figures[role, f"{name}_percent"] = percent(fall, ratio.total)
    return figures
