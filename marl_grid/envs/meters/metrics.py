"""How well a detector did, and what got past it. docs/meters.md defines each figure."""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import CURVE, Arrays, Bools, Floats, Metrics, Ratio
from marl_grid.envs.meters.dynamics import Fleet

RATES = (0.1, 0.5, 1, 2, 5, 10, 20, 35, 50)  # percentages of false alarms at which curves are read
COLUMNS = (
    ("detector", "roc_auc"),
    ("detector", "pr_auc"),
    ("detector", "recall"),
    ("detector", "false_alarms"),
    ("attacker", "success_rate"),
    ("attacker", "stolen_kwh"),
    ("attacker", "stolen_money"),
    ("veteran", "stolen_share"),
)


class Ranking(NamedTuple):
    roc_auc: float
    pr_auc: float
    recall: Floats  # at each of RATES
    recovered: Floats  # the part of `loot` that is flagged there


def ranking(honest: Floats, stolen: Floats, loot: Floats) -> Ranking:
    """From the suspicion of honest and of stolen days. Ties are flagged in random order."""
    honest, order = np.sort(honest), np.argsort(stolen)
    stolen, loot = stolen[order], loot[order]
    above = len(honest) - np.searchsorted(honest, stolen, "right")
    level = len(honest) - np.searchsorted(honest, stolen, "left")
    found = len(stolen) - np.searchsorted(stolen, stolen, "left")
    # The chance that a stolen day is flagged when only so many honest ones may be.
    spare = np.array(RATES)[:, None] / 100 * len(honest) - above
    chance = np.where(
        level > above, np.clip(spare / np.maximum(level - above, 1), 0, 1), spare >= 0
    )
    return Ranking(
        1 - (above + level).mean() / 2 / len(honest),
        (found / (found + level)).mean(),
        chance.mean(axis=1),
        chance @ loot,
    )


def fleet_metrics(meters: Fleet, state: Arrays) -> Metrics:
    visited, untouched = _sum(state["inspected"]), ~state["tampered"]
    state = _by_theft(meters, state)
    settings, tampered, inspected = meters.settings, state["tampered"], state["inspected"]
    attacker, veteran = np.zeros((2, len(tampered), 1, settings.meters), bool)
    attacker[..., meters.attackers], veteran[:, 0, meters.attackers] = True, state["veteran"]
    veteran &= bool(settings.history)  # with no history, nobody has a past
    newcomer, honest = attacker & ~veteran, untouched & ~attacker
    ranked = ~veteran[:, 0] & (untouched | tampered).all(axis=1)  # no framed neighbours

    collected = _sum(state["bill"] - state["hidden_money"] * ~inspected)
    fines, visits = settings.fine * _sum(inspected & tampered), settings.inspection_cost * visited
    metrics = {
        ("detector", "utility"): Ratio.per_episode((collected + fines - visits) / settings.meters),
        ("detector", "inspections"): Ratio.per_episode(visited),
        **_verdicts(state, honest, tampered & ~attacker, tampered & newcomer),
        **_rankings(state, honest, tampered & ~veteran, newcomer),
        **_thieves_found(state, tampered & ~veteran, ranked, settings.top_k),
    }
    if not len(meters.attackers):
        return metrics
    metrics["attacker", "utility"] = Ratio.per_episode(state["earned"].mean(axis=1))
    own = {
        name: state[name][..., meters.attackers]
        for name in ("tampered", "inspected", "kwh", "bill", "hidden_kwh", "hidden_money")
    }
    for role, group in (("attacker", newcomer), ("veteran", veteran)):
        found = _loot(own, state["substitute"], group[..., meters.attackers])
        metrics |= {(role, name): ratio for name, ratio in found.items()}
    by_veterans = _rankings(state, honest, tampered & veteran, veteran)
    return metrics | {("veteran", "roc_auc"): by_veterans["detector", "roc_auc"]}


def _by_theft(meters: Fleet, state: Arrays) -> Arrays:
    """A thief and the neighbour whom it frames are one case, which is kept in the thief's seat."""
    if not len(seats := meters.neighbours):
        return state
    found = {name: state[name].copy() for name in ("inspected", "suspicion", "tampered")}
    for name in ("inspected", "suspicion"):
        found[name][..., meters.attackers] = meters.reports.traced(state, name, slice(None))
    found["tampered"][..., seats] = state["labelled"][:, None, seats]
    return state | found


def _sum(values: np.ndarray) -> Floats:
    return values.sum(axis=(1, 2), dtype=float)


def _verdicts(state: Arrays, honest: Bools, plain: Bools, evasive: Bools) -> Metrics:
    """The evasion paper's figures, on its benign, malicious and evasion samples."""
    flagged = state["suspicion"] > 0.5
    negatives, false = _sum(honest), _sum(honest & flagged)
    counts = {"accuracy": plain, "accuracy_adv": evasive, "accuracy_all": plain | evasive}
    found = {}
    for name, stolen in counts.items():
        positives, true = _sum(stolen), _sum(stolen & flagged)
        found[name] = Ratio(
            *(np.array([negatives - false + true, negatives + positives]) * (positives > 0))
        )
    some = (positives > 0) * (negatives > 0)
    recall, false_alarms = true / np.maximum(positives, 1), false / np.maximum(negatives, 1)
    found |= {
        "precision": Ratio(true, (true + false) * some),
        "recall": Ratio(true, positives),
        "false_alarms": Ratio(false, negatives),
        "highest_difference": Ratio((recall - false_alarms) * some, 1.0 * some),
        "f1": Ratio(2 * true, (true + false + positives) * some),
        "majority_accuracy": Ratio(
            np.maximum(negatives, positives) * some, (negatives + positives) * some
        ),
    }
    return {("detector", name): ratio for name, ratio in found.items()}


def _rankings(state: Arrays, honest: Bools, stolen: Bools, counted: Bools) -> Metrics:
    """Each episode's days are ranked among themselves, so that episodes stay independent."""
    episodes, loot = len(honest), state["hidden_kwh"] * counted
    weight = _sum(stolen) * honest.any(axis=(1, 2))
    areas, recall, recovered = (np.zeros((episodes, size)) for size in (2, len(RATES), len(RATES)))
    for e in np.flatnonzero(weight):
        scores = state["suspicion"][e]
        found = ranking(scores[honest[e]], scores[stolen[e]], loot[e][stolen[e]])
        areas[e], recall[e], recovered[e] = found[:2], found.recall, found.recovered
    metrics = {
        ("detector", name): Ratio(areas[:, place] * weight, weight)
        for place, name in enumerate(("roc_auc", "pr_auc"))
    }
    hidden, used = _sum(loot), _sum(state["kwh"] * counted)
    for place, rate in enumerate(RATES):
        metrics[CURVE, f"recall_at_{rate:g}"] = Ratio(recall[:, place] * weight, weight)
        metrics[CURVE, f"stolen_share_at_{rate:g}"] = Ratio(hidden - recovered[:, place], used)
    return metrics


def _thieves_found(state: Arrays, stolen: Bools, counted: Bools, top_k: int | None) -> Metrics:
    thief, caught = stolen.any(axis=1), stolen & state["inspected"]
    found, thieves = caught.any(axis=1), thief.sum(axis=1)
    waited = (caught.argmax(axis=1) - stolen.argmax(axis=1) + 1) * found
    # Seats break ties. Thieves sit in the first ones, so from the end flatters no detector.
    suspicion = np.where(counted, state["suspicion"].mean(axis=1), -1)
    rank = suspicion.argsort(axis=1, kind="stable")[:, ::-1].argsort(axis=1)
    k = np.minimum(top_k or thieves, counted.sum(axis=1)) * (thieves > 0)
    return {
        ("detector", "precision_at_k"): Ratio(
            1.0 * (thief & (rank < k[:, None])).sum(axis=1), 1.0 * k
        ),
        ("detector", "thieves_caught"): Ratio(1.0 * found.sum(axis=1), 1.0 * thieves),
        ("detector", "detection_days"): Ratio(1.0 * waited.sum(axis=1), 1.0 * found.sum(axis=1)),
    }


def _loot(own: Arrays, substitute: Floats, group: Bools) -> dict[str, Ratio]:
    """`substitute` is 1 where the attacker's own detector flagged the day, or NaN without one."""
    forged, thief_days = own["tampered"] & group, _sum(group) * own["tampered"].shape[1]
    passed, fooled = forged & ~own["inspected"], forged & (substitute == 0)
    succeeded = passed & (substitute != 1)
    kwh, money = _sum(own["hidden_kwh"] * passed), _sum(own["hidden_money"] * passed)
    return {
        "paid": Ratio.per_episode(_sum(own["bill"] * group) - money),
        "stolen_kwh": Ratio(kwh, thief_days),
        "stolen_money": Ratio(money, thief_days),
        "stolen_share": Ratio(kwh, _sum(own["kwh"] * group)),
        "success_rate": Ratio(_sum(succeeded), _sum(forged)),
        "evasion_rate": Ratio(_sum(fooled), _sum(forged & ~np.isnan(substitute))),
        "transfer_rate": Ratio(_sum(fooled & passed), _sum(fooled)),
    }
