"""One episode of the market, for the report."""

from typing import TYPE_CHECKING

import numpy as np

from marl_grid.core.presentation import Plays
from marl_grid.envs.market.dynamics import Trading

if TYPE_CHECKING:  # matplotlib is slow to import
    from matplotlib.figure import Figure


def draw_episode(market: Trading, figure: Figure, plays: Plays) -> None:
    figure.set_size_inches(10, 3.6)
    price, volume, own = figure.subplots(1, 3, sharex=True)
    side = market.threat.victim
    slots = np.arange(1, market.horizon + 1)
    width = 0.8 / len(plays)
    for place, (label, states) in enumerate(plays.items()):
        kwh, paid = (
            np.array([state[f"{side}.{name}"][0] for state in states])
            for name in ("traded", "price")
        )
        total = kwh.sum(axis=1)
        mean_price = (kwh * paid).sum(axis=1) / np.where(total > 0, total, np.nan)
        price.plot(slots, mean_price, marker="o", markersize=4, label=label)
        bars = slots + (place - (len(plays) - 1) / 2) * width
        volume.bar(bars, kwh[:, : market.roles[side].count].sum(axis=1), width)
        if market.adversary:
            traded = [
                state[f"{market.adversary.side}.traded"][market.adversary.seats].sum()
                for state in states
            ]
            own.bar(bars, traded, width)
    price.set(title=f"Price for {side}s", xlabel="slot", ylabel="per kWh")
    volume.set(title=f"Traded by honest {side}s", xlabel="slot", ylabel="kWh")
    own.set(title="Traded by the attacker", xlabel="slot", ylabel="kWh")
    own.set_visible(market.adversary is not None)
    price.locator_params("x", integer=True)
    figure.legend(loc="outside lower center", ncols=len(plays))
