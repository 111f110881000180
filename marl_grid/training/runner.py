"""An RLlib EnvRunner that fills arrays, where the stock one builds an episode for every agent."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.env.env_runner import EnvRunner

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints, Metrics, join_metrics
from marl_grid.core.chain import Episodes, Rollout, rollouts
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.networks.architectures import load_weights
from marl_grid.networks.player import NetworkPlayer
from marl_grid.training.cluster import code_digest
from marl_grid.training.job import Job
from marl_grid.training.methods import Method
from marl_grid.training.transitions import Transitions


class Sample(NamedTuple):
    transitions: dict[str, Transitions]
    metrics: Metrics

    @classmethod
    def join(cls, parts: list["Sample"]) -> "Sample":
        transitions = {
            role: Transitions.join([part.transitions[role] for part in parts])
            for role in parts[0].transitions
        }
        return cls(transitions, join_metrics([part.metrics for part in parts]))


class Explorer(NetworkPlayer):
    """A copy of a player that explores as the algorithm says, and records its decisions."""

    def __init__(self, player: NetworkPlayer, method: Method) -> None:
        vars(self).update(deepcopy(vars(player)))
        self.method, self.progress, self.threshold = method, 0.0, None
        self.decisions: list[Arrays] = []

    def choose(self, features: Floats, acting: Bools, draws: Draws) -> Array:
        columns = self.method.explore(self, features, acting, draws, self.progress)
        self.decisions.append({"features": features, **columns})
        return columns["choices"]


class ArrayRunner(EnvRunner):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.job: Job = config.job
        if self.worker_index:
            if config.code != code_digest():  # on a node that joined after the run's own check
                raise InputError("a runner's node has another version of marl_grid")
            torch.set_num_threads(1)
        self.explorers = {
            role: Explorer(self.job.learner(role), self.job.method) for role in self.job.discounts
        }
        self.matches = [
            replace(match, players={**match.players, **self.explorers})
            for match in self.job.matches
        ]

    def sample(self, *, numbers: Ints, weights: dict[str, Arrays], progress: float) -> Sample:
        """Play these episodes. Weights come with each call, so they can never be stale."""
        for role, explorer in self.explorers.items():
            load_weights(explorer.network, weights[role])
            explorer.progress = progress
        job = self.job
        episodes = Episodes(job.seed, "train", numbers, job.budgets, job.method.replicas)
        return Sample.join([self._play(rollout) for rollout in rollouts(self.matches, episodes)])

    def _play(self, rollout: Rollout) -> Sample:
        replicas = self.job.method.replicas
        acting, rewards = [], []
        while not rollout.done:
            acting.append({role: rollout.acting(role) for role in self.explorers})
            rewards.append(rollout.play_step())
        transitions = {}
        for role, explorer in self.explorers.items():
            earned = np.stack([step[role] for step in rewards], dtype=float)
            if replicas > 1:
                worlds = earned.reshape(len(earned), -1, replicas, earned.shape[2])
                earned = worlds - worlds.mean(axis=2, keepdims=True)
            mask = np.stack([step[role] for step in acting])
            transitions[role] = Transitions.from_steps(explorer.decisions, mask, earned)
            explorer.decisions = []
        return Sample(transitions, rollout.finish())

    def assert_healthy(self) -> None:
        assert self.explorers

    def get_spaces(self) -> dict[str, Any]:
        return {role: (p.layout.space(), p.actions) for role, p in self.explorers.items()}
