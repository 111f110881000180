"""From the evidence to a decision and a sentence for each meter."""

import numpy as np
import pandas as pd
from scipy.special import expit

from marl_grid.core.player import confidence
from marl_grid.data.readings import many
from marl_grid.detection.inquiry import Inquiry
from marl_grid.envs.meters.evidence.change import LEAST_DAYS
from marl_grid.envs.meters.evidence.filters import ODDS_SCALE
from marl_grid.envs.meters.suspects import BYPASSED

_RANGE = 1.645  # standard deviations on each side
_LEAST_WITH_FEEDER = 5  # days, to score a meter
_HINT = -2.5  # log odds above which a clue is worth a mention
_CLUES = {
    "scaled": "the energy that its feeder misses rises and falls with its readings",
    "noisy": "its readings flicker in ways that its feeder doesn't supply",
    "peaks": "its feeder misses energy whenever its readings peak",
    "nearest": "its feeder misses energy, and the voltages put that load at or beside this home",
    "offset": "its feeder misses a steady amount, and less whenever this meter reads zero",
    "gapped": "it jumps to exactly zero for hours on most days, and back",
    "invented": "its readings rise and fall in ways that its feeder doesn't supply",
    "clipped": "its feeder misses energy whenever it reads zero or sits at one top value",
    "shifted": "another meter on its feeder repeats its every rise and fall, as if billed for it",
    "sagging": "its voltage sags more than its neighbours' whenever its feeder misses energy",
    "forged": "its neighbours' voltages sag when its feeder misses energy, but its own doesn't",
    "heavier": "its neighbours' voltages show more load than it reports",
    "lighter": "it reports load that the voltages don't show, so a neighbour may be billing it",
    "matched": "its use fell{fall}, and its feeder began to miss as much",
    "passed": "its use fell{fall} on the day that a neighbour's rose by as much",
    "fell": "its base load and its peaks both fell{fall}, unlike its peers'",
    "lower": "its use fell{fall} against its peers', as an empty home's may",
    "dead": "it reads zero, so it is bypassed or broken, or the home is disconnected",
    "flat": "it reads exactly the same high value for much of each day",
    "idle": "it reads exactly the same low value for much of each day, as an empty home's may",
    "dark": "it reads zero for parts of the night, though the home is in use",
}


def visits(inquiry: Inquiry, price: float, visit_cost: float) -> pd.DataFrame:
    """A row for each meter, by its id."""
    exports, found = inquiry.exports, inquiry.meters
    known, days = np.isfinite(inquiry.use), exports.days
    usable, last = known.sum(axis=1), len(days) - 1 - known[:, ::-1].argmax(axis=1)
    during = known & (np.arange(len(days)) >= found["since"].to_numpy()[:, None])
    by_feeder = 2 * (during & inquiry.balanced).sum(axis=1) > during.sum(axis=1)
    needed = np.where(by_feeder & exports.by_interval, _LEAST_WITH_FEEDER, 2 * LEAST_DAYS)
    # Where its feeder has no energy to spare, a meter that it doesn't seem to supply is elsewhere.
    astray = (found["odds"] > 0) & found["clue"].isin(["invented", "noisy"]) & (found["kwh"] <= 0)
    odds = found["odds"].mask(astray | ((usable < needed) & (found["odds"] > 0)), -1.0)
    kwh = found["kwh"].clip(lower=found["error"] / 2)
    # A visit can bill what is missing, and stops a further year of it.
    worth = expit(odds) * price * kwh * (1 + 365 / during.sum(axis=1).clip(min=1))
    inspect = (odds > 0) & (worth >= visit_cost)

    recent = known & (known[:, ::-1].cumsum(axis=1)[:, ::-1] <= LEAST_DAYS)
    dead = (inquiry.dead | ~recent).all(axis=1) | (2 * inquiry.dead.sum(axis=1) >= usable)
    dead = dead & (usable > 0)
    supplied = inspect & by_feeder & (2 * (inquiry.dead & during).sum(axis=1) > during.sum(axis=1))
    status = np.select(
        [
            dead & ~supplied,
            usable < needed,
            days[-1] - days[last] >= np.timedelta64(2 * LEAST_DAYS, "D"),
        ],
        ["dead", "unscored", "silent"],
        "scored",
    )
    reasons = []
    for n, row in enumerate(found.itertuples()):
        text = _clue(inquiry, n, row.clue, row.since)
        if dead[n] and supplied[n]:
            text = BYPASSED.format("one constant value" if inquiry.use[n, last[n]] else "zero")
        elif inspect[n]:
            pass
        elif status[n] == "unscored":
            text = f"too little data: {many(usable[n], 'usable day')}, and it needs {needed[n]}"
        elif dead[n]:
            text = f"reads zero or one constant value on {inquiry.dead[n].sum()} of {usable[n]} "
            text += "days: a dead meter or an empty home"
        elif astray[n]:
            text += ", but the feeder misses no energy for it. Check which feeder it is on"
        elif row.odds > 0:
            text += ", but too little is missing to pay for a visit"
        else:
            text = (
                f"perhaps chance, and too weak for a visit: {text}"
                if row.odds > _HINT
                else "nothing points to theft"
            )
        if status[n] == "silent":
            text = f"has sent no usable day after {days[last[n]]}. Until then: {text}"
        if inquiry.feeder[n] != exports.feeder[n]:
            moved = "The map has it on the wrong feeder, or on none"
            text += f". {moved if inquiry.feeder[n] >= 0 else 'Its feeder was left out'}"
        reasons.append(text)

    scored, suspect = status != "unscored", odds > 0
    table = pd.DataFrame(
        {
            "inspect": inspect,
            "score": pd.Series(confidence(odds / ODDS_SCALE)).round(4).where(scored),
            "since": pd.Series(days[found["since"]].astype(str)).where(suspect),
        }
    )
    ends = {"": kwh, "_low": kwh - _RANGE * found["error"], "_high": kwh + _RANGE * found["error"]}
    for unit, factor in (("kwh", 1), ("money", price)):
        for end, values in ends.items():
            amount = (factor * values.clip(lower=0) * suspect).where(suspect | (status == "scored"))
            table[f"missing_{unit}{end}"] = amount.round(2 if unit == "money" else 1)
    table = table.assign(reason=reasons, status=status)
    table["flagged_days"], table["scored_days"] = (
        during.sum(axis=1) * suspect,
        usable * scored,
    )
    if exports.supply:
        table["feeder"] = pd.Series(exports.supply.ids[inquiry.feeder]).where(inquiry.feeder >= 0)
    table.index = pd.Index(exports.readings.ids)
    absent = {
        "inspect": False,
        "reason": "is in the feeder map, but has no readings",
        "status": "unscored",
    }
    absent |= {
        "flagged_days": 0,
        "scored_days": 0,
        "feeder": [exports.map[m] for m in exports.absent],
    }
    parts = [table, pd.DataFrame(absent, exports.absent)] if exports.absent else [table]
    return pd.concat(parts).rename_axis("meter")


def _clue(inquiry: Inquiry, meter: int, clue: str, since: int) -> str:
    fall, share = "", inquiry.use[meter] / inquiry.usual[meter]
    if (
        "{fall}" in _CLUES[clue]
        and np.nansum(share[:since]) > 0
        and np.isfinite(share[since:]).any()
    ):
        fall = f" by {max(1 - np.nanmean(share[since:]) / np.nanmean(share[:since]), 0):.0%}"
    return _CLUES[clue].format(fall=fall)
