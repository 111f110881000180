"""From verdicts on days to a ranking of meters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from marl_grid.core.arrays import Floats
from marl_grid.envs.meters.audit import Audit

SPELL = 14  # days
BYPASSED = "reads {} while its feeder still supplies it: a bypassed or failed meter"


def rank_meters(audit: Audit, reasons: Sequence[str]) -> pd.DataFrame:
    """A row per meter, in the readings' order. `reasons` goes with `audit.flagged_by`."""
    meters, scored = len(audit.readings.ids), audit.scored
    flagged = audit.suspicion > 0.5

    def count(days: np.ndarray) -> np.ndarray:
        return np.bincount(audit.meter[days], minlength=meters)

    usable = np.bincount(audit.meter, minlength=meters)
    judged, hits, dead = map(count, (scored, flagged, audit.dead & ~scored))
    cause_of = np.where(audit.dead, len(reasons) + (audit.total > 0), audit.flagged_by)
    reasons = [*reasons, BYPASSED.format("zero"), BYPASSED.format("one constant value")]
    causes = np.zeros((meters, len(reasons)), int)
    np.add.at(causes, (audit.meter[flagged], cause_of[flagged]), 1)
    # A meter that is mostly dead has too few live days to accuse anybody with.
    lifeless = (dead > 0) & (dead >= usable / 2) & (count(audit.dead & flagged) == 0)
    status = np.select([lifeless, judged == 0], ["dead", "unscored"], "scored")
    why = []
    for meter in range(meters):
        faults = f"reads zero or one constant value on {dead[meter]} of {usable[meter]} days"
        if lifeless[meter]:
            why.append(f"{faults}: a dead meter or an empty home, not scored as theft")
        elif not judged[meter]:
            needed = f"one after the first {audit.history}" if audit.history else "one"
            why.append(f"too little data: {usable[meter]} usable days, and it needs {needed}")
        else:
            cause = reasons[causes[meter].argmax()] if hits[meter] else "nothing flagged"
            why.append(cause + f"; {faults}, which aren't scored" * bool(dead[meter]))
    ranked = status == "scored"
    return pd.DataFrame(
        {
            "meter": audit.readings.ids,
            "score": np.where(ranked, _worst_spell(audit, meters), np.nan).round(4),
            "flagged_days": hits * ranked,
            "scored_days": judged * ranked,
            "reason": why,
            "status": status,
        }
    )


def _worst_spell(audit: Audit, meters: int) -> Floats:
    """The highest mean suspicion over SPELL scored days in a row. A mean over all days would hide
    a recent thief, or one whose history has sunk to meet its reports."""
    meter, suspicion = audit.meter[audit.scored], audit.suspicion[audit.scored]
    sums, days = np.concatenate([[0], suspicion.cumsum()]), np.bincount(meter, minlength=meters)
    length, end = np.minimum(days, SPELL)[meter], np.arange(1, len(meter) + 1)
    whole = end - length >= np.searchsorted(meter, meter)
    worst = np.zeros(meters)
    np.maximum.at(worst, meter[whole], ((sums[end] - sums[end - length]) / length)[whole])
    return worst
