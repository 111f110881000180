"""One role's experience as flat arrays: a row per decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numba import njit

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints


@dataclass(frozen=True)
class Transitions:
    columns: Arrays  # `features`, `choices`, and what the algorithm recorded while exploring
    rewards: Floats  # summed from this decision to the agent's next
    following: Ints  # the row of the agent's next decision, always a later one; -1 after its last
    # The last rows of agents whom a time limit stopped, and the features that they then saw.
    cut: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    beyond: Floats | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def advantages(self, values: Floats, discount: float, decay: float) -> Floats:
        """Generalized advantage estimates."""
        return _gae(self.rewards, values, self.following, discount, decay)

    def cut_short(self, acting: Bools, stopped: Bools, features: Floats) -> Transitions:
        """`acting` is as in `from_steps`. `features` are (episodes, agents, width)."""
        last = (acting.cumsum().reshape(acting.shape) * acting).max(axis=0) - 1
        stopped = stopped & (last >= 0)
        return replace(self, cut=last[stopped], beyond=features[stopped])

    @classmethod
    def from_steps(cls, decisions: Sequence[Arrays], acting: Bools, rewards: Floats) -> Transitions:
        """From each step's rows. `acting` and `rewards` are (steps, episodes, agents)."""
        columns = {
            name: np.concatenate([step[name] for step in decisions]) for name in decisions[0]
        }
        steps = len(acting)
        return cls(columns, *_link(acting.reshape(steps, -1), rewards.reshape(steps, -1)))

    @classmethod
    def join(cls, parts: Sequence[Transitions]) -> Transitions:
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *map(len, parts[:-1])])
        following = [
            np.where(part.following < 0, -1, part.following + start)
            for part, start in zip(parts, starts, strict=True)
        ]
        beyond = [part.beyond for part in parts if part.beyond is not None]
        return cls(
            {
                name: np.concatenate([part.columns[name] for part in parts])
                for name in parts[0].columns
            },
            np.concatenate([part.rewards for part in parts]),
            np.concatenate(following),
            np.concatenate([part.cut + start for part, start in zip(parts, starts, strict=True)]),
            np.concatenate(beyond) if beyond else None,
        )


@njit(cache=True)
def _link(acting: Bools, rewards: Floats) -> tuple[Floats, Ints]:
    row = acting.sum()
    earned, following = np.empty(row, np.float32), np.empty(row, np.int64)
    pending, upcoming = np.zeros(acting.shape[1]), np.full(acting.shape[1], -1)
    for step in range(len(acting) - 1, -1, -1):
        for agent in range(acting.shape[1] - 1, -1, -1):
            pending[agent] += rewards[step, agent]
            if acting[step, agent]:
                row -= 1
                earned[row], following[row] = pending[agent], upcoming[agent]
                pending[agent], upcoming[agent] = 0.0, row
    return earned, following


@njit(cache=True)
def _gae(rewards: Floats, values: Floats, following: Ints, discount: float, decay: float) -> Floats:
    advantages = np.empty_like(rewards)
    for row in range(len(rewards) - 1, -1, -1):
        later = following[row]
        future = values[later] + decay * advantages[later] if later >= 0 else 0.0
        advantages[row] = rewards[row] + discount * future - values[row]
    return advantages
