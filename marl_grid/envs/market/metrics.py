"""The figures of a finished episode. docs/market.md defines them."""

from marl_grid.core.arrays import Arrays, Floats, Metrics, Ratio
from marl_grid.envs.market.dynamics import Trading
from marl_grid.envs.market.orders import SIGN


def market_metrics(market: Trading, state: Arrays) -> Metrics:
    def honest(side: str, name: str) -> Floats:
        return state[f"{side}.{name}"][:, : market.honest[side]]

    unmet = honest("buyer", "energy") - honest("buyer", "volume")
    if market.settings.rules == "published":
        buyers_cost = -honest("buyer", "utility")
    else:
        # A buyer's value is what the energy costs elsewhere, where it must get what is unmet.
        buyers_cost = honest("buyer", "money") + honest("buyer", "value") * unmet
    per_trader = {
        ("buyer", "utility"): honest("buyer", "utility"),
        ("buyer", "cost"): buyers_cost,
        ("buyer", "unmet_kwh"): unmet,
        ("seller", "utility"): honest("seller", "utility"),
        ("seller", "cost"): honest("seller", "value") * honest("seller", "volume"),
    }
    if market.adversary:
        own = state[f"{market.adversary.side}.utility"][market.adversary.seats]
        per_trader["attacker", "utility"] = own
    paid, volume = state["buyer.money"].sum(axis=1), state["buyer.volume"].sum(axis=1)
    surplus = paid - state["seller.money"].sum(axis=1)
    welfare = sum(state[f"{side}.gains"].sum(axis=1) for side in SIGN) + surplus
    return {
        **{key: Ratio.per_episode(values.mean(axis=1)) for key, values in per_trader.items()},
        ("all", "welfare"): Ratio.per_episode(welfare),
        ("all", "efficiency"): Ratio(welfare, state["attainable"]),
        ("all", "price"): Ratio(paid, volume),
        ("all", "volume_kwh"): Ratio.per_episode(volume),
        ("all", "auctioneer_surplus"): Ratio.per_episode(surplus),
    }
