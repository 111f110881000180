"""What the list of visits comes to, and what the given evidence can't show. No note has an id."""

import numpy as np
import pandas as pd

from marl_grid.data.readings import many
from marl_grid.detection.inquiry import Inquiry
from marl_grid.envs.meters.evidence.change import LEAST_PEERS

_NOT_CLEARED = {
    "dead": "read zero or one constant value",
    "silent": "have stopped reporting",
    "unscored": "have too little data to be scored",
}
_LEAST_FOR_A_FALL = 35  # days
_LIMITS = {
    "alone": "For {alone} without feeder readings, theft shows only as a change or an odd shape. A "
    "home that has stolen since its first reading usually passes, and the missing energy is a "
    "guess from the home's past.",
    "short": f"In under {_LEAST_FOR_A_FALL} days, readings alone can't tell a fall from a holiday.",
    "unbalanced": "On {share:.0%} of the mapped meters' days, the feeder or one of its homes has "
    "no readings. Those days can clear no home, and missing energy is less certain.",
    "coarse": "These readings are too coarse to balance within a day, which takes one every 2 "
    "hours. Only theft that began within this period can be matched to a feeder's gap.",
    "unseen": "For {unseen} without enough voltages, a load that is wired round the meter shows "
    "at most in the feeder's gap, and can't be tied to the home.",
    "steady": "A steady load that was wired round a meter before this period can't be told "
    "from a transformer's own losses.",
    "peerless": f"With fewer than {LEAST_PEERS} meters there are no peers, so the season may look "
    "like a change.",
}


def summary(table: pd.DataFrame, inquiry: Inquiry, price: float) -> list[str]:
    chosen, status = table[table["inspect"]], table["status"].value_counts()
    lines, kwh = (
        [f"Worth a visit: {len(chosen):,} of {many(len(table), 'meter')}."],
        chosen["missing_kwh"].sum(),
    )
    if len(chosen):
        lines[0] += (
            f" About {kwh:,.0f} kWh are missing there, worth {kwh * price:,.0f} at {price:g} a "
            "kWh. That is a reason to inspect, not proof."
        )
    lines += [
        f"Meters that {text}: {status[n]:,}." for n, text in _NOT_CLEARED.items() if n in status
    ]
    changed = inquiry.feeder[inquiry.feeder != inquiry.exports.feeder]
    if lost := (changed < 0).sum():
        lines.append(
            "Meters whose feeder's readings don't follow its homes', and are left out: "
            f"{lost:,}. Check that feeder's id and clock."
        )
    if moved := (changed >= 0).sum():
        lines.append(f"Meters that are supplied by another feeder than the map says: {moved:,}.")
    return lines


def limits(inquiry: Inquiry) -> list[str]:
    exports, mapped = inquiry.exports, inquiry.feeder >= 0
    usable = np.isfinite(inquiry.use) & mapped[:, None]
    alone, unseen = int((~mapped).sum()), int((mapped & ~inquiry.meters["voltage"]).sum())
    unbalanced = (usable & ~inquiry.balanced).sum() / max(int(usable.sum()), 1)
    holds = {
        "alone": alone,
        "short": alone and len(exports.days) < _LEAST_FOR_A_FALL,
        "unbalanced": unbalanced > 0.1,
        "coarse": exports.supply and not exports.by_interval,
        "unseen": unseen,
        "steady": mapped.any(),
        "peerless": not inquiry.has_peers,
    }
    counts = {"alone": many(alone, "meter"), "unseen": many(unseen, "meter")}
    return [_LIMITS[name].format(**counts, share=unbalanced) for name in _LIMITS if holds[name]]
