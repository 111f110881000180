"""The layers' observations, as late packets leave them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from marl_grid.core.arrays import Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.features import Field
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.market.observations import republish
from marl_grid.envs.market.orders import SIGN

if TYPE_CHECKING:
    from marl_grid.envs.grid.simulation import Grid

PLAN = Field(0, 1, centre=0.5, scale=0.5, shape=(7,))


def observe(grid: "Grid", state: dict[str, Any], now: Moment) -> Arrays:
    episodes = len(state["budget"])
    seen = {
        **state["seen_market"],
        **state["seen_meters"],
        **grid.spectrum.observe(state["spectrum"]),
    }
    steps = now.layer_steps(grid.settings)
    for layer, step in steps.items():
        seen[f"{layer}.step"] = np.full(episodes, step)
        for role in grid.layers[layer].roles if step < 0 else ():
            seen[f"{role}.acts"] = np.zeros((episodes, grid.roles[role].count), bool)
    plan = np.empty((episodes, 1, 7))
    plan[:, 0, :4] = state["division"]
    plan[:, 0, 4], plan[:, 0, 5] = now.opens_day, now.day / grid.settings.days
    plan[:, 0, 6] = now.day < state["suspended_until"][:, 0]
    return seen | {"attacker.plan": plan, "attacker.acts": np.full((episodes, 1), now.opens_slot)}


def market_view(grid: "Grid", state: dict[str, Any], now: Moment) -> Arrays:
    """A declaration travels with the slot's reading. Where that is late, the last one stands."""
    seen = grid.market.observe(state["market"])
    if not (now.slot and grid.settings.couplings.readings):
        return seen
    late, stands = state["sent"] < state["reading_tickets"][..., now.slot - 1], {}
    for side in SIGN:
        name = f"{side}.declared"
        stands[side] = np.where(
            late[:, grid.seats.traders[side]], state["seen_market"][name], seen[name]
        )
    return seen | republish(seen, stands)


def detector_view(grid: "Grid", state: dict[str, Any], draws: Draws) -> Arrays:
    """A reading that hasn't arrived by the verdict is missing, and yesterday's mean stands in."""
    seen, bought = grid.meters.observe(state["meters"]), state["bought"]
    error = 1 + grid.settings.register_noise * draws.normal(bought.shape[1])
    seen |= {"detector.traded": bought, "detector.metered": bought * (1 - state["hidden"]) * error}
    if not (grid.settings.couplings.readings and seen["detector.acts"].any()):
        return seen
    late = state["sent"][..., None] < state["reading_tickets"]
    state["stale"] = state["stale"] + late.mean(axis=(1, 2))
    gaps = (late @ grid.shares.T).astype(np.float32)
    usual = seen["detector.history"][:, :, -1, :1] if "detector.history" in seen else 0
    day = seen["detector.day"] + gaps * (usual - seen["detector.day"])
    missing = np.maximum(seen["detector.missing"], gaps.mean(axis=2).clip(max=1))
    return seen | {"detector.day": day.clip(min=0), "detector.missing": missing}
