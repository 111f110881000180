"""Unreported load pulls the voltage down, most of all where it is drawn.

Arrays are (episodes, feeders, homes, days, intervals). How each voltage answers each home's load
is learned from the first days, so no model of the network is needed.
"""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.envs.meters.evidence.clues import (
    OVERLAP,
    Clue,
    Doubt,
    both_ways,
    log_odds,
    median,
    of_homes,
    products,
)

_PEAK, _ANSWER = Doubt(0.0, 0.003), Doubt(0.02, 0.08)  # the first's slope is in volts a kWh
_NEIGHBOURS = 4
LEAST_STEPS = 6  # for each home
_LOPSIDED = 0.12  # share by which power factors and phases make an honest home pull less
CLUES = "sagging", "nearest", "forged", "heavier", "lighter"


def daily_sums(
    volts: Floats, moves: Floats, news: Floats, gap: Floats, weight: Floats, learned: Arrays
) -> Arrays:
    """`moves` and `news` are the reports' steps, and `gap` the feeder's."""
    sags = -np.diff(volts)
    sags[~(np.abs(sags) > 0).any(axis=4)] = np.nan  # a sensor that is stuck
    sags = sags.reshape(*volts.shape[:3], -1)
    known = np.isfinite(sags)
    covered = known.any(axis=2, keepdims=True)
    # A voltage with many gaps would seem to answer the loads only weakly.
    known &= known.sum(axis=3, keepdims=True) >= 0.8 * covered.sum(axis=3, keepdims=True)
    if "response" not in learned:  # too few steps would fit anything
        homes = known.any(axis=3, keepdims=True).sum(axis=2, keepdims=True)
        learned["enough"] = covered.sum(axis=3, keepdims=True) >= LEAST_STEPS * homes
    known &= learned["enough"]
    sags[~known] = 0
    # What all of a feeder's homes share comes from upstream.
    sags -= sags.sum(axis=2, keepdims=True) / known.sum(2, np.float32, keepdims=True).clip(min=1)
    loads = moves.reshape(sags.shape) * covered
    if "response" not in learned:
        learned |= _learn(sags * known, loads)
    rest = (sags - learned["response"] @ loads) * known
    drawn = (learned["template"] @ rest).reshape(moves.shape)
    rest, known, lead = rest.reshape(moves.shape), known.reshape(moves.shape), gap * weight
    local = products(
        lead[:, :, None] * known, rest - of_homes(rest, learned["near"][..., 0]), gap[:, :, None]
    )
    local[..., 0] = np.vecdot(lead[:, :, None], rest)
    return {"local": local, "answer": products(news * known, drawn, moves)}


def _learn(sags: Floats, loads: Floats) -> Arrays:
    gram, identity = (loads @ loads.mT).astype(float), np.eye(homes := sags.shape[2])
    usual = np.trace(gram, axis1=2, axis2=3)[..., None, None] / homes
    inverse = np.linalg.inv(gram + identity * (1e-3 * usual + 1e-9))
    response = (sags @ loads.mT) @ inverse  # each home's sag, by each home's kWh
    # Two homes are near if all other homes' loads move their voltages alike. What each one's own
    # load does to it says nothing of that. Lively loads count more, since they are better known.
    rows = response / np.sqrt(np.diagonal(inverse, axis1=2, axis2=3))[..., None, :]
    size, own = (
        np.vecdot(rows, rows),
        (np.diagonal(rows, axis1=2, axis2=3)[..., None, :] - rows) ** 2,
    )
    apart = size[..., None] + size[..., None, :] - 2 * rows @ rows.mT - own - own.mT
    apart[(identity > 0) | (size == 0)[..., None, :]] = np.inf
    near = apart.argsort(axis=3, kind="stable")[..., :_NEIGHBOURS]
    # A home near the transformer sags less than its nearest neighbours even when it is honest.
    follows = np.take_along_axis(rows @ rows.mT / (size[..., None, :] + 1e-9), near, axis=3)
    return {
        "lopsided": _lopsided(
            response,
            np.diagonal(inverse, axis1=2, axis2=3),
            sags - response.astype(np.float32) @ loads,
        ),
        "follows": follows[..., :3].min(axis=3) > 0.7,
        "response": response.astype(np.float32),
        "template": (response.mT / (np.vecdot(response.mT, response.mT)[..., None] + 1e-9)).astype(
            np.float32
        ),
        "near": near,
    }


def _lopsided(response: Floats, doubt: Floats, rest: Floats) -> Floats:
    """A load pulls on others' voltages as theirs pull on its own. This is by how many standard
    errors a home's report pulls less, as it does if it has long held load that isn't there."""
    measured = rest.any(axis=3)
    free = np.count_nonzero(rest, axis=3) - measured.sum(axis=2, keepdims=True)
    noise = np.where(measured, np.vecdot(rest, rest) / free.clip(min=1), np.nan)
    noise = OVERLAP * median(noise, 2)[..., None]
    error = np.nan_to_num(noise) * doubt[:, :, None] + 1e-12  # the variance in each column
    weight = (
        (1 - np.eye(rest.shape[2]))
        * (measured[..., None] & measured[:, :, None])
        / (error + error.mT)
    )

    def mean(values: Floats) -> Floats:
        return np.sum(weight * values, axis=2, keepdims=True) / (
            weight.sum(axis=2, keepdims=True) + 1e-12
        )

    level = response - mean(response - response.mT)  # each column has lost a mean of its own
    pulls, pulled = level - mean(level), level.mT - mean(level.mT)
    # The noise in `pulled` would make every home seem to pull less.
    size = np.sum(weight * (pulled**2 - error.mT), axis=2)
    short = size - np.sum(weight * pulled * pulls, axis=2)
    return short / np.sqrt(np.sum(weight * pulled**2, axis=2) + (_LOPSIDED * size) ** 2 + 1e-12)


def voltage_clues(days: Arrays, learned: Arrays, otherwise: Floats | float) -> dict[str, Clue]:
    """Along the cables, a sag peaks only where its load is. An honest home lies between others.

    `otherwise` is each home's log odds by the clues that need no voltages.
    """
    sums, near = days["local"], learned["near"]
    own, theirs = sums[..., 0], of_homes(sums[..., 0], near)
    against = sums[:, :, :, None].repeat(near.shape[3], axis=3)
    against[..., 0] = (own[:, :, :, None] - theirs) * (against[..., 2] > 0)
    odds, since = both_ways(against, _PEAK)[0]
    sagging = Clue(
        odds.min(axis=3), np.take_along_axis(since, odds.argmin(3)[..., None], 3)[..., 0]
    )

    def totals(since: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """From that day on: a home's sag, its neighbours', the highest of all, and their error."""
        during = (np.arange(own.shape[3]) >= since[..., None]).astype(np.float32)
        every = during @ own.mT
        error = np.sqrt(OVERLAP * np.vecdot(sums[..., 1], during)) + 1e-9
        return (
            np.vecdot(own, during),
            np.take_along_axis(every, near, 3),
            every.max(axis=3) + 1e-9,
            error,
        )

    # Once it is sure that a load nearby goes unreported, far less evidence says whose it is.
    here = both_ways(sums, _PEAK)[0]
    sag, others, highest, error = totals(here.since)
    nearest = 1.8 * (sag - others.max(axis=3)) / error - 2.5 - 4 * (1 - sag / highest)
    # A forged voltage shows none of the sag that lies all around it.
    there = Clue(of_homes(here.odds, near[..., 0]), of_homes(here.since, near[..., 0]))
    sag, others, highest, error = totals(there.since)
    around = others[..., :3].mean(axis=3).clip(min=0) * learned["follows"]
    forged = (
        around * (around / 2 - sag) / (error**2 + (0.15 * around) ** 2)
        - 2.5
        - 4 * (1 - around / highest)
    )

    forged = np.minimum(there.odds, forged.clip(max=4))
    # Beside a forged voltage the highest sag is an honest home's. A known thief's dip is one.
    accused, homes = (
        (forged > -2) | ((otherwise > 0) & (sag < 0.7 * others.max(axis=3))),
        np.arange(near.shape[2]),
    )
    adjacent = (near[..., None] == homes).any(axis=3)
    most = np.where(((adjacent | adjacent.mT) & accused[:, :, None]).any(axis=3), -2.5, np.inf)

    heavier, lighter = both_ways(days["answer"], _ANSWER)
    always = log_odds(learned["lopsided"].clip(min=0)) + 2  # it has only one start day
    return {
        "sagging": sagging._replace(odds=np.minimum(sagging.odds, most)),
        "nearest": here._replace(odds=np.minimum(here.odds, np.minimum(nearest, most).clip(max=4))),
        "forged": there._replace(odds=forged),
        "heavier": heavier,
        # This may be a thief's neighbour, so every surer clue goes first.
        "lighter": Clue(
            np.maximum(lighter.odds, always).clip(max=0.5), lighter.since * (lighter.odds > always)
        ),
    }
