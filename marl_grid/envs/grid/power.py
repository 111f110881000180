"""A slot's physics and money: the market clears as far as the wires allow, and all is settled."""

from typing import TYPE_CHECKING, Any

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.envs.grid import settlement
from marl_grid.envs.grid.clock import Moment
from marl_grid.envs.market.clearing import Trade
from marl_grid.envs.market.orders import SIGN

if TYPE_CHECKING:
    from marl_grid.envs.grid.simulation import Grid

# What each slot leaves in the log, for the whole grid.
LOG = (
    "paid",
    "traded_kwh",
    "curtailed_kwh",
    "orders",
    "late_orders",
    "supplied_kwh",
    "metered_kwh",
    "hidden_kwh",
    "losses_kwh",
    "lowest_voltage",
    "highest_loading",
    "violations",
)


def slot_shares(intervals: int, slots: int) -> Floats:
    """The share of each of a day's readings that falls in each slot. Slots begin at noon."""
    ticks = np.arange(2 * intervals * slots)
    reading, slot = ticks // (2 * slots), (ticks + len(ticks) // 2) % len(ticks) // (2 * intervals)
    shares = np.zeros((intervals, slots))
    np.add.at(shares, (reading, slot), 1 / (2 * slots))
    return shares


def plan_day(grid: Grid, state: dict[str, Any], day: int) -> None:
    """Each household's load and bill in each slot, now that the day's reports are made."""
    fleet, meters = state["meters"], grid.meters
    rows = fleet["first"] + meters.settings.history + day
    true, reported = meters.homes.kwh[rows].astype(float), fleet["reported"].astype(float)
    # What a faulty meter misses is used all the same.
    true += ((meters.homes.consumed[rows] - meters.homes.total[rows]) / meters.intervals)[..., None]
    priced = meters.prices[:, None] * grid.shares
    state["load"], state["metered"] = true @ grid.shares, reported @ grid.shares
    state["used"], state["billed"] = true @ priced, reported @ priced
    hidden = fleet["hidden_kwh"][:, day] / np.maximum(fleet["kwh"][:, day], 1e-9)
    state["hidden"] = hidden.clip(0, 1) * grid.settings.couplings.settlement
    state["bought"] = np.zeros(state["load"].shape)
    state["feeder_extra"] = np.zeros((len(hidden), grid.seats.buses[0]))


def close_slot(grid: Grid, state: dict[str, Any], now: Moment, draws: Draws) -> Arrays:
    """Returns the traders' rewards."""
    settings, seats, wires, market = grid.settings, grid.seats, grid.wires, state["market"]
    hours, load = 24 / settings.slots, state["load"][..., now.slot]
    log = dict.fromkeys(LOG, np.zeros(len(load)))
    acting, placed = dict(state["ordering"]), state["ordering"]
    present = now.day >= state["suspended_until"]
    in_time = (
        state["sent"] >= state["order_ticket"] if settings.couplings.orders else present | True
    )
    homes = {
        "buyer": seats.traders["buyer"][:-1],
        "seller": seats.traders["seller"],
        "attacker": [0],
    }
    for role, own in homes.items():
        acting[role] = placed[role] & present[:, own] & in_time[:, own]
        log["orders"] = log["orders"] + placed[role].sum(axis=1)
        log["late_orders"] = log["late_orders"] + (placed[role] & ~in_time[:, own]).sum(axis=1)

    kw = seats.by_bus(load / hours)
    flow = wires.flow(kw, kw * np.tan(np.arccos(settings.power_factor)))

    def curtail(trade: Trade) -> Trade:
        """All trades shrink alike, so that what is bought still equals what is sold."""
        nonlocal flow
        net = seats.by_household("buyer", trade.bought) - seats.by_household("seller", trade.sold)
        extra = wires.flow(seats.by_bus(net / hours), 0 * kw)
        share = wires.room(flow, extra).min(axis=(1, 2))[:, None]
        flow = flow.plus(extra, share[..., None])
        log["curtailed_kwh"] = ((1 - share) * trade.bought).sum(axis=1)
        return trade._replace(bought=trade.bought * share, sold=trade.sold * share)

    before = {side: market[f"{side}.gains"].copy() for side in SIGN}
    limit = curtail if settings.couplings.wires else None
    rewards = grid.market.step(market, state["orders"], acting, draws, limit)
    bought, sold = (seats.by_household(side, market[f"{side}.traded"]) for side in SIGN)
    owed, earned = (
        seats.by_household(side, market[f"{side}.traded"] * market[f"{side}.price"])
        for side in SIGN
    )
    gains = sum(seats.by_household(side, market[f"{side}.gains"] - before[side]) for side in SIGN)

    losses = load.sum(axis=1) * grid.meters.settings.losses
    hidden = bought * state["hidden"]
    state["bought"][..., now.slot] = bought
    # The feeder's meter is read net of the EV energy that its homes report.
    state["feeder_extra"] += grid.meters.reports.by_feeder(hidden)
    if settings.couplings.wires:
        state["feeder_extra"] += (by_feeder := wires.losses_kw(flow) * hours)
        losses = by_feeder.sum(axis=1)
        log["lowest_voltage"] = wires.voltage(flow).min(axis=(1, 2))
        log["highest_loading"] = wires.loading(flow).max(axis=(1, 2))
        log["violations"] = wires.violated(flow).mean(axis=(1, 2))
    price = grid.meters.prices @ grid.shares[:, now.slot] / grid.shares[:, now.slot].sum()
    used, billed, metered = (state[name][..., now.slot] for name in ("used", "billed", "metered"))
    slot = settlement.Slot(used, billed, owed, state["hidden"], earned, gains, losses * price)  # type: ignore[arg-type]
    settlement.settle_slot(state["books"], slot, settings.couplings.settlement)
    log |= {
        "paid": owed.sum(axis=1),
        "traded_kwh": bought.sum(axis=1),
        "supplied_kwh": flow.kw[..., wires.lines.parent < 0].sum(axis=(1, 2)) * hours + losses,
        "metered_kwh": (metered + bought - hidden - sold).sum(axis=1),
        "hidden_kwh": (load - metered + hidden).sum(axis=1),
        "losses_kwh": losses,
    }
    state["log"][:, now.day, now.slot] = np.stack([log[name] for name in LOG], axis=1)
    return rewards
