"""A defense that draws one of several lineups for each episode."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from marl_grid.core.arrays import Array, Arrays, Floats, Ints, group, prefixed
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Filter, FilterChain, Filtered
from marl_grid.core.knowledge import Knowledge
from marl_grid.core.perturbation import Target
from marl_grid.core.player import Decision, Player
from marl_grid.networks.player import NetworkPlayer

_MEMBER = "member "  # before the names of observations that only its own filters add


class Mixture:
    """As a seat, it stands for each member's player of that role. The episode's `mixture_draw`
    picks the member, so its filters and all its roles go together. No party knows that draw."""

    def __init__(self, members: Sequence[Any], shares: Floats | None = None) -> None:
        self.members = list(members)  # lineups
        self.shares = np.full(len(members), 1 / len(members)) if shares is None else shares

    @property
    def heaviest(self) -> int:
        return int(self.shares.argmax())

    def parts(
        self, observations: Arrays, draws: Draws
    ) -> Iterator[tuple[int, Ints, Arrays, Draws]]:
        """Each member that plays, with its episodes and what they show."""
        edges = self.shares.cumsum()[:-1]
        drawn = np.searchsorted(edges, observations["mixture_draw"], "right")
        for member in np.unique(drawn).tolist():
            rows = np.flatnonzero(drawn == member)
            own = {n: v for n, v in observations.items() if not n.startswith(_MEMBER)}
            own |= group(f"{_MEMBER}{member}", observations)
            seen = {name: values[rows] for name, values in own.items()}
            # Stretched to 0 to 1 again, for a member that is itself a mixture.
            start = self.shares[:member].sum()
            seen["mixture_draw"] = (seen["mixture_draw"] - start) / self.shares[member]
            yield member, rows, seen, Draws(draws.key, draws.episodes[rows])


class MixedPlayer(Player):
    def __init__(self, mixture: Mixture, players: Sequence[Player]) -> None:
        self.mixture, self.players = mixture, players

    @property
    def surrogate(self) -> NetworkPlayer | None:
        player = self.players[self.mixture.heaviest]
        return player if isinstance(player, NetworkPlayer) else getattr(player, "surrogate", None)

    def split(
        self, victim: Target, observations: Arrays, draws: Draws
    ) -> Iterator[tuple[Ints, Target, Arrays, Draws]]:
        """A perturbation is handed the member that was drawn, which never flatters a mixture."""
        chain = victim.filters
        for member, rows, seen, own in self.mixture.parts(observations, draws):
            filters, states = list[Filter](), list[Mapping[str, Array]]()
            for screen, state in zip(chain.filters, chain.states, strict=True):
                if getattr(screen, "mixture", None) is self.mixture:
                    inner = _chain(self.mixture, member, state, chain.knowledge)
                    filters, states = list(inner.filters), inner.states
                else:
                    filters.append(screen)
                    states.append(
                        {n: part[rows] if np.ndim(part) else part for n, part in state.items()}
                    )
            memory = victim.memory.setdefault(f"{_MEMBER}{member}", {})
            behind = FilterChain(filters, chain.knowledge, states)
            target = replace(victim, player=self.players[member], filters=behind, memory=memory)
            yield rows, target, seen, own

    def decide(self, observations: Arrays, draws: Draws) -> Decision:
        actions: Arrays = {}
        state: Arrays = {}
        for member, rows, seen, own in self.mixture.parts(observations, draws):
            decision = self.players[member].decide(seen, own)
            _scatter(actions, "", rows, decision.actions, len(draws.episodes))
            for name, values in decision.state.items():
                _scatter(state, f"{_MEMBER}{member}/{name}", rows, values, len(draws.episodes))
        return Decision(actions[""], observations, state=state)


class MixedFilters(Filter):
    name: str = "mixture"
    _mixture: Mixture = PrivateAttr()

    @classmethod
    def of(cls, mixture: Mixture) -> MixedFilters:
        screen = cls()
        screen._mixture = mixture
        return screen

    @property
    def mixture(self) -> Mixture:
        return self._mixture

    @property
    def random(self) -> bool:  # type: ignore[override]
        return any(screen.random for member in self._mixture.members for screen in member.filters)

    @property
    def last(self) -> bool:  # type: ignore[override]
        return any(screen.last for member in self._mixture.members for screen in member.filters)

    @property
    def surrogate(self) -> Any:
        filters = self._mixture.members[self._mixture.heaviest].filters
        return next((screen.surrogate for screen in filters if screen.surrogate), None)

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        raise NotImplementedError("its members' filters have owners of their own: use `apply`")

    def apply(
        self, observations: Arrays, state: Mapping[str, Array], draws: Draws, knowledge: Knowledge
    ) -> Filtered:
        changes: Arrays = {}
        # Whichever members this batch draws, so that no rate of alarms depends on the batch.
        screened = any(member.filters for member in self._mixture.members)
        flags = {
            r: np.zeros_like(observations[f"{r}.acts"]) for r in knowledge.defenders if screened
        }
        kept: Arrays = {}
        count = len(draws.episodes)
        for member, rows, seen, own in self._mixture.parts(observations, draws):
            chain = _chain(self._mixture, member, state, knowledge)
            after, flagged, _ = chain.commit(seen, own)
            for name, values in after.items():
                if values is not seen.get(name):
                    if name in observations:
                        changes.setdefault(name, observations[name].copy())
                    else:
                        name = f"{_MEMBER}{member}/{name}"
                    _scatter(changes, name, rows, values, count)
            for role, alarms in flagged.items():
                flags[role][rows] = alarms
            for n, own_state in enumerate(chain.states):
                kept |= prefixed(f"{member}/{n}", dict(own_state))
        return Filtered(changes, flags, kept)


def _chain(
    mixture: Mixture, member: int, state: Mapping[str, Array], knowledge: Knowledge
) -> FilterChain:
    filters = mixture.members[member].filters
    states = [group(f"{member}/{n}", dict(state)) for n in range(len(filters))]
    return FilterChain(filters, knowledge, states)


def _scatter(into: Arrays, name: str, rows: Ints, values: Array, count: int) -> None:
    if name not in into:
        into[name] = np.zeros((count, *values.shape[1:]), values.dtype)
    into[name] = into[name].astype(np.result_type(into[name], values), copy=False)
    into[name][rows] = values
