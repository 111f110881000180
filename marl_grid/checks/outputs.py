"""What a simulation returns in each step: observations, rewards and metrics."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from marl_grid.checks.comparing import altered, snapshot
from marl_grid.core.arrays import Array, Arrays, Floats, Metrics, Ratio
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.simulation import Simulation, Split


class Inspected:
    """Stands in for a simulation in one rollout, and checks all that it returns."""

    def __init__(self, simulation: Simulation, episodes: int) -> None:
        self._simulation, self._episodes = simulation, episodes
        self._shown: tuple[Arrays, Arrays] = {}, {}  # the last observations, and their snapshot

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulation, name)

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        state = self._simulation.reset(draws, budget, split)
        _check_dict(state, "`reset` must return the state,")
        return state

    def observe(self, state: Arrays) -> Arrays:
        simulation, seen = self._simulation, self._simulation.observe(state)
        _check_dict(seen, "`observe` must return")
        for name, values in seen.items():
            shared = name in simulation.knowledge.known_by or name in simulation.fields
            if shared and not (_numbers(values) and values.shape[:1] == (self._episodes,)):
                raise InputError(
                    f"the observation '{name}' must be an array of numbers with a row for each of "
                    f"the {self._episodes} episodes, not {_described(values)}"
                )
        for role in simulation.roles:
            self._check_acts(role, seen)
            if seen[f"{role}.acts"].any():
                self._check_fields(role, seen)
        self._shown = dict(seen), snapshot(seen)
        return seen

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        rewards = self._simulation.step(state, actions, acting, draws)
        if name := altered(self._shown[1], self._shown[0]):
            raise InputError(
                f"`step` writes into the array that `observe` gave as '{name}', which training "
                "still holds. Put a new array into the state (x = x + 1, not x += 1), or let "
                "`observe` return a copy"
            )
        _check_dict(
            rewards, "`step` must change the state in place, and return each role's rewards as"
        )
        for name, role in self._simulation.roles.items():
            if name not in rewards:
                raise InputError(f"`step` returns no rewards for '{name}'. Give every role some")
            shape, earned = (self._episodes, role.count), rewards[name]
            if not (_numbers(earned) and earned.shape == shape):
                raise InputError(
                    f"the rewards of '{name}' must be an array with shape {shape} (episodes, "
                    f"agents), not {_described(earned)}"
                )
            if not np.isfinite(earned).all():
                raise InputError(f"the rewards of '{name}' hold NaN or infinity. Keep them finite")
        return rewards

    def _check_acts(self, role: str, seen: Arrays) -> None:
        name, shape = f"{role}.acts", (self._episodes, self._simulation.roles[role].count)
        if name not in seen:
            raise InputError(
                f"`observe` must return '{name}': which of the role's agents decide in this step, "
                "as booleans with shape (episodes, agents)"
            )
        if seen[name].shape != shape or seen[name].dtype != bool:
            raise InputError(
                f"'{name}' must be booleans with shape {shape} (episodes, agents), not "
                f"{_described(seen[name])}"
            )

    def _check_fields(self, role: str, seen: Arrays) -> None:
        acting = seen[f"{role}.acts"]
        for name in self._simulation.roles[role].reads:
            if name not in seen:
                raise InputError(f"`observe` doesn't return '{name}', which '{role}' reads. Add it")
            field, values = self._simulation.fields[name], seen[name]
            lead = acting.shape if field.per_agent else acting.shape[:1]
            if values.shape[: len(lead)] not in (lead, (len(acting), 1)) or (
                prod(values.shape[len(lead) :]) != field.width
            ):
                raise InputError(
                    f"the observation '{name}' has shape {values.shape}, but its Field and the "
                    f"role '{role}' need {(*lead, *field.shape)}. The first axis is the episode, "
                    "the second the agent unless per_agent=False, and the rest the Field's `shape`"
                )
            read = np.broadcast_to(field.by_agent(values), (*acting.shape, field.width))[acting]
            if not np.isfinite(read).all():
                raise InputError(f"the observation '{name}' holds NaN or infinity. Keep it finite")
            slack = 1e-5 * max(1, np.abs(read.astype(float)).max())
            # Elsewhere the bounds only describe, but filters clip an exposed field to them.
            if field.exposed and (
                read.min() < field.low - slack or read.max() > field.high + slack
            ):
                raise InputError(
                    f"the observation '{name}' runs from {read.min():g} to {read.max():g}, but "
                    f"filters would clip it to its Field's bounds, {field.low:g} to "
                    f"{field.high:g}. Widen them"
                )


def check_metrics(simulation: Simulation, metrics: Metrics, episodes: int, finished: bool) -> None:
    if not isinstance(metrics, Mapping):
        raise InputError(f"`metrics` must return a dict of Ratios, not {_described(metrics)}")
    for key, ratio in metrics.items():
        if not (isinstance(key, tuple) and [type(part) for part in key] == [str, str]):
            raise InputError(f"the metric {key!r} must have a pair as its key: (role, name)")
        if not isinstance(ratio, Ratio):
            raise InputError(
                f"the metric {key} is {_described(ratio)}. Return Ratio.per_episode(values)"
            )
        for part in ratio:
            if not (_numbers(part) and part.shape == (episodes,)):
                raise InputError(
                    f"the metric {key} must have one number for each episode, so shape "
                    f"({episodes},), not {_described(part)}. Take the mean over the agents"
                )
    threat = simulation.threat
    if threat.victim not in (*simulation.roles, *(role for role, _ in metrics)):
        hint = suggest(threat.victim, simulation.roles)
        raise InputError(f"the threat's victim '{threat.victim}' is no role. {hint}")
    needed = {
        simulation.presentation.headline: "the presentation's headline",
        threat.stake.metric: "what the threat puts at stake",
        (threat.victim, "utility"): "what the victim earns",
    }
    if threat.attacker:
        needed[threat.attacker, "utility"] = "what the attacker earns"
    for key, meaning in needed.items():
        if key not in metrics:
            raise InputError(
                f"`metrics` lacks {key}: {meaning}. Add it as Ratio.per_episode(values), with a "
                "number for each episode"
            )
        if finished and not np.isfinite(metrics[key]).all():
            raise InputError(f"the metric {key} holds NaN or infinity. Keep it finite")


def _check_dict(value: object, demand: str) -> None:
    if not isinstance(value, dict):
        raise InputError(f"{demand} a dict of arrays, not {_described(value)}")


def _numbers(values: Array) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def _described(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"
