"""From the evidence to a decision and a sentence for each meter."""

import numpy as np
import pandas as pd
from scipy.special import expit

from marl_grid.core.player import confidence
from marl_grid.data.readings import many
from marl_grid.detection.inquiry import Inquiry
from marl_grid.envs.meters.evidence.change import LEAST_DAYS, LEAST_PEERS
from marl_grid.envs.meters.evidence.filters import ODDS_SCALE

_RANGE = 1.645  # standard deviations on each side, for 9 cases in 10
_LEAST_DAYS = {False: 2 * LEAST_DAYS, True: 5}  # to score a meter, without and with its feeder
_HINT = -5.5  # log odds above which a clue is worth a mention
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
    during = np.arange(len(days)) >= found["since"].to_numpy()[:, None]
    # Where the feeder has no energy to spare, the readings are odd for another reason.
    balanced = (found["odds"] > 0) & (
        found["kwh"] + found["error"] * (found["clue"] != "invented") <= 0
    )
    odds, kwh = found["odds"].mask(balanced, -1.0), found["kwh"].clip(lower=found["error"] / 2)
    # A visit can bill what is missing, and stops a further year of it.
    worth = expit(odds) * price * kwh * (1 + 365 / during.sum(axis=1))
    inspect = (odds > 0) & (worth >= visit_cost)

    usable = known.sum(axis=1)
    last = len(days) - 1 - known[:, ::-1].argmax(axis=1)
    recent = known & (known[:, ::-1].cumsum(axis=1)[:, ::-1] <= LEAST_DAYS)
    dead = ((inquiry.dead | ~recent).all(axis=1) | (2 * inquiry.dead.sum(axis=1) >= usable)) & (
        usable > 0
    )
    needed = (found["by_feeder"] & exports.by_interval).map(_LEAST_DAYS)
    supplied = inspect & found["by_feeder"]
    status = np.select(
        [
            dead & ~supplied,
            (usable < needed) & (odds <= 0),
            days[-1] - days[last] >= np.timedelta64(2 * LEAST_DAYS, "D"),
        ],
        ["dead", "unscored", "silent"],
        "scored",
    )
    reasons = []
    for n, row in enumerate(found.itertuples()):
        text = _clue(inquiry, n, row.clue, row.since)
        if dead[n] and supplied[n]:
            reads = "one constant value" if inquiry.use[n, last[n]] else "zero"
            text = f"reads {reads} while its feeder still supplies it: a bypassed or failed meter"
        elif inspect[n]:
            pass
        elif status[n] == "unscored":
            text = f"too little data: {many(usable[n], 'usable day')}, and it needs {needed[n]}"
        elif dead[n]:
            text = f"reads zero or one constant value on {inquiry.dead[n].sum()} of {usable[n]} "
            text += "days: a dead meter or an empty home"
        elif balanced[n]:
            text += ", but the feeder misses no energy for it. Check which feeder it is on"
        elif row.odds > 0:
            text += ", but too little is missing to pay for a visit"
        else:
            text = (
                f"too weak for a visit: {text}" if row.odds > _HINT else "nothing points to theft"
            )
        if status[n] == "silent":
            text = f"has sent no usable day after {days[last[n]]}. Until then: {text}"
        if inquiry.feeder[n] != exports.feeder[n]:
            text += ". The map has it on the wrong feeder, or on none"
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
        (known & during).sum(axis=1) * suspect,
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
    if "{fall}" in _CLUES[clue] and np.nansum(share[:since]) > 0:
        fall = f" by {max(1 - np.nanmean(share[since:]) / np.nanmean(share[:since]), 0):.0%}"
    return _CLUES[clue].format(fall=fall)


def summary(table: pd.DataFrame, inquiry: Inquiry, price: float) -> list[str]:
    chosen, status = table[table["inspect"]], table["status"].value_counts()
    kwh, others = (
        chosen["missing_kwh"].sum(),
        {
            "dead": "read zero or one constant value",
            "silent": "have stopped reporting",
            "unscored": "have too little data to be scored",
        },
    )
    lines = [f"{len(chosen):,} of {many(len(table), 'meter')} are worth a visit."]
    if len(chosen):
        lines[0] += (
            f" About {kwh:,.0f} kWh are missing there, worth {kwh * price:,.0f} at {price:g} a "
            "kWh. That is a reason to inspect, not proof."
        )
    lines += [
        f"Meters that {text}: {status[name]:,}." for name, text in others.items() if name in status
    ]
    if moved := (inquiry.feeder != inquiry.exports.feeder).sum():
        lines.append(f"Meters that are supplied by another feeder than the map says: {moved:,}.")
    return lines


def limits(inquiry: Inquiry) -> list[str]:
    """What the given evidence can't show."""
    exports, found = inquiry.exports, []
    alone, partial = (
        (inquiry.feeder < 0).sum(),
        ((inquiry.feeder >= 0) & ~inquiry.meters["by_feeder"]).sum(),
    )
    if alone:
        found.append(
            f"For {many(int(alone), 'meter')} without feeder readings, theft shows only as a "
            "change or an odd shape. A home that has stolen since its first reading usually "
            "passes, and the missing energy is a guess from the home's past."
        )
    if partial:
        found.append(
            f"The feeders of {many(partial, 'meter')} never have readings of all their homes, so "
            "they can clear no home, and their missing energy is less certain."
        )
    if exports.supply and not exports.by_interval:
        found.append(
            "These readings are too coarse to balance within a day, which takes one every 2 hours. "
            "Only theft that began within this period can be matched to a feeder's gap."
        )
    if exports.supply and not exports.has_volts:
        found.append(
            "Without voltages every 2 hours or finer, a load that is wired round a meter shows in "
            "its feeder's gap, but can't be tied to a home."
        )
    if exports.has_volts:
        found.append(
            "A small steady load that was wired round a meter before this period looks like losses."
        )
    if not inquiry.has_peers:
        found.append(
            f"With fewer than {LEAST_PEERS} meters there are no peers, so the season may look "
            "like a change."
        )
    return found
