"""One household that can use all three layers' attacks, on one budget.

It decides once a slot. Its division of the budget and its theft count in a day's first slot, and
hold for the day. Its move on the radio holds for the slot. Option 0 is honest on every axis.
"""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import MultiDiscrete

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.simulation import Role
from marl_grid.core.threat import Stake, Threat
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.grid.dynamics import Layers, State
from marl_grid.envs.grid.suite import SUITE
from marl_grid.envs.market import attacker as trader
from marl_grid.envs.meters import theft
from marl_grid.envs.spectrum import attacker as radio

MEANS = "lie", "orders", "theft", "radio"
# In quarters. The first gives all to lies.
DIVISIONS = np.array([row for row in product(range(4, -1, -1), repeat=4) if sum(row) == 4]) / 4
LIES = np.array([trader.NO_LIE, 0, 1, 3, 4])
SHAPES = [shape for shape in theft.SHAPES if shape not in ("beta", "bypass")]
HIDDEN = np.linspace(0, 1, 6)  # shares of what its budget allows


class Choice(NamedTuple):
    """The axes of its action, each (episodes, 1)."""

    division: Ints
    lie: Ints
    price: Ints
    size: Ints
    shape: Ints
    hidden: Ints
    claim: Ints
    pose: Ints

    def trade(self, division: Floats) -> Ints:
        """Without a budget for them its orders are truthful, even where it could afford others."""
        size = np.where(division[:, [MEANS.index("orders")]] > 0, self.size, trader.TRUTHFUL)
        return trader.MOVES[LIES[self.lie], self.price, size]

    def report(self, allowed: Floats) -> Ints:
        percent = np.rint(100 * HIDDEN[self.hidden] * allowed[:, None]).astype(np.int64)
        return theft.MOVES[self.shape, percent] * (percent > 0)

    def transmit(self) -> Ints:
        return radio.MOVES[self.claim, self.pose]


OPTIONS = [len(DIVISIONS), *trader.MOVES.shape, len(SHAPES), len(HIDDEN), *radio.MOVES.shape]
_LAYERS = {
    "market": (("lie", "orders"), ("lie", "price", "size")),
    "meters": (("theft",), ("shape", "hidden")),
    "radio": (("radio",), ("claim", "pose")),
    "all": (MEANS, Choice._fields),
}


def role(reads: tuple[str, ...]) -> Role:
    menus = {name: _menu(*own) for name, own in _LAYERS.items()}
    return Role(1, MultiDiscrete(OPTIONS), reads, menus, script="idle")


def _menu(means: tuple[str, ...], axes: tuple[str, ...]) -> Bools:
    counts = [n if axis in axes else 1 for axis, n in zip(Choice._fields, OPTIONS, strict=True)]
    allowed = np.arange(max(OPTIONS)) < np.array(counts)[:, None]
    allowed[0] = DIVISIONS[:, np.isin(MEANS, means)].sum(axis=1) == 1
    return allowed


def threat(grid: Layers) -> Threat:
    rates, own = grid.settings.attacker, grid.market.settings.attacker
    return Threat(
        "honest",
        "attacker",
        {"lie": replace(grid.market.threat.surfaces["lie"], limits=partial(_lie_limits, grid))},
        partial(_tampered, grid),
        Stake(("honest", "utility"), "an honest household's cost", "adds", "to"),
        budgets=(2.5, 5.0),
        budget_meaning=f"Each day the attacker divides its budget. A unit buys a lie of "
        f"{own.lie:g} kWh in every slot, or a loss of {own.loss:g} on orders, or hiding "
        f"{rates.theft:.0%} of its bill, or {rates.radio:g} radio tokens a stage.",
        suite=SUITE,
    )


def _lie_limits(grid: Layers, state: State) -> tuple[Floats, Floats]:
    low, high = grid.market.threat.surfaces["lie"].limits(state["market"])
    published = Moment.at(state["step"], grid.settings).opens_slot
    return low * published, high * published


def _tampered(grid: Layers, state: State) -> Arrays:
    layers = (layer.threat.tampered(state[name]) for name, layer in grid.layers.items())
    return {role: whose for layer in layers for role, whose in layer.items()}
