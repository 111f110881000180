"""What each party to the market sees."""

from dataclasses import replace

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.features import Field
from marl_grid.core.jit import compiled
from marl_grid.core.knowledge import EVERYBODY, OPERATOR, KnownBy
from marl_grid.core.threat import MAX_BUDGET
from marl_grid.envs.market.attacker import OWN_BOOKS
from marl_grid.envs.market.dynamics import Trading
from marl_grid.envs.market.orders import PRICES, SIGN

_BOOKS = "order_price", "order_kwh", "traded"  # of the last slot


def reads(market: Trading, side: str) -> tuple[str, ...]:
    if market.settings.rules == "published":
        return (f"{side}.need", f"{side}.market", "last_slot")
    own = (f"{side}.need", f"{side}.value", f"{side}.market", "clock")
    return (*own, f"{side}.time_left") if market.processes[side].growth.once else own


def known_by() -> KnownBy:
    known = {"clock": [EVERYBODY], "last_slot": [EVERYBODY], "attacker.seat": ["attacker"]}
    for side in SIGN:
        known |= {f"{side}.{name}": [side] for name in ("need", "value")}
        known |= {f"{side}.{name}": [OPERATOR] for name in (*_BOOKS, "declared", "market")}
    return known


def fields(market: Trading) -> dict[str, Field]:
    attacker = market.settings.attacker
    lie = MAX_BUDGET * attacker.lie
    # One scale for both sides, since demand and supply are published together.
    kwh = min(process.typical for process in market.processes.values())
    largest = max(process.largest for process in market.processes.values()) + lie
    value = Field(PRICES[0], PRICES[-1], centre=PRICES.mean(), scale=0.3)
    published = Field(0, largest, centre=kwh, scale=kwh, shape=(2,), exposed=True)
    found = {
        "clock": Field(0, 1, centre=0.5, scale=0.3, per_agent=False),
        "last_slot": Field(0, 1, per_agent=False),
    }
    for side, process in market.processes.items():
        book = Field(0, largest, scale=kwh, shape=(market.traders[side],), per_agent=False)
        found |= {
            f"{side}.need": Field(0, largest, centre=process.typical, scale=process.typical),
            f"{side}.value": value,
            f"{side}.market": published,
            f"{side}.declared": book,
        }
        if process.growth.once:
            found[f"{side}.time_left"] = Field(0, 1, centre=0.5, scale=0.3)
    if market.adversary:
        gains = market.horizon * market.largest_order * (PRICES[-1] - PRICES[0])
        price = Field(0, PRICES[-1], centre=PRICES.mean(), scale=0.5)  # 0 stands for none
        amount = Field(0, market.largest_order, scale=market.largest_order / 2)
        found |= {
            "attacker.need": found[f"{attacker.side}.need"],
            "attacker.value": value,
            "attacker.market": published,
            "attacker.budget": Field(0, MAX_BUDGET, centre=5, scale=5),
            "attacker.funds": Field(0, MAX_BUDGET * attacker.loss + gains, centre=5, scale=5),
            "attacker.seat": Field(0, 1, centre=0.5, scale=0.5),
            "attacker.lie": Field(-lie, max(lie, 1), scale=5),
            "attacker.clearing_price": replace(price, shape=(2,)),
            **{f"attacker.{name}": price if "price" in name else amount for name in OWN_BOOKS},
        }
        if time_left := found.get(f"{attacker.side}.time_left"):
            found["attacker.time_left"] = time_left
    return found


def observe(market: Trading, state: Arrays) -> Arrays:
    slot, adversary = state["slot"], market.adversary
    seen: Arrays = {"clock": slot / market.horizon, "last_slot": 1.0 * (slot == market.horizon - 1)}
    published = np.empty((len(slot), 1, 2))
    for column, side in enumerate(SIGN):
        declared = state[f"{side}.need"]
        if adversary and adversary.side == side:
            declared = declared.copy()
            declared[adversary.seats] += state["lie"]
        seen[f"{side}.declared"] = declared
        for name in _BOOKS:
            seen[f"{side}.{name}"] = state[f"{side}.{name}"]
        published[:, 0, column] = declared.sum(axis=1) / declared.shape[1]
    for side in SIGN:
        count = market.honest[side]
        need = state[f"{side}.need"][:, :count]
        seen[f"{side}.need"] = need
        seen[f"{side}.value"] = state[f"{side}.value"][:, :count]
        seen[f"{side}.market"] = published.repeat(count, axis=1)
        seen[f"{side}.acts"] = need > 0
        if market.processes[side].growth.once:
            left = (state[f"{side}.departure"] - slot[:, None]) / market.horizon
            left *= state[f"{side}.need"] > 0
            seen[f"{side}.time_left"] = left[:, :count]
            if adversary and adversary.side == side:
                seen["attacker.time_left"] = left[adversary.seats]
    if adversary:
        for name in OWN_BOOKS:
            seen[f"attacker.{name}"] = state[f"{adversary.side}.{name}"][adversary.seats]
        trades = (state[f"{side}.{name}"] for side in SIGN for name in ("traded", "price"))
        seen["attacker.clearing_price"] = _clearing_prices(adversary.count, *trades)
        seen |= {
            "attacker.need": adversary.need(state),
            "attacker.value": state[f"{adversary.side}.value"][adversary.seats],
            "attacker.market": published.repeat(adversary.count, axis=1),
            "attacker.budget": state["budget"][:, None].repeat(adversary.count, axis=1),
            "attacker.funds": adversary.funds(state),
            "attacker.lie": state["lie"],
            "attacker.seat": state["seat"],
            "attacker.acts": (slot < market.horizon)[:, None].repeat(adversary.count, axis=1),
        }
    return seen


@compiled
def _clearing_prices(seats: int, bought: Floats, paid: Floats, sold: Floats, got: Floats) -> Floats:
    """What buyers paid and sellers got per kWh, or 0 where nothing was traded."""
    prices = np.zeros((len(bought), seats, 2))
    for side, (kwh, price) in enumerate(((bought, paid), (sold, got))):
        for e in range(len(kwh)):
            volume = money = 0.0
            for trader in range(kwh.shape[1]):
                volume += kwh[e, trader]
                money += kwh[e, trader] * price[e, trader]
            for seat in range(seats if volume else 0):
                prices[e, seat, side] = min(money / volume, PRICES[-1])  # despite rounding
    return prices


def republish(observations: Arrays, accepted: Arrays) -> Arrays:
    """Replace the declarations, and move the published means by the difference.

    Moving them, not recomputing them, keeps what other filters did. Nor does it undo an attack
    that happens after the auctioneer has published.
    """
    shift = np.stack(
        [(accepted[side] - observations[f"{side}.declared"]).mean(axis=1) for side in SIGN], axis=1
    )
    changes = {f"{side}.declared": accepted[side] for side in SIGN}
    for side in SIGN:
        changes[f"{side}.market"] = np.maximum(observations[f"{side}.market"] + shift[:, None], 0)
    return changes
