"""The auctioneer's filters. They see every declaration and trade, but nobody's true need."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Examples, Filter, Filtered
from marl_grid.envs.market.observations import republish
from marl_grid.envs.market.orders import SIGN
from marl_grid.envs.market.simulation import Market


class Plausibility(Filter):
    """Holds each declaration to what can follow from the trader's last one and its trade."""

    def fit(self, simulation: Market, examples: Examples, seed: int) -> Arrays:
        return {side: np.array(simulation.processes[side].growth, dtype=float) for side in SIGN}

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        accepted: Arrays = {}
        alarm = np.zeros((len(observations["step"]), 1), bool)
        for side in SIGN:
            carry_over, least, most, once = self.weights[side]
            declared = observations[f"{side}.declared"]
            left = carry_over * np.maximum(state.get(side, 0.0) - observations[f"{side}.traded"], 0)
            if once:  # a car brings nothing new while it stays, and may leave at any time
                low, high = 0.0, np.where(left > 1e-6, left, most)
            else:
                low, high = left + least, left + most
            bounded = np.clip(declared, low, high)
            implausible = np.abs(bounded - declared) > 1e-6
            accepted[side] = np.where(implausible, bounded, declared)
            alarm |= implausible.any(axis=1, keepdims=True)
        return Filtered(republish(observations, accepted), dict.fromkeys(SIGN, alarm), accepted)


class RobustAggregate(Filter):
    """Publishes winsorized means: the most extreme declarations count as the next most extreme."""

    trim: int = Field(1, ge=1)  # at each end of each side; at most down to the median

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        accepted: Arrays = {}
        for side in SIGN:
            declared = observations[f"{side}.declared"]
            trim = min(self.trim, (declared.shape[1] - 1) // 2)
            ranked = np.sort(declared, axis=1)
            accepted[side] = np.clip(declared, ranked[:, [trim]], ranked[:, [-1 - trim]])
        return Filtered(republish(observations, accepted))
