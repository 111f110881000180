"""The settings of each learning algorithm. They can be checked without importing Ray."""

import math
from abc import abstractmethod
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol

import numpy as np
from pydantic import Field
from torch import Tensor

from marl_grid.core.arrays import Array, Arrays, Bools, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.core.settings import Component, Settings
from marl_grid.networks.heads import Categorical, Head
from marl_grid.networks.lookahead import Lookahead
from marl_grid.networks.player import NetworkPlayer
from marl_grid.training.transitions import Transitions


class BatchBuilder(Protocol):
    scalars: dict[str, float]  # about the last round, for learning curves
    memory: Arrays  # what it keeps between rounds, which goes into checkpoints

    def __call__(self, fresh: Transitions, module: Any, rng: np.random.Generator) -> Arrays | None:
        """The columns that one role's loss needs, or None to skip this round."""


class Parts(NamedTuple):
    module: type  # a subclass of ArrayModule
    learner: type  # of ArrayLearner
    builder: Any  # called with (method, discount), it returns a BatchBuilder


def _parts(*names: str) -> Parts:
    """Imported by name and only when training begins, because they import Ray."""
    return Parts(*(resolve_name(f"{__package__}.{name}") for name in names))


class Robustness(Settings):
    """A penalty on how far the worst nearby observation moves the policy."""

    weight: float = Field(0.1, gt=0)
    radius: float = Field(0.2, gt=0)  # in the units that networks read
    steps: int = Field(1, ge=1, le=100)  # of the search for that observation
    margin: float = Field(0.002, ge=0)  # DQN: the lead in value beyond which an action is safe


class Method(Component):
    """An algorithm. Training goes in rounds: play `batch` agent steps, then learn."""

    batch: int = Field(8192, ge=1, le=20_000_000)  # rounded up to whole episodes
    minibatch: int = Field(512, ge=1, le=1_000_000)
    lr: float = Field(0.001, gt=0, le=1e30)
    anneal: bool = True  # whether the learning rate falls to zero over the stage
    grad_clip: float | None = Field(None, gt=0)  # the largest norm of a role's whole gradient
    # Play each world this many times, and learn from rewards relative to the mean of those plays.
    # That removes the world's luck, which can be far larger than one attacker's effect.
    replicas: int = Field(1, ge=1, le=1024)

    @property
    def trains_memory(self) -> bool:
        """Whether it learns from sequences, as a recurrent network needs."""
        return False

    def check(self, player: NetworkPlayer) -> None:
        """Raise InputError if it can't train this player."""

    @abstractmethod
    def parts(self) -> Parts: ...

    @abstractmethod
    def explore(
        self, player: NetworkPlayer, features: Floats, acting: Bools, draws: Draws, progress: float
    ) -> Arrays:
        """`choices` for the acting agents, and any other columns that the builder needs."""


class DQN(Method):
    """Double DQN with uniform replay and a squared loss."""

    updates: int = Field(32, ge=1, le=100_000)  # minibatches per role and round
    replay: int = Field(200_000, ge=1, le=100_000_000)  # transitions per role
    target_every: int = Field(100, ge=1)  # updates between copies to the target network
    epsilon_start: float = Field(1.0, ge=0, le=1)
    epsilon_end: float = Field(0.02, ge=0, le=1)
    epsilon_decay: float = Field(0.15, gt=0)  # the time constant, as a share of the stage
    robustness: Robustness | None = None

    def sensitivity(self, head: Head, outputs: Tensor, clean: Tensor) -> Tensor:
        assert isinstance(head, Categorical) and self.robustness
        return head.regret(outputs, clean, self.robustness.margin)

    def check(self, player: NetworkPlayer) -> None:
        if not isinstance(player.head, Categorical):
            raise InputError(f"{self.name} can't learn continuous actions. Use ppo.")

    def parts(self) -> Parts:
        return _parts("dqn:DQNModule", "dqn:DQNLearner", "dqn:Replay")

    def explore(
        self, player: NetworkPlayer, features: Floats, acting: Bools, draws: Draws, progress: float
    ) -> Arrays:
        assert isinstance(player.head, Categorical)
        fading = math.exp(-progress / self.epsilon_decay)
        epsilon = self.epsilon_end + (self.epsilon_start - self.epsilon_end) * fading
        uniforms = draws.uniform(acting.shape[1], player.head.axes + 1)[acting]
        choices = (uniforms[:, 1:] * player.head.sizes).astype(np.int64)
        if player.mask:
            scores = draws.stream("allowed").uniform(acting.shape[1], player.head.outputs)[acting]
            choices = (scores * features[:, player.mask]).argmax(axis=1, keepdims=True)
        if (greedy := uniforms[:, 0] >= epsilon).any():
            choices[greedy] = player.best(features[greedy])
        return {"choices": choices}


class FuzzyDQN(DQN):
    """DQN in which fuzzy c-means labels the next state, and so picks the target's action."""

    fuzziness: float = Field(2.0, gt=1, le=10)

    def check(self, player: NetworkPlayer) -> None:
        if player.threshold is None:
            raise InputError(f"{self.name} is for a role that gives verdicts, such as a detector")

    def parts(self) -> Parts:
        return _parts("dqn:DQNModule", "fuzzy:FuzzyLearner", "fuzzy:FuzzyReplay")


class PPO(Method):
    """PPO with a clipped objective and a separate value network."""

    epochs: int = Field(2, ge=1, le=1000)
    clip: float = Field(0.2, gt=0)
    gae_lambda: float = Field(0.9, ge=0, le=1)
    entropy: float = Field(0.0, ge=0)
    value_weight: float = Field(1.0, ge=0)
    reward_scale: float = Field(1.0, gt=0)  # a new critic learns fastest where returns are near 1
    robustness: Robustness | None = None
    sequence: int = Field(32, ge=1, le=10_000)  # decisions that a gradient goes back through

    @property
    def trains_memory(self) -> bool:
        return not self.robustness

    def sensitivity(self, head: Head, outputs: Tensor, clean: Tensor) -> Tensor:
        return head.divergence(outputs, clean)

    def check(self, player: NetworkPlayer) -> None:
        if not player.architecture.differentiable:
            raise InputError(f"{self.name} can't train the network {player.architecture.name}")

    def parts(self) -> Parts:
        return _parts("ppo:PPOModule", "ppo:PPOLearner", "ppo:Advantages")

    def explore(
        self, player: NetworkPlayer, features: Floats, acting: Bools, draws: Draws, progress: float
    ) -> Arrays:
        noise = player.head.noise(draws, acting.shape[1])[acting]
        drawn: list[tuple[Array, Floats]] = [
            player.head.sample(outputs, noise[block]) for block, outputs in player.blocks(features)
        ]
        choices, log_prob = (np.concatenate(column) for column in zip(*drawn, strict=True))
        return {"choices": choices, "log_prob": log_prob}


class HDP(Method):
    """Plain gradient steps on a critic's temporal difference, one decision after another."""

    batch: int = Field(1, ge=1, le=20_000_000)
    minibatch: int = Field(1, ge=1, le=1_000_000)
    lr: float = Field(0.2, gt=0, le=1e30)
    anneal: bool = False

    def check(self, player: NetworkPlayer) -> None:
        if not isinstance(player.network, Lookahead):
            raise InputError(f"{self.name} needs a network with a model and a critic")

    def parts(self) -> Parts:
        return _parts("hdp:HDPModule", "hdp:HDPLearner", "hdp:Steps")

    def explore(
        self, player: NetworkPlayer, features: Floats, acting: Bools, draws: Draws, progress: float
    ) -> Arrays:
        return {"choices": player.best(features)}
