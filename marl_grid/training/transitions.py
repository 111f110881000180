"""One role's experience as flat arrays: a row per decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Ints
from marl_grid.core.jit import compiled


@dataclass(frozen=True)
class Transitions:
    columns: Arrays  # `features`, `choices`, and what the algorithm recorded while exploring
    rewards: Floats  # summed from this decision to the agent's next
    following: Ints  # the row of the agent's next decision, always a later one; -1 after its last
    # The last rows of agents whom a time limit stopped, and the features that they then saw.
    truncated: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    bootstrap_features: Floats | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def advantages(self, values: Floats, discount: float, decay: float) -> Floats:
        """Generalized advantage estimates."""
        return _gae(self.rewards, values, self.following, discount, decay)

    def sequences(self, length: int) -> Ints:
        """Each agent's rows in their order, cut into (sequences, length) and padded with -1."""
        number, place = _places(self.following, length)
        rows = np.full((number.max() + 1, place.max() + 1), -1)
        rows[number, place] = np.arange(len(self))
        return rows

    def truncate(self, acting: Bools, stopped: Bools | bool, features: Floats) -> Transitions:
        """`acting` is as in `from_steps`. `features` are (episodes, agents, width)."""
        last = (acting.cumsum().reshape(acting.shape) * acting).max(axis=0) - 1
        marked = stopped & (last >= 0)
        return replace(self, truncated=last[marked], bootstrap_features=features[marked])

    @classmethod
    def from_steps(
        cls, decisions: Sequence[Mapping[str, Array]], acting: Bools, rewards: Floats
    ) -> Transitions:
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
        last_seen = [
            part.bootstrap_features for part in parts if part.bootstrap_features is not None
        ]
        return cls(
            {
                name: np.concatenate([part.columns[name] for part in parts])
                for name in parts[0].columns
            },
            np.concatenate([part.rewards for part in parts]),
            np.concatenate(following),
            np.concatenate(
                [part.truncated + start for part, start in zip(parts, starts, strict=True)]
            ),
            np.concatenate(last_seen) if last_seen else None,
        )


@compiled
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


@compiled
def _places(following: Ints, length: int) -> tuple[Ints, Ints]:
    number, place, count = np.full(len(following), -1), np.zeros(len(following), np.int64), 0
    for row, later in enumerate(following):
        if number[row] < 0:
            number[row], count = count, count + 1
        if later >= 0 and place[row] + 1 < length:
            number[later], place[later] = number[row], place[row] + 1
    return number, place


@compiled
def _gae(rewards: Floats, values: Floats, following: Ints, discount: float, decay: float) -> Floats:
    advantages = np.empty_like(rewards)
    for row in range(len(rewards) - 1, -1, -1):
        later = following[row]
        future = values[later] + decay * advantages[later] if later >= 0 else 0.0
        advantages[row] = rewards[row] + discount * future - values[row]
    return advantages
