"""An RLlib EnvRunner that fills arrays, where the stock one builds an episode for every agent."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from ray.rllib.env.env_runner import EnvRunner

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints, Metrics, join_metrics
from marl_grid.core.chain import Episodes, Match, Rollout, rollouts
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError
from marl_grid.defenses.guard import GUARD, Guard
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
    """A copy of a player that explores as the algorithm says, and records its decision.

    Attacks may try it several times in a step. The real call is the last.
    """

    averages = False

    def __init__(self, player: NetworkPlayer, method: Method) -> None:
        vars(self).update(deepcopy(vars(player)))
        self.method, self.progress, self.threshold = method, 0.0, None
        self.decision: tuple[Bools, Arrays] | None = None

    def choose(self, features: Floats, acting: Bools, draws: Draws) -> Array:
        columns = self.method.explore(self, features, acting, draws, self.progress)
        self.decision = acting, {"features": features, **columns}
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
        self.matches = [self._explored(match) for match in self.job.matches]

    def _explored(self, match: Match) -> Match:
        players = {role: self.explorers.get(role, own) for role, own in match.players.items()}
        filters = list(match.filters)
        if self.explorers.keys() - players.keys():
            filters[-1] = cast(Guard, filters[-1]).played_by(self.explorers[GUARD])
        return replace(match, players=players, filters=filters)

    def sample(self, *, numbers: Ints, weights: dict[str, Arrays], progress: float) -> Sample:
        """Play these episodes. Weights come with each call, so they can never be stale."""
        for role, explorer in self.explorers.items():
            load_weights(explorer.network, weights[role])
            explorer.progress = progress
        job = self.job
        episodes = Episodes(job.seed, "train", numbers, job.budgets, job.method.replicas)
        return Sample.join(list(map(self._play, rollouts(self.matches, episodes, job.shares))))

    def _play(self, rollout: Rollout) -> Sample:
        replicas = self.job.method.replicas
        masks: dict[str, list[Bools]] = {role: [] for role in self.explorers}
        columns: dict[str, list[Arrays]] = {role: [] for role in self.explorers}
        guards, rewards = masks.keys() - rollout.match.players.keys(), []
        while not rollout.done:
            # A guard has decided before the step, and decides for the next one at its end.
            early = {role: self.explorers[role].decision for role in guards}
            for explorer in self.explorers.values():
                explorer.decision = None
            rewards.append(rollout.play_step())
            for role, explorer in self.explorers.items():
                if decision := early.get(role, explorer.decision):
                    columns[role].append(decision[1])
                masks[role].append(decision[0] if decision else np.zeros_like(masks[role][0]))
        transitions = {}
        for role, explorer in self.explorers.items():
            earned = np.stack([step[explorer.role] for step in rewards], dtype=float)
            if replicas > 1:
                worlds = earned.reshape(len(earned), -1, replicas, earned.shape[2])
                earned = worlds - worlds.mean(axis=2, keepdims=True)
            acting = np.stack(masks[role])
            transitions[role] = Transitions.from_steps(columns[role], acting, earned)
            stopped = rollout.simulation.truncated(rollout.state, explorer.role)
            if stopped is not False and role not in guards:
                features = explorer.layout.read(rollout.observations, stopped.shape[1])
                transitions[role] = transitions[role].cut_short(acting, stopped, features)
        return Sample(transitions, rollout.finish())

    def assert_healthy(self) -> None:
        assert self.explorers

    def get_spaces(self) -> dict[str, Any]:
        return {role: (p.layout.space(), p.actions) for role, p in self.explorers.items()}
