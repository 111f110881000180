"""Named observations, and how they become a network's input."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
from gymnasium.spaces import Box

from marl_grid.core.arrays import Array, Arrays, Bools, Floats
from marl_grid.core.jit import compiled


@dataclass(frozen=True)
class Field:
    """One named observation, in the domain's units. A network gets (value - centre) / scale."""

    low: float
    high: float
    centre: float = 0.0
    scale: float = 1.0
    shape: tuple[int, ...] = ()
    per_agent: bool = True  # else one for the whole episode, without an agent axis
    exposed: bool = False  # whether it rests on what other participants report

    @property
    def width(self) -> int:
        return prod(self.shape)

    def by_agent(self, values: Array) -> Array:
        """Values with shape (episodes, agents or 1, width)."""
        return values.reshape(len(values), values.shape[1] if self.per_agent else 1, self.width)


class Layout:
    """The fields that a policy reads, laid side by side in one scaled vector per agent."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self.fields = dict(fields)
        self.columns: dict[str, slice] = {}
        self.width = 0
        for name, field in fields.items():
            self.columns[name] = slice(self.width, self.width + field.width)
            self.width += field.width

    def to_arrays(self) -> Arrays:
        """The layout as it is saved beside a network, whose inputs must keep their meaning."""
        return {
            name: np.array(
                [place, f.low, f.high, f.centre, f.scale, f.per_agent, f.exposed, *f.shape]
            )
            for place, (name, f) in enumerate(self.fields.items())
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Layout:
        fields = {}
        for name, row in sorted(arrays.items(), key=lambda item: item[1][0]):
            _, low, high, centre, scale, per_agent, exposed, *shape = row.tolist()
            sizes = tuple(map(int, shape))
            fields[name] = Field(low, high, centre, scale, sizes, bool(per_agent), bool(exposed))
        return cls(fields)

    def read(self, observations: Arrays, agents: int) -> Floats:
        """float32, with shape (episodes, agents, width)."""
        out = np.empty((len(observations["step"]), agents, self.width), np.float32)
        for name, field in self.fields.items():
            values = field.by_agent(observations[name])
            values = values if values.dtype == np.float32 else np.asarray(values, float)
            if values.shape[:2] not in ((len(out), agents), (len(out), 1)):
                raise ValueError(f"{name} has shape {values.shape[:2]} for {out.shape[:2]} agents")
            _scale(values, float(field.centre), 1 / field.scale, out, self.columns[name].start)
        return out

    def rows(self, observations: Arrays, acting: Bools) -> Floats:
        """The vectors of the acting agents, with shape (rows, width)."""
        if not acting.any():
            return np.empty((0, self.width), np.float32)
        vectors = self.read(observations, acting.shape[1]).reshape(acting.size, self.width)
        return vectors if acting.all() else vectors[np.flatnonzero(acting)]

    def space(self) -> Box:
        ends = {
            name: np.multiply.outer([field.low, field.high], np.ones((1, field.width)))
            for name, field in self.fields.items()
        }
        # Through `read`, so that the bounds are rounded exactly as the values are.
        return Box(*self.read({"step": np.zeros(2), **ends}, agents=1)[:, 0])


@compiled
def _scale(values: Floats, centre: float, factor: float, out: Floats, first: int) -> None:
    """Faster than numpy, whose inner loop would run over a field's few columns."""
    shared, width = values.shape[1] == 1, values.shape[2]
    if width >= 8:
        for e in range(out.shape[0]):
            for agent in range(out.shape[1]):
                row, into = values[e, 0 if shared else agent], out[e, agent, first:]
                for column in range(width):
                    into[column] = (row[column] - centre) * factor
        return
    for column in range(width):
        for e in range(out.shape[0]):
            for agent in range(out.shape[1]):
                value = values[e, 0 if shared else agent, column]
                out[e, agent, first + column] = (value - centre) * factor
