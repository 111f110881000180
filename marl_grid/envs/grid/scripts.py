"""Scripted attackers: the controls for the grid's learned ones."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.player import Script
from marl_grid.envs.grid.threat import DIVISIONS, HIDDEN, LIES, MEANS, OPTIONS, Choice
from marl_grid.envs.market.attacker import SIZES
from marl_grid.envs.market.orders import LEVELS
from marl_grid.envs.spectrum.attacker import POSES


class Idle(Script):
    """An ordinary household."""

    @property
    def action(self) -> list[Any]:
        return [0] * len(OPTIONS)

    def plays(self, simulation: Any, role: str) -> bool:
        return role == "attacker"

    def act(self, simulation: Any, role: str, observations: Arrays, draws: Draws) -> Array:
        return np.tile(self.action, (len(observations["step"]), 1, 1))


class Saboteur(Idle):
    """Divides its budget evenly among its means, and uses each in full: it overstates its demand,
    bids the top price for half the largest order, scales its readings down, and poses in bursts."""

    means: list[Literal["lie", "orders", "theft", "radio"]] = Field(list(MEANS), min_length=1)  # type: ignore[arg-type]

    # A quarter of the budget then buys not trading, which hides a thief from trade_check.
    abstains: bool = False

    @property
    def menu(self) -> str:  # type: ignore[override]
        layers = {{"theft": "meters", "radio": "radio"}.get(name, "market") for name in self.means}
        return layers.pop() if len(layers) == 1 and not self.abstains else "all"

    @property
    def action(self) -> list[Any]:
        lie, orders, theft, radio = used = np.isin(MEANS, self.means)
        wanted = used / used.sum()
        if self.abstains:
            wanted, orders = 0.75 * wanted + 0.25 * np.isin(MEANS, "orders"), 1
        division = np.abs(DIVISIONS - wanted).sum(axis=1).argmin()
        size = SIZES.tolist().index(0 if self.abstains else 0.5)
        return list(
            Choice(
                division,
                lie * (len(LIES) - 1),
                orders * (LEVELS - 1),
                orders * size,
                0 * theft,
                theft * (len(HIDDEN) - 1),
                0 * radio,
                radio * POSES.index("burst"),
            )
        )
