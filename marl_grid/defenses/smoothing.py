"""Randomized smoothing."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Examples, Filter, Filtered
from marl_grid.core.knowledge import DEFENDERS
from marl_grid.core.simulation import Simulation
from marl_grid.networks.player import COPIES


class Smoothing(Filter):
    """Adds noise to what rests on others' reports. A network behind it acts on its mean outputs
    over several noisy copies, and learns on one."""

    owner = DEFENDERS
    random = last = True

    sigma: float = Field(0.1, gt=0)  # in the units that networks read
    copies: int = Field(8, ge=1, le=1000)

    def fit(self, simulation: Simulation, examples: Examples, seed: int) -> Arrays:
        return {
            f"{role}/{name}": np.array([field.scale, field.low, field.high])
            for role in simulation.defenders
            for name, field in simulation.layout(role).fields.items()
            if field.exposed and name not in simulation.acts_on
        }

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        changes: Arrays = {}
        for key, (scale, low, high) in self.weights.items():
            role, name = key.split("/")
            if observations[f"{role}.acts"].any():
                values = observations[name]
                noise = draws.stream(name).normal(self.copies, *values.shape[1:])
                copies = np.clip(values[:, None] + self.sigma * scale * noise, low, high)
                changes |= {name: copies[:, 0], name + COPIES: copies}
        return Filtered(changes)
