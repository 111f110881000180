"""A player that acts with a network."""

from collections.abc import Iterator

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.features import Layout
from marl_grid.core.player import option_counts
from marl_grid.core.simulation import ActionSpace, Simulation
from marl_grid.networks.architectures import BLOCK, Architecture
from marl_grid.networks.heads import Categorical, Gaussian, Head


class NetworkPlayer:
    """Takes the best-scored action, with one network for all the agents of its role."""

    def __init__(
        self,
        role: str,
        layout: Layout,
        actions: ActionSpace,
        architecture: Architecture,
        menu: str | None = None,
        table: Ints | None = None,
        seed: int = 0,
    ) -> None:
        """`table` is the role's menu named `menu`: the actions that this player is confined to."""
        self.role, self.layout, self.actions = role, layout, actions
        self.architecture, self.menu, self.table = architecture, menu, table
        self.head: Head
        if isinstance(actions, Box):
            self.head = Gaussian(actions.low.size)
        else:
            sizes = option_counts(actions).ravel().tolist()
            self.head = Categorical(sizes if table is None else table.shape)
        self.network = architecture.seeded(layout.width, self.head.outputs, seed).eval()

    @classmethod
    def untrained(
        cls,
        simulation: Simulation,
        role: str,
        architecture: Architecture,
        menu: str | None,
        seed: int,
    ) -> "NetworkPlayer":
        spec = simulation.roles[role]
        table = spec.menus[menu] if menu else None
        return cls(role, simulation.layout(role), spec.actions, architecture, menu, table, seed)

    def act(self, observations: Arrays, draws: Draws) -> Array:
        acting = observations[f"{self.role}.acts"]
        rows = np.flatnonzero(acting)
        features = self.layout.read(observations, acting.shape[1]).reshape(acting.size, -1)
        everyone = len(rows) == acting.size
        chosen = self.decode(self.choose(features if everyone else features[rows], acting, draws))
        if not everyone:
            actions = np.zeros((acting.size, *chosen.shape[1:]), chosen.dtype)
            actions[rows] = chosen
            chosen = actions
        return chosen.reshape(acting.shape + chosen.shape[1:])

    def choose(self, features: Floats, acting: Bools, draws: Draws) -> Array:
        """A choice for each acting agent, from its row of features."""
        return self.best(features)

    def best(self, features: Floats) -> Array:
        return np.concatenate([self.head.best(outputs) for _, outputs in self.blocks(features)])

    @torch.no_grad()
    def blocks(self, features: Floats) -> Iterator[tuple[slice, Tensor]]:
        """The network's outputs for one slice of rows after another."""
        inputs = torch.from_numpy(features)
        for start in range(0, max(len(features), 1), BLOCK):
            block = slice(start, start + BLOCK)
            yield block, self.network(inputs[block])

    def decode(self, choices: Array) -> Array:
        """The role's actions that these choices stand for."""
        if self.table is not None:
            return self.table[tuple(choices.T)]
        space = self.actions
        choices = choices.reshape(len(choices), *(space.shape or ()))
        if isinstance(space, Box):
            scaled = space.low + (choices + 1) / 2 * (space.high - space.low)
            return np.clip(scaled, space.low, space.high)
        return choices
