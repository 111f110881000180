"""A filter that needs evidence from two layers."""

from typing import ClassVar

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats
from marl_grid.envs.grid.layered import LayerFilter
from marl_grid.envs.meters.screen import Screen


class TradeCheck(LayerFilter, Screen):
    """Flags a household whose meter shows less EV energy than the market sold it that day."""

    layer: ClassVar[str] = "meters"
    reason = "its meter shows less EV energy than it bought"

    def score(self, observations: Arrays, acting: Bools) -> Floats:
        traded, metered = (
            observations[f"detector.{name}"][acting] for name in ("traded", "metered")
        )
        return 1 - np.divide(metered, traded, out=np.ones(traded.shape), where=traded > 0)
