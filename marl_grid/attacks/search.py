"""An attack that needs no gradients, so that a defense can't gain by hiding them."""

from itertools import product

import numpy as np
from pydantic import Field

from marl_grid.attacks.objective import Objective, keep_better
from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.perturbation import Perturbation, Target
from marl_grid.core.threat import Surface


class Search(Perturbation):
    """Tries a grid over one or two levers, and otherwise flips ever fewer between their limits."""

    queries: int = Field(25, ge=4, le=10_000)
    samples: int = Field(4, ge=1, le=1000)  # of a random filter's noise

    def __call__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Target,
        draws: Draws,
    ) -> Floats:
        aim = Objective(observations, surface, limits, victim, draws, self.samples)
        low, high = limits
        best, count = np.zeros(low.shape), low.shape[2]
        if not aim.acting.any():
            return best
        score = aim.value(best)
        if count <= 2:
            points = np.linspace(0, 1, int(self.queries ** (1 / count) + 1e-9))
            for shares in product(points, repeat=count):
                levers = low + (high - low) * np.array(shares)
                keep_better(best, score, levers, aim.value(levers))
            return best
        for query in range(self.queries):
            # Neighbouring levers move together at first, as a day's readings do.
            width = max(1, round(count * 0.5 ** (5 * query / self.queries)))
            uniforms = draws.stream("query", query).uniform(low.shape[1], 2)
            inside = (np.arange(count) - (uniforms[..., :1] * count).astype(int)) % count < width
            levers = np.where(inside, np.where(uniforms[..., 1:] < 0.5, low, high), best)
            keep_better(best, score, levers, aim.value(levers))
        return best
