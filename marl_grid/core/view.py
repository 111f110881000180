"""Any simulation as a PettingZoo environment."""

import secrets
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space
from pettingzoo import ParallelEnv

from marl_grid.core.arrays import Array, Floats, Metrics
from marl_grid.core.chain import Episodes, Match, Rollout
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.simulation import MASK, Simulation, Split

Observations = dict[str, Floats]
Infos = dict[str, dict[str, Any]]


class SimulationEnv(ParallelEnv):
    """One episode at a time. Every agent lives to the end.

    `infos[agent]["acts"]` says whether its next action counts. An action of None sits a step out.
    """

    render_mode = None

    def __init__(self, simulation: Simulation, name: str, *, budget: float, split: Split) -> None:
        if split not in ("train", "validation", "test"):
            raise InputError(f"split: should be train, validation or test, not {split!r}")
        self.metadata = {"name": name, "render_modes": []}
        self.simulation = simulation
        self.budget, self.split = _checked(budget, simulation), split
        self.names = {
            role: [f"{role}_{index}" for index in range(spec.count)]
            for role, spec in simulation.roles.items()
        }
        self.possible_agents = [agent for names in self.names.values() for agent in names]
        self.agents: list[str] = []
        self._match = Match(simulation, {})
        self._layouts = {role: simulation.layout(role) for role in self.names}
        self.observation_spaces: dict[str, Box] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        for role, names in self.names.items():
            self.observation_spaces |= dict.fromkeys(names, self._layouts[role].space())
            # Copies, so that seeding one agent's space doesn't reseed another's.
            self.action_spaces |= {name: deepcopy(simulation.roles[role].actions) for name in names}
        self._seed, self._episode = secrets.randbits(63), -1

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Start the seed's first episode, or without a seed the next one."""
        budget = _checked((options or {}).get("budget", self.budget), self.simulation)
        self._seed, self._episode = (self._seed, self._episode + 1) if seed is None else (seed, 0)
        episodes = Episodes(self._seed, self.split, np.array([self._episode]), [budget])
        self.rollout = Rollout(self._match, episodes)
        self.agents = list(self.possible_agents)
        return self._observe()

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        if not self.agents:
            raise InputError("no episode is running: call reset() first")
        if not isinstance(actions, Mapping):
            raise InputError("actions should be a dict from each agent's name to its action")
        for agent in actions.keys() - self.action_spaces.keys():
            raise InputError(f"unknown agent {agent!r}. {suggest(agent, self.action_spaces)}")
        gathered = {role: self._gather(role, actions) for role in self.names}
        by_role = self.rollout.advance(
            {role: chosen for role, (chosen, _) in gathered.items()},
            {role: acting for role, (_, acting) in gathered.items()},
        )
        rewards: dict[str, float] = {}
        terminated, over = dict.fromkeys(self.agents, False), self.rollout.done
        for role, names in self.names.items():
            rewards.update(zip(names, by_role[role][0].tolist(), strict=True))
            if over:
                stopped = self.simulation.truncated(self.rollout.state, role)
                ended = ~np.broadcast_to(stopped, (1, len(names)))[0]
                terminated.update(zip(names, ended.tolist(), strict=True))
                self.agents = []
        # For all agents or none: RLlib resets only when all are terminated or all are truncated.
        truncated = dict.fromkeys(terminated, over and not all(terminated.values()))
        observations, infos = self._observe()
        return observations, rewards, terminated, truncated, infos

    def state(self) -> Floats:
        """All agents' observations in a row, as a centralized critic takes them."""
        if self._episode < 0:
            raise InputError("no episode is running: call reset() first")
        return np.concatenate(list(self._observe()[0].values()))

    @cached_property
    def state_space(self) -> Box:
        spaces = self.observation_spaces.values()
        return Box(
            np.concatenate([s.low for s in spaces]), np.concatenate([s.high for s in spaces])
        )

    def metrics(self) -> dict[tuple[str, str], float]:
        """The figures of the episode that just ended, by (role, metric)."""
        if self._episode < 0 or self.agents:
            raise InputError("metrics() needs a finished episode")
        metrics: Metrics = self.rollout.finish()
        return {key: ratio.mean() for key, ratio in metrics.items()}

    def _gather(self, role: str, actions: Mapping[str, Any]) -> tuple[Array, Array]:
        spec, names = self.simulation.roles[role], self.names[role]
        shape, acting = spec.actions.shape or (), self.rollout.acting(role).copy()
        chosen = [actions.get(name) for name in names]
        for index, (action, acts) in enumerate(zip(chosen, acting[0].tolist(), strict=True)):
            if action is None or not acts:
                if acts and names[index] not in actions:
                    raise InputError(f"{names[index]}: no action given. None sits a step out.")
                acting[0, index] = False
                chosen[index] = np.zeros(shape, spec.actions.dtype)
        if not _numbers(stacked := _stack(chosen), (len(names), *shape)):
            name = next(
                n for n, a in zip(names, chosen, strict=True) if not _numbers(_stack(a), shape)
            )
            raise InputError(f"{name}: action {actions[name]!r:.80} is not in {spec.actions}")
        return stacked[None], acting

    def _observe(self) -> tuple[Observations, Infos]:
        observations: Observations = {}
        infos: Infos = {}
        for role, names in self.names.items():
            vectors = self._layouts[role].read(self.rollout.observations, len(names))[0]
            observations.update(zip(names, vectors, strict=True))
            acts = self.rollout.acting(role)[0].tolist()
            infos |= {name: {"acts": act} for name, act in zip(names, acts, strict=True)}
            if (masks := self.rollout.observations.get(role + MASK)) is not None:
                for name, mask in zip(names, masks[0].astype(np.int8), strict=True):
                    infos[name]["action_mask"] = mask
        return observations, infos


def _stack(values: Any) -> Array:
    try:
        return np.array(values)
    except ValueError:  # of unequal shapes
        return np.array(None)


def _numbers(array: Array, shape: tuple[int, ...]) -> bool:
    return array.dtype.kind in "iuf" and array.shape == shape


def _checked(budget: Any, simulation: Simulation) -> float:
    most = simulation.threat.max_budget
    if not (isinstance(budget, int | float | np.number) and 0 <= budget <= most):
        raise InputError(f"budget: should be a number from 0 to {most:g}, not {budget!r}")
    return float(budget)
