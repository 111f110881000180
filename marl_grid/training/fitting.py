"""What a stage fits on examples: its filters, and its players' thresholds."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.chain import Episodes, Match, Rollout, rollouts
from marl_grid.core.draws import derive
from marl_grid.core.errors import InputError, TrainingError
from marl_grid.core.faults import blaming
from marl_grid.core.filter import THRESHOLD_DECISIONS, Filter
from marl_grid.core.simulation import Simulation, Split
from marl_grid.networks.architectures import margins
from marl_grid.networks.player import NetworkPlayer

Stages = Mapping[str, Mapping[str, Any]]  # stage -> role -> its player


def fit_filters(
    filters: Sequence[Filter],
    calm: Match,
    attacked: Sequence[Match],
    shares: Floats | None,
    budgets: Sequence[float],
    seed: int,
    earlier: Stages,
    most_episodes: int | None = None,
) -> list[Filter]:
    """Fitted copies, each on what the matches' own filters and the copies before it let through.

    `most_episodes` cuts down the examples that they ask for.
    """
    fitted: list[Filter] = []
    for place, screen in enumerate(map(deepcopy, filters)):
        quiet, *attacks = (replace(m, filters=[*m.filters, *fitted]) for m in (calm, *attacked))
        own = derive(seed, "examples", place)
        examples = _Examples(
            screen.owner, own, quiet, attacks, shares, budgets, earlier, most_episodes
        )
        if not screen.fitted:
            fit = partial(_fit_on_loan, screen) if screen.is_users else screen.fit
            screen.load(fit(calm.simulation, examples, derive(seed, "fit", place)))
        fitted.append(screen)
    return fitted


def _fit_on_loan(screen: Filter, simulation: Simulation, examples: _Examples, seed: int) -> Arrays:
    """A user's `fit` gets copies, which outlive the call only if it has put them somewhere."""
    lent: dict[str, Any] = {"simulation": copy(simulation), "examples": copy(examples)}
    alive = WeakValueDictionary(lent)
    with blaming(type(screen), screen.name):
        try:
            weights = screen.fit(lent["simulation"], lent["examples"], seed)
        except KeyError as error:
            simulation.knowledge.explain(error, screen.name, screen.owner)
            raise
    lent.clear()
    if alive:  # perhaps only by a cycle
        gc.collect()
    for name in alive:
        raise InputError(
            f"{screen.name}: keeps the {name} that `fit` was given, which holds more than its "
            "owner knows. Return what it needs from `fit` as arrays, and read `self.weights`"
        )
    if not isinstance(weights, Mapping):
        raise InputError(f"{screen.name}: `fit` must return a dict of arrays, not {weights!r:.60}")
    return weights


def threshold_for(role: str, false_alarms: float, calm: Match, seed: int) -> float:
    """The margin above which the role's network says yes on this share of honest decisions."""
    player, rows = calm.players[role], []
    assert isinstance(player, NetworkPlayer)
    numbers = np.arange(-(-THRESHOLD_DECISIONS // calm.simulation.decisions(role)))
    for rollout in rollouts([calm], Episodes(derive(seed, "threshold"), "validation", numbers)):
        while not rollout.done:
            honest = rollout.acting(role) & ~rollout.tampered(role)
            rows.append(player.features(rollout.observations, honest))
            rollout.play_step()
    scores = margins(player.network, np.concatenate(rows))
    return float(np.quantile(scores, 1 - false_alarms, method="higher"))


def tampers(matches: Sequence[Match], budget: float) -> bool:
    """Whether these attacks change any observation. An attacker that is yet to learn passes."""
    bare = [replace(match, filters=()) for match in matches]  # theirs may not be fitted yet
    for rollout in rollouts(bare, Episodes(0, "train", np.arange(4 * len(bare)), [budget])):
        simulation, players = rollout.simulation, rollout.match.players
        if budget and isinstance(players.get(simulation.threat.attacker or ""), NetworkPlayer):
            return True
        while not rollout.done:
            if any(rollout.tampered(role).any() for role in simulation.defenders):
                return True
            rollout.play_step()
    return False


@dataclass(frozen=True)
class _Examples:
    _owner: str
    _seed: int
    _calm: Match
    _attacks: Sequence[Match] = ()
    _shares: Floats | None = None
    _budgets: Sequence[float] = ()
    _earlier: Stages = field(default_factory=dict)
    _most_episodes: int | None = None

    def __call__(
        self, episodes: int, *, attacked: bool, split: Split = "train", during: str | None = None
    ) -> Arrays:
        simulation, steps = self._calm.simulation, []
        roles = [during] if during else simulation.defenders
        shapes: dict[str, tuple[int, ...]] = {}  # of the observations that can be stacked
        batches = self.in_order(episodes, attacked=attacked, split=split, during=during)
        for seen in chain.from_iterable(batches):
            hit = np.hstack([seen[f"{role}.tampered"] for role in roles]).any(axis=1)
            shapes = shapes or {name: v.shape[1:] for name, v in seen.items()}
            shapes = {n: s for n, s in shapes.items() if n in seen and seen[n].shape[1:] == s}
            steps.append({n: seen[n][hit if attacked and self._attacks else ...] for n in shapes})
        found = {name: np.concatenate([step[name] for step in steps]) for name in shapes}
        return found | {"tampered": found[f"{during or simulation.first_victim}.tampered"]}

    def in_order(
        self, episodes: int, *, attacked: bool, split: Split = "train", during: str | None = None
    ) -> Iterator[Iterator[Arrays]]:
        if split == "test":
            raise TrainingError("a filter may not be fitted on test episodes")
        attacks = self._attacks if attacked else ()
        budgets = [budget for budget in self._budgets if attacked and budget > 0]
        numbers = np.arange(episodes)[: self._most_episodes]
        chosen = Episodes(self._seed, split, numbers, budgets or [0])
        played = rollouts(attacks or [self._calm], chosen, self._shares if attacks else None)
        return (self._steps(rollout, during) for rollout in played)

    def _steps(self, rollout: Rollout, during: str | None) -> Iterator[Arrays]:
        simulation = rollout.simulation
        while not rollout.done:
            if any(rollout.acting(r).any() for r in ([during] if during else simulation.defenders)):
                labels = {f"{r}.tampered": rollout.tampered(r) for r in simulation.defenders}
                yield simulation.knowledge.view(self._owner, rollout.observations) | labels
            rollout.play_step()

    def player(self, stage: str, role: str) -> Any:
        return self._earlier[stage][role]
