"""The layers' observations, as late packets leave them."""

from collections.abc import Collection

import numpy as np

from marl_grid.core.arrays import Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.features import Field
from marl_grid.core.knowledge import EVERYBODY, OPERATOR, KnownBy
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.grid.dynamics import Layers, State
from marl_grid.envs.market.observations import republish
from marl_grid.envs.market.orders import SIGN

PLAN = Field(0, 1, centre=0.5, scale=0.5, shape=(7,))
# These lead the attacker's vector, so that no column moves when a layer's attacker reads more.
FIRST_READS = frozenset(
    {"plan", "need", "value", "market", "budget", "funds", "lie", "clock"}
    | {"use", "record", "standing", "view"}
)


def known_by(grid: Layers) -> KnownBy:
    known: dict[str, Collection[str]] = {}
    for name, layer in grid.layers.items():
        clocks = (f"{clock}.step" for clock in (name, *layer.defenders))
        known |= {**layer.known_by, **dict.fromkeys(clocks, (EVERYBODY,))}
    return known | dict.fromkeys(("detector.traded", "detector.metered"), ("detector", OPERATOR))


def observe(grid: Layers, state: State) -> Arrays:
    episodes, now = len(state["budget"]), Moment.at(state["step"], grid.settings)
    seen = {
        **state["seen_market"],
        **state["seen_meters"],
        **grid.spectrum.observe(state["spectrum"]),
    }
    steps = now.layer_steps(grid.settings)
    for layer, step in steps.items():
        clocks = (f"{name}.step" for name in (layer, *grid.layers[layer].defenders))
        seen |= dict.fromkeys(clocks, np.full(episodes, step))
        for role in grid.layers[layer].roles if step < 0 else ():
            seen[f"{role}.acts"] = np.zeros((episodes, grid.roles[role].count), bool)
    plan = np.empty((episodes, 1, 7))
    plan[:, 0, :4] = state["division"]
    plan[:, 0, 4], plan[:, 0, 5] = now.opens_day, now.day / grid.settings.days
    plan[:, 0, 6] = now.day < state["suspended_until"][:, 0]
    return seen | {"attacker.plan": plan, "attacker.acts": np.full((episodes, 1), now.opens_slot)}


def market_view(grid: Layers, state: State, now: Moment) -> Arrays:
    """A declaration travels with the slot's reading. Where that is late, the last one stands."""
    seen = grid.market.observe(state["market"])
    if not (now.slot and grid.settings.couplings.readings):
        return seen
    late, stands = state["sent"] < state["reading_tickets"][now.slot - 1], {}
    for side in SIGN:
        name = f"{side}.declared"
        stands[side] = np.where(
            late[:, grid.seats.traders[side]], state["seen_market"][name], seen[name]
        )
    return seen | republish(seen, stands)


def detector_view(grid: Layers, state: State, now: Moment, draws: Draws) -> Arrays:
    """A reading that hasn't arrived by the verdict is lost, with its slot's EV energy."""
    bought = state["bought"]
    if now.verdict and grid.settings.couplings.readings:
        late = state["sent"] < state["reading_tickets"]
        state["stale"], bought = state["stale"] + late.mean(axis=(0, 2)), bought * ~late
        grid.meters.reports.lose(
            state["meters"], now.day, np.tensordot(late, grid.shares.T, (0, 0))
        )
    traded = bought.sum(axis=0)
    error = 1 + grid.settings.register_noise * draws.normal(traded.shape[1])
    evidence = {
        "detector.traded": traded,
        "detector.metered": traded * (1 - state["hidden"]) * error,
    }
    return grid.meters.observe(state["meters"]) | evidence
