"""Networks as filters: a detector that RLlib trained, or one fitted to labels."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field, PrivateAttr
from torch import nn

from marl_grid.core.arrays import Arrays, Bools, Floats, group, prefixed
from marl_grid.core.errors import InputError, TrainingError, suggest
from marl_grid.core.features import Layout
from marl_grid.core.filter import Examples
from marl_grid.core.settings import Spec
from marl_grid.envs.meters.screen import Screen
from marl_grid.envs.meters.simulation import Meters
from marl_grid.networks.architectures import load_weights, margins, memoryless, weights_of
from marl_grid.networks.player import NetworkPlayer
from marl_grid.networks.repeats import once_each
from marl_grid.networks.supervised import fit_classifier


class Model(Screen):
    """Scores a vector of the detector's observations."""

    reason = "days look like theft to the detector"
    _layout: Layout = PrivateAttr()

    @property
    def layout(self) -> Layout:
        return self._layout

    @abstractmethod
    def predict(self, rows: Floats) -> Floats: ...

    def load(self, weights: Arrays) -> None:
        super().load(weights)
        self._layout = Layout.from_arrays(group("layout", weights))

    def score(self, observations: Arrays, acting: Bools) -> Floats:
        return once_each(self.predict, self._layout.rows(observations, acting))


class Supervised(Model):
    reads: list[str] | None = Field(None, min_length=1)  # by default, all that the detector does
    examples: int = Field(100_000, ge=10, le=5_000_000)  # meter-days

    @abstractmethod
    def train(self, rows: Floats, stolen: Bools, rng: np.random.Generator) -> Arrays: ...

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        simulation.layout("detector", self.reads)

    def learn(self, simulation: Meters, examples: Examples, seed: int) -> Arrays:
        self._layout, rng = simulation.layout("detector", self.reads), np.random.default_rng(seed)
        # At least twice as many as are kept: one home's days in a row are much alike.
        episodes = -(-2 * max(self.examples, 20_000) // simulation.decisions("detector"))
        seen = examples(episodes, attacked=True)
        kept = rng.random(seen["tampered"].shape) < self.examples / max(seen["tampered"].size, 1)
        stolen = seen["tampered"][kept]
        if not stolen.any():
            raise TrainingError(
                f"{self.name} has no theft to learn from: give its stage an attack, or set "
                "env.thieves or env.labels"
            )
        learned = self.train(self._layout.rows(seen, kept), stolen, rng)
        return learned | prefixed("layout", self._layout.to_arrays())


class NetworkModel(Model):
    network: Spec = {"name": "profile"}

    @property
    def surrogate(self) -> NetworkPlayer | None:
        return self._player

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        super().check(simulation, stages)
        self._layout = simulation.layout("detector", getattr(self, "reads", None))
        self.build()

    def build(self, seed: int = 0) -> nn.Module:
        architecture = memoryless(self.network, Meters.catalog.networks, "network")
        self._player = NetworkPlayer("detector", self._layout, Discrete(2), architecture, seed=seed)
        return self._player.network

    def load(self, weights: Arrays) -> None:
        super().load(weights)
        load_weights(self.build(), group("network", weights))

    def predict(self, rows: Floats) -> Floats:
        return margins(self._player.network, rows)


class Neural(NetworkModel, Supervised):
    updates: int = Field(2000, ge=1)
    lr: float = Field(0.002, gt=0)

    def train(self, rows: Floats, stolen: Bools, rng: np.random.Generator) -> Arrays:
        network = self.build(int(rng.integers(2**63)))
        fit_classifier(network, rows, stolen, self.updates, self.lr, rng)
        return prefixed("network", weights_of(network))


class Trained(NetworkModel):
    """The detector of an earlier stage."""

    stage: str

    def check(self, simulation: Any, stages: Mapping[str, Mapping[str, Any]]) -> None:
        players = {
            name: seat
            for name, seats in stages.items()
            if isinstance(seat := seats.get("detector"), NetworkPlayer)
        }
        if self.stage not in players:
            hint = suggest(self.stage, players)
            raise InputError(f"no earlier stage '{self.stage}' has a trained detector. {hint}")
        self.network = players[self.stage].architecture.model_dump(mode="json")
        super().check(simulation, stages)

    def learn(self, simulation: Meters, examples: Examples, seed: int) -> Arrays:
        player = examples.player(self.stage, "detector")
        network = prefixed("network", weights_of(player.network))
        return network | prefixed("layout", player.layout.to_arrays())
