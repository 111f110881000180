"""The one path from a simulation to its players: observe, perturb, filter, act.

Training, evaluation and the PettingZoo view all step through a `Rollout`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints, Metrics, Ratio, join_metrics
from marl_grid.core.draws import Draws, derive
from marl_grid.core.filter import Filter, FilterChain
from marl_grid.core.jit import compiled
from marl_grid.core.perturbation import Perturbation, Target
from marl_grid.core.player import Decision, Player
from marl_grid.core.simulation import Simulation, Split

# Agents stepped at once where the caller has no say: enough to hide Python's overhead.
BATCH_AGENTS = 20_000
_REHEARSED = 16  # episodes


@dataclass(frozen=True)
class Episodes:
    """Which episodes to play. The same numbers give the same worlds, whoever plays in them."""

    seed: int
    split: Split
    numbers: Ints
    budgets: Sequence[float] = (0.0,)  # each world draws one of these
    replicas: int = 1  # this many episodes in a row share a world, but not their players' noise
    picks: Ints | None = None  # each episode's place in `budgets`, if that isn't drawn

    def batches(self, simulation: Simulation) -> Iterator[Episodes]:
        size = max(1, BATCH_AGENTS // (simulation.footprint * self.replicas)) * self.replicas
        for start in range(0, len(self.numbers), size):
            yield self.part(slice(start, start + size))

    def part(self, chosen: slice | Bools) -> Episodes:
        picks = None if self.picks is None else self.picks[chosen]
        return replace(self, numbers=self.numbers[chosen], picks=picks)


@dataclass(frozen=True)
class Match:
    """Who plays, behind which filters and under which perturbation."""

    simulation: Simulation
    players: Mapping[str, Player]
    filters: Sequence[Filter] = ()
    perturbation: Perturbation | None = None
    substitute: Player | None = None  # the attacker's own model of its victim

    def player(self, name: str) -> Any:
        """A role's player, or that of the last filter that learns under this name."""
        return self.players.get(name) or self.filters[self._place(name)].player

    def played_by(self, name: str, player: Player) -> Match:
        """The same match with another player in that one's place."""
        if name in self.players:
            return replace(self, players={**self.players, name: player})
        filters, place = list(self.filters), self._place(name)
        filters[place] = filters[place].played_by(player)
        return replace(self, filters=filters)

    def _place(self, name: str) -> int:
        return max(place for place, screen in enumerate(self.filters) if screen.learns_as == name)


class Rollout:
    """A batch of episodes in progress."""

    sent: Arrays  # as they reach the filters
    observations: Arrays  # as the players get them
    flags: dict[str, Bools]

    def __init__(self, match: Match, episodes: Episodes) -> None:
        self.match = match
        self.simulation = match.simulation
        key = derive(episodes.seed, episodes.split)
        self.draws = Draws(key, episodes.numbers)
        self._world = Draws(key, episodes.numbers // episodes.replicas).stream("world")
        picks = episodes.picks
        if picks is None:
            picks = self._world.stream("budget").integers(len(episodes.budgets))
        budget = np.asarray(episodes.budgets, dtype=float)[picks]
        self.step = 0
        self.state = self.simulation.reset(self._draws("reset"), budget, episodes.split)
        self._filters = FilterChain(match.filters, self.simulation.knowledge)
        self._attack_memory: Arrays = {}
        self._players_state: Arrays = {}
        self._idle = {
            name: np.zeros(
                (len(budget), role.count, *(role.actions.shape or ())), role.actions.dtype
            )
            for name, role in self.simulation.roles.items()
        }
        self._mixture_draw = self._world.stream("lot").uniform()  # picks a mixed defense's member
        # Role -> (flagged, screened) x (honest steps, tampered steps) x episode.
        self._alarms: Arrays = {}
        self._observe()

    @property
    def done(self) -> bool:
        return self.step >= self.simulation.horizon or self.simulation.over(self.state)

    def acting(self, role: str) -> Bools:
        return self.observations[f"{role}.acts"]

    def tampered(self, role: str) -> Bools:
        """Whose observations now hold a false report, (episodes, agents)."""
        reported = self.simulation.threat.tampered(self.state).get(role, False)
        return np.zeros(self.acting(role).shape, bool) | reported | self._moved.get(role, False)

    def advance(self, actions: Arrays, acting: Arrays | None = None) -> Arrays:
        """Take one step, and return each role's rewards. `acting` may narrow who acts."""
        roles = self.simulation.roles
        acting = acting or {role: self.acting(role) for role in roles}
        checked = {
            role: roles[role].check(role, actions[role], acting[role])
            if role in actions
            else self._idle[role]
            for role in roles
        }
        checked |= {name: self.observations[name] for name in self.simulation.acts_on}
        if substitute := self.match.substitute:
            checked["substitute"] = substitute.act(self.sent, self.player_draws("substitute"))
        rewards = self.simulation.step(self.state, checked, acting, self._draws(self.step))
        self.step += 1
        self._observe()
        return rewards

    def decide(self) -> dict[str, Decision]:
        """This step's decisions: those that filters have taken, and the players'."""
        decisions = {name: taken for name, taken in self._filters_decisions.items() if taken}
        for role, player in self.match.players.items():
            # Where roles keep different paces, most have nobody to decide in most steps.
            if not self.step or self.acting(role).any():
                decisions[role] = player.decide(self.observations, self.player_draws(role))
        return decisions

    def play_step(self, decisions: Mapping[str, Decision] | None = None) -> Arrays:
        """Take one step, by default with the match's players."""
        decisions = self.decide() if decisions is None else decisions
        for role in self.match.players.keys() & decisions.keys():
            self._players_state |= decisions[role].state
        return self.advance({name: taken.actions for name, taken in decisions.items()})

    def shown_to(self, name: str) -> Arrays | None:
        """What a role or a filter's player sees now. The latter may have nothing to see."""
        if name in self.match.players:
            return self.observations
        return taken.observations if (taken := self._filters_decisions[name]) else None

    def player_draws(self, role: str) -> Draws:
        return self.draws.stream("player", role, self.step)

    def filter_draws(self) -> Draws:
        return self.draws.stream("filter", self.step)

    def target(self, role: str) -> Target:
        player, filters = self.match.players[role], self._filters
        if self.match.substitute:
            player, filters = self.match.substitute, filters.first(0)
        return Target(self.simulation, player, filters, self._attack_memory, self._rehearsal)

    def _rehearsal(self) -> Rollout:
        calm = Episodes(0, "train", np.arange(_REHEARSED), [self.simulation.threat.budgets[-1]])
        return Rollout(replace(self.match, perturbation=None), calm)

    def finish(self) -> Metrics:
        """Play to the end, and return the figures of each episode."""
        while not self.done:
            self.play_step()
        metrics = self.simulation.metrics(self.state)
        for role, (flagged, screened) in self._alarms.items():
            metrics.setdefault((role, "false_alarms"), Ratio(flagged[0], screened[0]))
            metrics.setdefault((role, "recall"), Ratio(flagged[1], screened[1]))
        return metrics

    def _draws(self, label: object) -> Draws:
        return self._world if self.simulation.own_clock else self._world.stream(label)

    def _observe(self) -> None:
        self.sent = self._look()
        self._moved: Arrays = {}  # role -> whom the perturbation has misled
        if self.match.perturbation and not self.done:
            self.sent = self._perturb(self.match.perturbation, self.sent)
        filtered = self._filters.commit(self.sent, self.filter_draws())
        self.observations, self.flags, self._filters_decisions = filtered
        for role, flagged in self.flags.items():
            acting = self.sent[f"{role}.acts"]
            if role not in self._alarms:
                self._alarms[role] = np.zeros((2, 2, len(acting)))
            if acting.any():
                _count_alarms(self._alarms[role], acting, flagged & acting, self.tampered(role))

    def _look(self) -> Arrays:
        step = np.full(len(self.draws.episodes), self.step)
        return self.simulation.observe(self.state) | {
            "step": step,
            "mixture_draw": self._mixture_draw,
            **self._players_state,
        }

    def _perturb(self, perturbation: Perturbation, seen: Arrays) -> Arrays:
        surface = self.simulation.threat.surfaces[perturbation.surface]
        low, high = surface.limits(self.state)
        if not (low.any() or high.any()):
            return seen
        victim = self.target(surface.role)
        draws = self.draws.stream("attack", self.step)
        levers = perturbation.levers(seen, surface, (low, high), victim, draws)
        if surface.commit:
            surface.commit(self.state, levers)
            return self._look()
        moved = levers.any(axis=2)
        for role in self.simulation.defenders:
            if not surface.moves.keys().isdisjoint(self.simulation.knowledge.of(role)):
                self._moved[role] = moved if role == surface.role else moved.any(1, keepdims=True)
        return surface.apply(seen, levers, self.simulation.fields)


@compiled
def _count_alarms(counts: Floats, screened: Bools, flagged: Bools, tampered: Bools) -> None:
    for e, agent in np.ndindex(screened.shape):
        counts[0, int(tampered[e, agent]), e] += flagged[e, agent]
        counts[1, int(tampered[e, agent]), e] += screened[e, agent]


def rollouts(
    matches: Sequence[Match], episodes: Episodes, shares: Floats | None = None
) -> Iterator[Rollout]:
    """Any number of episodes in batches. The worlds go to the matches in turn, or by `shares`."""
    worlds = episodes.numbers // episodes.replicas
    turn = worlds % len(matches)
    if shares is not None:  # multiples of the golden ratio spread evenly over any run of numbers
        turn = np.searchsorted(shares.cumsum()[:-1], worlds * 0.6180339887498949 % 1, "right")
    for place, match in enumerate(matches):
        share = episodes.part(turn == place)
        yield from (Rollout(match, batch) for batch in share.batches(match.simulation))


def play(
    match: Match | Sequence[Match], episodes: Episodes, shares: Floats | None = None
) -> Metrics:
    """The figures of any number of episodes."""
    matches = [match] if isinstance(match, Match) else match
    return join_metrics([rollout.finish() for rollout in rollouts(matches, episodes, shares)])
