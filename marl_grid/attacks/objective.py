"""What an attack on observations tries to raise, as a function of a surface's levers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_grid.core.arrays import Array, Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Filter, FilterChain
from marl_grid.core.perturbation import Target
from marl_grid.core.threat import Surface
from marl_grid.networks.player import NetworkPlayer


def find_network(player: Any, filters: Sequence[Filter]) -> tuple[Any, int] | None:
    """The victim's network or else a filter's, and how many filters come before it."""
    own = player if isinstance(player, NetworkPlayer) else getattr(player, "surrogate", None)
    if own and own.architecture.differentiable:
        return own, len(filters)
    return next(((f.surrogate, place) for place, f in enumerate(filters) if f.surrogate), None)


class Objective:
    """Values have shape (episodes, 1 or agents): one for each set of levers.

    They are taken behind the target's filters. Where those are random they are averaged, over
    other noise than the filters will really draw.
    """

    def __init__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Target,
        draws: Draws,
        samples: int,
        divergence: bool = False,
    ) -> None:
        self.surface, self.victim, self.divergence = surface, victim, divergence
        low, high = limits
        self.shape, self.fields = low.shape, victim.simulation.fields
        acts = f"{surface.role}.acts"
        self.acting = observations[acts] & (low < high).any(axis=2)
        self.observations = observations | {acts: self.acting}
        random = any(screen.random for screen in victim.filters.filters)
        self.noises = [draws.stream("filter", n) for n in range(samples if random else 1)]
        self.model: Any
        self.model, self.depth = find_network(victim.player, victim.filters.filters) or (None, 0)
        self._clean: Any = None

    def value(self, levers: Floats) -> Floats:
        chain, total = self.victim.filters, np.zeros(self.acting.shape)
        for noise in self.noises:
            seen = chain.probe(self._moved(levers), noise)[-1]
            if self.model and self.victim.has_own_network:
                with torch.no_grad():
                    total[self.acting] += self._aim(self.model.network(self._rows(seen))).numpy()
            else:
                total += self._by_actions(seen) * self.acting
        return self._per_set(total)

    def slope(self, levers: Floats, straight_through: bool) -> Floats:
        chain, slope = self._before_model(), np.zeros(self.shape)
        for noise in self.noises:
            trail = chain.probe(self._moved(levers), noise)
            rows = self._rows(trail[-1]).requires_grad_()
            (by_row,) = torch.autograd.grad(self._aim(self.model.network(rows)).sum(), rows)
            gradients = self._by_field(by_row.numpy(), trail[-1])
            gradients = chain.backward(gradients, trail, noise, straight_through)
            for name in self.surface.moves.keys() & gradients.keys():
                along = self.fields[name].by_agent(gradients[name]) @ self.surface.moves[name].T
                slope += self._per_set(along)
        return slope

    def certainty(self) -> Floats:
        """How much the victims care which action they take."""
        total, outputs = np.zeros(self.acting.shape), self.clean_outputs()
        total[self.acting] = -self.model.head.entropy(outputs).numpy()
        return self._per_set(total)

    def clean_outputs(self) -> Tensor:
        if self._clean is None:
            seen = [self._before_model().probe(self.observations, n)[-1] for n in self.noises]
            with torch.no_grad():
                self._clean = torch.stack([self.model.network(self._rows(s)) for s in seen]).mean(0)
        return self._clean

    def _aim(self, outputs: Tensor) -> Tensor:
        if self.surface.wanted is not None:
            # As a margin, because the probability of a sure verdict has no gradient left.
            return outputs[:, self.surface.wanted] - outputs.mean(dim=1)
        head = self.model.head
        return (head.divergence if self.divergence else head.departure)(
            outputs, self.clean_outputs()
        )

    def _by_actions(self, seen: Arrays) -> Array:
        """For a victim without a network: how near to the wanted action, or far from its own."""
        player, noise = self.victim.player, self.noises[0]
        actions = player.act(seen, noise).reshape(*self.acting.shape, -1)
        if self.surface.wanted is not None:
            return -np.abs(actions - self.surface.wanted).sum(axis=2)
        if not hasattr(self, "_usual"):
            usual = player.act(self.victim.filters.probe(self.observations, noise)[-1], noise)
            self._usual = usual.reshape(actions.shape)
        change = actions - self._usual
        return (np.abs(change) if actions.dtype.kind == "f" else change != 0).sum(axis=2)

    def _before_model(self) -> FilterChain:
        return self.victim.filters.first(self.depth)

    def _moved(self, levers: Floats) -> Arrays:
        if not levers.any():
            return self.observations
        return self.surface.apply(self.observations, levers, self.fields)

    def _rows(self, seen: Arrays) -> Tensor:
        return torch.from_numpy(self.model.features(seen, self.acting))

    def _by_field(self, by_row: Floats, seen: Arrays) -> Arrays:
        layout, gradients = self.model.layout, {}
        for name, field in layout.fields.items():
            if name in self.surface.moves or self.depth:
                spread = np.zeros((*self.acting.shape, field.width), np.float32)
                spread[self.acting] = by_row[:, layout.columns[name]] / field.scale
                shared = field.by_agent(seen[name]).shape[1] == 1
                gradients[name] = (spread.sum(1) if shared else spread).reshape(seen[name].shape)
        return gradients

    def _per_set(self, by_agent: Floats) -> Floats:
        return by_agent.sum(axis=1, keepdims=True) if self.shape[1] == 1 else by_agent


def keep_better(best: Floats, score: Floats, levers: Floats, value: Floats) -> None:
    """Update `best` and its `score` in place, for each set of levers by itself."""
    better = value > score
    best[better], score[better] = levers[better], value[better]
