"""A game: one attack against one defense, on fixed episodes. Equal keys give equal scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats, Key, Metrics, Ratio
from marl_grid.core.chain import Episodes, play
from marl_grid.core.keys import code_digests, file_digests, installation_digest, key_of
from marl_grid.core.perturbation import Perturbation
from marl_grid.evaluation.contest import NONE, Contest, Entrant
from marl_grid.policies.lineup import Lineup, Seat
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.provenance import Environment


class Scores(NamedTuple):
    keys: list[Key]
    values: Floats  # (budgets, keys, total and weight, episodes)

    def metrics(self) -> list[Metrics]:
        """At each budget."""
        return [dict(zip(self.keys, map(Ratio._make, rows), strict=True)) for rows in self.values]


class Game(NamedTuple):
    """Budgets are played together, since a step costs much the same for few episodes as many."""

    key: str
    attack: str
    defense: str
    episodes: Episodes  # each is played at each of its budgets
    env: dict[str, Any]
    lineup: Lineup
    entrant: Entrant | None
    stages: tuple[str, ...]  # those that it has to wait for

    @property
    def size(self) -> int:
        return len(self.episodes.numbers) * len(self.episodes.budgets)

    def play(self, known: dict[str, Environment]) -> Scores:
        simulation = Environment.of(self.env, known).operated(self.lineup.operator).simulation
        lineup, entrant, count = self.lineup, self.entrant, len(self.episodes.budgets)
        # An episode's budgets lie side by side, so that what they share is scored once.
        picks = np.tile(np.arange(count), len(self.episodes.numbers))
        episodes = replace(self.episodes, numbers=self.episodes.numbers.repeat(count), picks=picks)
        metrics = play(
            entrant.match(lineup, simulation) if entrant else lineup.match(simulation), episodes
        )
        keys = list(metrics) if episodes.split == "test" else [simulation.threat.stake.metric]
        values = np.array([metrics[key] for key in keys], float).reshape(len(keys), 2, -1, count)
        return Scores(keys, np.ascontiguousarray(values.transpose(3, 0, 1, 2)))


def games_of(contest: Contest, budgets: Sequence[float], test: Episodes) -> Iterator[Game]:
    """First each defense left alone. Then each attack, also on the episodes that pick the worst."""
    lineups, environment = contest.defenses | contest.baselines, contest.environment
    defenses = {name: _mark(lineup) for name, lineup in lineups.items()}
    attacks = {name: _entrant_mark(entrant) for name, entrant in contest.attacks.items()}
    here = key_of(installation_digest(), environment.chosen, code_digests(environment.settings))

    def game(attack: str, defense: str, episodes: Episodes) -> Game:
        when = episodes.seed, episodes.split, len(episodes.numbers), episodes.budgets
        key = key_of(here, attacks.get(attack), defenses[defense], when)
        entrant, stages = contest.attacks.get(attack), [contest.stages.get(defense)]
        stages.append(attack if entrant and (entrant.learned or entrant.adapted_to) else None)
        needs = tuple(filter(None, stages))
        return Game(
            key, attack, defense, episodes, environment.settings, lineups[defense], entrant, needs
        )

    # Budget 0 goes alone, so that it meets exactly the arithmetic of no attack.
    groups = [[budget for budget in budgets if bool(budget) == some] for some in (False, True)]
    rounds = [replace(test, budgets=group) for group in groups if group]
    if len(contest.attacks) > 1:
        half = test.numbers[: len(test.numbers) // 2]
        rounds.append(Episodes(test.seed, "validation", half, budgets[-1:]))
    yield from (game(NONE, name, test) for name in lineups)
    for defense, attack in product(contest.defenses, contest.attacks):
        if contest.meets(attack, defense):
            yield from (game(attack, defense, episodes) for episodes in rounds)


def _mark(lineup: Lineup, *further: object) -> str:
    """Its content, and the code and files that it rests on."""
    named = [lineup.components(), *further]
    return key_of(fingerprint(lineup), further, code_digests(named), file_digests(named))


def _entrant_mark(entrant: Entrant) -> str:
    seats = {"attacker": entrant.attack, "substitute": entrant.substitute}
    moves = (
        entrant.attack.model_dump(mode="json") if isinstance(entrant.attack, Perturbation) else None
    )
    return _mark(
        Lineup({}, {n: seat for n, seat in seats.items() if isinstance(seat, Seat)}), moves
    )
