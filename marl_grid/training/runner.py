"""An RLlib EnvRunner that fills arrays, where the stock one builds an episode for every agent."""

from collections.abc import Mapping
from copy import deepcopy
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
    def join(cls, parts: list[Sample]) -> Sample:
        transitions = {
            role: Transitions.join([part.transitions[role] for part in parts])
            for role in parts[0].transitions
        }
        return cls(transitions, join_metrics([part.metrics for part in parts]))


class Explorer(NetworkPlayer):
    """A copy of a player that explores as the algorithm says."""

    averages = False

    def __init__(self, player: NetworkPlayer, method: Method) -> None:
        vars(self).update(deepcopy(vars(player)))
        self.method, self.progress, self.threshold = method, 0.0, None

    def choose(self, features: Floats, acting: Bools, draws: Draws) -> Arrays:
        return self.method.explore(self, features, acting, draws, self.progress)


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
        self.matches = self.job.matches
        for name, explorer in self.explorers.items():
            self.matches = [match.played_by(name, explorer) for match in self.matches]

    def sample(self, *, numbers: Ints, weights: dict[str, Arrays], progress: float) -> Sample:
        """Play these episodes. Weights come with each call, so they can never be stale."""
        for role, explorer in self.explorers.items():
            load_weights(explorer.network, weights[role])
            explorer.progress = progress
        job = self.job
        episodes = Episodes(job.seed, "train", numbers, job.budgets, job.method.replicas)
        return Sample.join(list(map(self._play, rollouts(self.matches, episodes, job.shares))))

    def _play(self, rollout: Rollout) -> Sample:
        masks: dict[str, list[Bools]] = {name: [] for name in self.explorers}
        records: dict[str, list[Mapping[str, Array]]] = {name: [] for name in self.explorers}
        rewards, transitions, replicas = [], {}, self.job.method.replicas
        while not rollout.done:
            decisions = rollout.decide()
            for name, explorer in self.explorers.items():
                if decision := decisions.get(name):
                    records[name].append(decision.record)
                    masks[name].append(decision.observations[f"{explorer.role}.acts"])
                else:
                    masks[name].append(np.zeros_like(rollout.acting(explorer.role)))
            rewards.append(rollout.play_step(decisions))
        for name, explorer in self.explorers.items():
            earned = np.stack([step[explorer.role] for step in rewards], dtype=float)
            if replicas > 1:
                worlds = earned.reshape(len(earned), -1, replicas, earned.shape[2])
                earned = worlds - worlds.mean(axis=2, keepdims=True)
            acting = np.stack(masks[name])
            transitions[name] = Transitions.from_steps(records[name], acting, earned)
            stopped = rollout.simulation.truncated(rollout.state, explorer.role)
            if self.job.discounts[name] and np.any(stopped) and (last := rollout.shown_to(name)):
                everyone = np.ones(acting.shape[1:], bool)
                features = explorer.features(last, everyone).reshape(*everyone.shape, -1)
                transitions[name] = transitions[name].truncate(acting, stopped, features)
        return Sample(transitions, rollout.finish())

    def assert_healthy(self) -> None:
        assert self.explorers

    def get_spaces(self) -> dict[str, Any]:
        return {role: (p.inputs.space(), p.actions) for role, p in self.explorers.items()}
