"""The control for gradient attacks."""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.perturbation import Perturbation, Target
from marl_grid.core.threat import Surface


class Noise(Perturbation):
    """As large as FGSM, in a random direction."""

    def __call__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Target,
        draws: Draws,
    ) -> Floats:
        low, high = limits
        return np.where(draws.uniform(*low.shape[1:]) < 0.5, low, high)
