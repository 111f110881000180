"""Attacks that follow a network's gradient, confined to a threat surface."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from marl_grid.attacks.objective import Objective, keep_better
from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.perturbation import Perturbation, Target
from marl_grid.core.threat import Surface


class PGD(Perturbation):
    """Signed gradient steps: towards the action that the attacker wants, or away from the best."""

    needs_network = True
    divergence: ClassVar[bool] = False

    steps: int = Field(10, ge=1, le=1000)
    step_size: float = Field(0.25, gt=0, le=2)  # as a share of the furthest that a lever can go
    restarts: int = Field(2, ge=1, le=100)  # the first from the truth, the others from anywhere
    # straight_through: a filter counts as absent where it has no gradient. exact: as a wall.
    filters: Literal["straight_through", "exact", "ignored"] = "straight_through"
    samples: int = Field(8, ge=1, le=1000)  # of a random filter's noise

    def __call__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Target,
        draws: Draws,
    ) -> Floats:
        if self.filters == "ignored" and victim.has_own_network:
            victim = replace(victim, filters=victim.filters.first(0))
        aim = Objective(observations, surface, limits, victim, draws, self.samples, self.divergence)
        low, high = limits
        best, score = np.zeros(low.shape), np.full(low.shape[:2], -np.inf)
        stride = self.step_size * np.maximum(-low, high)
        for restart in range(self.restarts if aim.model and aim.acting.any() else 0):
            levers = np.zeros(low.shape)
            if restart or self.divergence:  # at the truth, a divergence has no slope
                levers = low + (high - low) * draws.stream("start", restart).uniform(*low.shape[1:])
            for _ in range(self.steps):
                slope = aim.slope(levers, self.filters != "exact")
                levers = np.clip(levers + stride * np.sign(slope), low, high)
            if self.restarts == 1:
                return levers
            keep_better(best, score, levers, aim.value(levers))
        return best


class FGSM(PGD):
    """One step, to the limit."""

    steps: Literal[1] = 1
    step_size: float = Field(1, ge=1, le=1)
    restarts: Literal[1] = 1


class MAD(PGD):
    """Maximal action difference: it moves the victims' whole distribution over actions."""

    divergence = True
