"""A player that acts with a network."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from marl_grid.core.arrays import Array, Arrays, Bools, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.features import Field, Layout
from marl_grid.core.player import Decision, Player, confidence
from marl_grid.core.simulation import MASK, ActionSpace, Simulation, option_counts
from marl_grid.networks.architectures import Architecture, Masked, blocks_of, margins, outputs_of
from marl_grid.networks.heads import Categorical, Gaussian, Head
from marl_grid.networks.recurrent import Memory
from marl_grid.networks.repeats import once_each

COPIES = ".copies"  # after an observation's name: noisy copies of it, on a second axis
MEMORY = ".memory"  # after a role's name: the state of a recurrent network, for each agent


class NetworkPlayer(Player):
    """Takes the best-scored action, with one network for all the agents of its role."""

    averages = True  # over the noisy copies that a filter offers

    def __init__(
        self,
        role: str,
        layout: Layout,
        actions: ActionSpace,
        architecture: Architecture,
        menu: str | None = None,
        table: Array | None = None,
        seed: int = 0,
        threshold: float | None = None,
    ) -> None:
        """`table` is the role's menu named `menu`: the actions that this player is confined to.

        With a `threshold` it gives graded actions, and says yes where its margin is above that.
        """
        self.threshold = threshold
        self.role, self.layout, self.actions = role, layout, actions
        self.architecture, self.menu, self.table = architecture, menu, table
        self.head: Head
        if own := architecture.head(layout):
            self.head = own
        elif isinstance(actions, Box):
            self.head = Gaussian(actions.low.size)
        else:
            sizes = option_counts(actions).ravel().tolist()
            if table is not None:
                sizes = table.sum(axis=1).tolist() if table.dtype == bool else list(table.shape)
            self.head = Categorical(sizes)
        self.mask = layout.columns.get(role + MASK)  # where its features say what is allowed
        network = architecture.seeded(layout, self.head.outputs, seed)
        self.inputs = layout  # of its network
        if isinstance(network, Memory):
            cells = Field(-np.inf, np.inf, shape=(architecture.memory,))
            self.inputs = Layout(layout.fields | {role + MEMORY: cells})
            network.head = Masked(network.head, self.mask) if self.mask else network.head
        elif self.mask:
            network = Masked(network, self.mask)
        self.network = network.eval()

    @classmethod
    def untrained(
        cls,
        simulation: Simulation,
        role: str,
        architecture: Architecture,
        menu: str | None,
        seed: int,
        reads: Sequence[str] | None = None,
    ) -> NetworkPlayer:
        spec = simulation.roles[role]
        architecture.prepare(simulation.settings)
        table = spec.menus[menu] if menu else None
        layout, threshold = simulation.layout(role, reads), 0.0 if spec.graded else None
        return cls(role, layout, spec.actions, architecture, menu, table, seed, threshold)

    def sized_for(self, simulation: Simulation) -> NetworkPlayer:
        """Itself, or where its network can be resized and must be, a copy that fits."""
        if not (self.architecture.resizable and self.role in simulation.roles):
            return self
        layout = simulation.layout(self.role, list(self.layout.fields))
        if layout.fields == self.layout.fields:
            return self
        actions = simulation.roles[self.role].actions
        resized = NetworkPlayer(self.role, layout, actions, self.architecture)
        resized.network.load_state_dict(self.network.state_dict())
        return resized

    def decide(self, observations: Arrays, draws: Draws) -> Decision:
        acting = observations[f"{self.role}.acts"]
        features = self.features(observations, acting)
        record: Arrays = {}
        rows, state = self.remember(observations, acting, features)
        if (outputs := self._smoothed(observations, acting)) is not None:
            chosen = self._from_outputs(outputs)
        elif self.threshold is None:
            record = {"features": features, **self.choose(rows, acting, draws)}
            chosen = self.decode(record["choices"])
        else:
            scores = once_each(partial(margins, self.head_network), rows)
            chosen = confidence(scores - self.threshold)
        if len(features) < acting.size:
            actions = np.zeros((acting.size, *chosen.shape[1:]), chosen.dtype)
            actions[np.flatnonzero(acting)] = chosen
            chosen = actions
        return Decision(
            chosen.reshape(acting.shape + chosen.shape[1:]), observations, record, state
        )

    def features(self, observations: Arrays, acting: Bools) -> Floats:
        """Its network's inputs for the acting agents."""
        if self.architecture.memory and self.role + MEMORY not in observations:
            observations = observations | self._blank(acting)
        return self.inputs.rows(observations, acting)

    def remember(
        self, observations: Arrays, acting: Bools, features: Floats
    ) -> tuple[Floats, Arrays]:
        """The rows for `head_network`, with the memory brought up to date, and the state that is
        left. An agent that sits the step out keeps its own."""
        if not isinstance(self.network, Memory):
            return features, {}
        name, rows = self.role + MEMORY, features.copy()
        memory = observations[name].copy() if name in observations else self._blank(acting)[name]
        if len(features):
            updated = outputs_of(self.network, features, self.network.update)
            memory[acting] = rows[:, self.layout.width :] = updated
        return rows, {name: memory}

    @property
    def head_network(self) -> nn.Module:
        """All of its network but the memory."""
        return self.network.head if isinstance(self.network, Memory) else self.network

    def _blank(self, acting: Bools) -> Arrays:
        return {self.role + MEMORY: np.zeros((*acting.shape, self.architecture.memory), np.float32)}

    def _smoothed(self, observations: Arrays, acting: Bools) -> Tensor | None:
        noisy = {
            n: observations[n + COPIES] for n in self.layout.fields if n + COPIES in observations
        }
        if not (self.averages and noisy):
            return None
        copies = zip(*(part.swapaxes(0, 1) for part in noisy.values()), strict=True)
        views = (observations | dict(zip(noisy, copy, strict=True)) for copy in copies)
        outputs = [outputs_of(self.network, self.features(view, acting)) for view in views]
        return torch.from_numpy(np.mean(outputs, axis=0))

    def _from_outputs(self, outputs: Tensor) -> Array:
        if self.threshold is None:
            return self.decode(self.head.best(outputs))
        return confidence((outputs[:, 1] - outputs[:, 0]).numpy() - self.threshold)

    def choose(self, features: Floats, acting: Bools, draws: Draws) -> Arrays:
        """`choices`: one for each acting agent, from its row of features."""
        return {"choices": once_each(self.best, features)}

    def best(self, features: Floats) -> Array:
        return np.concatenate([self.head.best(outputs) for _, outputs in self.blocks(features)])

    def blocks(self, features: Floats) -> Iterator[tuple[slice, Tensor]]:
        return blocks_of(self.head_network, torch.from_numpy(features))

    def encode(self, actions: Array) -> Array:
        """The choices that stand for these actions, or for the nearest that its menu has."""
        space, actions = self.actions, actions.reshape(len(actions), -1)
        if isinstance(space, Box):
            low, high = space.low.ravel(), space.high.ravel()
            return (2 * (actions - low) / (high - low) - 1).astype(np.float32)
        actions = np.rint(actions).astype(np.int64)
        if self.table is None:
            return actions
        if self.table.dtype == bool:
            return np.take_along_axis(self.table.cumsum(axis=1) - 1, actions.T, axis=1).T.clip(0)
        distinct, places = np.unique(actions, return_inverse=True)
        nearest = np.abs(self.table.ravel() - distinct[:, None]).argmin(axis=1)
        return np.stack(np.unravel_index(nearest, self.table.shape), axis=1)[places.ravel()]

    def decode(self, choices: Array) -> Array:
        """The role's actions that these choices stand for."""
        if self.table is not None and self.table.dtype == bool:
            allowed_first = np.argsort(~self.table, axis=1, kind="stable")
            return np.take_along_axis(allowed_first, choices.T, axis=1).T
        if self.table is not None:
            return self.table[tuple(choices.T)]
        space = self.actions
        choices = self.head.decode(choices).reshape(len(choices), *(space.shape or ()))
        if isinstance(space, Box):
            scaled = space.low + (choices + 1) / 2 * (space.high - space.low)
            return np.clip(scaled, space.low, space.high)
        return choices
