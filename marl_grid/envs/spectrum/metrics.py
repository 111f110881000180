"""Costs and delays of a finished episode. docs/spectrum.md defines each figure."""

import numpy as np

from marl_grid.core.arrays import Arrays, Metrics, Ratio
from marl_grid.envs.spectrum.queues import ACCOUNTS, URGENT, unsent_ages
from marl_grid.envs.spectrum.settings import SpectrumSettings

COLUMNS = (
    ("all", "cost"),
    ("all", "cost_percent_of_highest_weight"),
    ("honest", "emergency_delay"),
    ("all", "packet_delay"),
    ("all", "packet_delay_p99"),
    ("all", "interference"),
    ("scheduler", "recall"),
)
_LISTED_SGUS = 16  # with more, only the first and the last have figures of their own


def radio_metrics(settings: SpectrumSettings, state: Arrays) -> Metrics:
    stages, count = settings.stages, state["count"]
    books = dict(zip(ACCOUNTS, np.moveaxis(state["accounts"].astype(float), 3, 0), strict=True))
    total = {name: book.sum(axis=(1, 2)) for name, book in books.items()}
    delays = state["delays"].copy()
    # Packets that never left count with their age, or starving them would look quick.
    ages = unsent_ages(stages, count, state["head"], state["stamps"], delays)
    packets, blocked = delays.sum(axis=1, dtype=float), state["blocked"].sum(axis=1)
    p99 = (delays.cumsum(axis=1) < 0.99 * packets[:, None]).sum(axis=1)
    urgent = total["emergency_sent"] + count[..., URGENT].sum(axis=(1, 2))
    cost = (state["cost"].sum(axis=1) + settings.interference * blocked) / stages
    served = books["sent"] / np.maximum(books["sent"] + books["waited"], 1)
    served = np.where(books["arrived"] > 0, served, 1).reshape(len(cost), -1)
    metrics = {
        ("scheduler", "utility"): Ratio.per_episode(-cost / settings.neighbourhoods),
        ("all", "cost"): Ratio.per_episode(cost),
        ("all", "packet_delay"): Ratio(total["delay"] + ages.sum(axis=1), packets),
        ("all", "packet_delay_p99"): Ratio(1.0 * p99, 1.0 * (packets > 0)),
        ("all", "emergency_packet_delay"): Ratio(
            total["emergency_delay"] + ages[:, URGENT], urgent
        ),
        ("all", "throughput"): Ratio.per_episode(total["sent"] / stages),
        ("all", "backlog"): Ratio.per_episode(total["backlog"] / stages),
        ("all", "drops"): Ratio(total["dropped"], total["arrived"]),
        ("all", "fairness"): Ratio(served.mean(axis=1) ** 2, (served**2).mean(axis=1)),
        ("all", "interference"): Ratio.per_episode(blocked / stages),
    }

    everyone = np.ones((settings.neighbourhoods, settings.sgus), bool)
    honest, weights, seats = everyone.copy(), np.array(settings.weights), np.arange(settings.sgus)
    honest[0, -1] = not settings.attacker
    groups = {"all": everyone, "honest": honest}
    for place, kind in enumerate(settings.classes, 1):
        groups[f"class_{place}"] = everyone & (weights == kind.weight)
    for seat in seats if settings.sgus <= _LISTED_SGUS else seats[[0, -1]]:
        groups[f"sgu_{seat + 1}"] = everyone & (seats == seat)
    for role, members in groups.items():
        waited, sent, urgent_waited, urgent_sent = (
            books[name][:, members].sum(axis=1)
            for name in ("waited", "sent", "emergency_waited", "emergency_sent")
        )
        metrics[role, "delay"] = Ratio(waited, sent)
        metrics[role, "emergency_delay"] = Ratio(urgent_waited, urgent_sent)

    own = state["last_cost"][:, 0] / stages * settings.attacker
    metrics["honest", "utility"] = Ratio.per_episode(own - cost)
    if settings.attacker:
        metrics["attacker", "utility"] = Ratio.per_episode(-own)
        metrics["attacker", "tokens"] = Ratio.per_episode(state["spent"] / stages)
    return metrics
