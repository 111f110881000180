"""Unreported load pulls the voltage down, most of all where it is drawn.

Arrays are (episodes, feeders, homes, days, intervals). How each voltage answers each home's load
is learned from the first days, so no model of the network is needed.
"""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats, Ints
from marl_grid.envs.meters.evidence.clues import Clue, Doubt, both_ways, products

_PEAK, _ANSWER = Doubt(0.0, 0.003), Doubt(0.02, 0.08)  # the first's slope is in volts a kWh
_NEIGHBOURS = 4
CLUES = "sagging", "nearest", "forged", "heavier", "lighter"


def daily_sums(
    volts: Floats, moves: Floats, news: Floats, gap: Floats, weight: Floats, learned: Arrays
) -> Arrays:
    """`moves` and `news` are the reports' steps, and `gap` the feeder's."""
    sags = -np.diff(volts).reshape(*volts.shape[:3], -1)
    known = np.isfinite(sags)
    covered = known.any(axis=2, keepdims=True)
    # A voltage with many gaps would seem to answer the loads only weakly.
    known &= known.sum(axis=3, keepdims=True) >= 0.8 * covered.sum(axis=3, keepdims=True)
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
        lead[:, :, None] * known, rest - _of(rest, learned["near"][..., 0]), gap[:, :, None]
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
        "follows": follows[..., :3].min(axis=3) > 0.7,
        "response": response.astype(np.float32),
        "template": (response.mT / (np.vecdot(response.mT, response.mT)[..., None] + 1e-9)).astype(
            np.float32
        ),
        "near": near,
    }


def _of(values: Floats, homes: Ints) -> Floats:
    """The values of these homes of each feeder."""
    episode, feeder, *_ = np.indices(homes.shape, sparse=True)
    return values[episode, feeder, homes]


def voltage_clues(days: Arrays, learned: Arrays) -> dict[str, Clue]:
    """Along the cables, a sag peaks only where its load is. An honest home lies between others."""
    theirs = _of(days["local"][..., 0], learned["near"])
    own = days["local"][:, :, :, None, :, 0]

    def against_all(totals: Floats) -> Clue:
        sums = days["local"][:, :, :, None].repeat(totals.shape[3], axis=3)
        sums[..., 0] = totals * (sums[..., 2] > 0)
        odds, since = both_ways(sums, _PEAK)[0]
        return Clue(
            odds.min(axis=3), np.take_along_axis(since, odds.argmin(3)[..., None], 3)[..., 0]
        )

    # Once it is sure that a load nearby goes unreported, far less evidence says whose it is.
    nearby = against_all(own)
    during = np.arange(own.shape[4]) >= nearby.since[..., None]
    error = np.sqrt(1.4 * np.vecdot(days["local"][..., 1], during)) + 1e-9
    ahead = np.vecdot(own - theirs, during[:, :, :, None]).min(axis=3) / error
    highest = (during.astype(np.float32) @ own[:, :, :, 0].mT).max(axis=3) + 1e-9
    lower = 1 - np.vecdot(own[:, :, :, 0], during) / highest
    likeliest = np.minimum(nearby.odds, 1.8 * ahead - 1.5 - 4 * lower)
    half = theirs[:, :, :, :3] / 2 * learned["follows"][..., None, None]
    heavier, lighter = both_ways(days["answer"], _ANSWER)
    return {
        "sagging": against_all(own - theirs),
        "nearest": nearby._replace(odds=np.minimum(likeliest, 4)),
        "forged": against_all(np.concatenate([half - own, half[:, :, :, :1]], axis=3)),
        "heavier": heavier,
        # This may be a thief's neighbour, so every surer clue goes first.
        "lighter": lighter._replace(odds=np.minimum(lighter.odds, 3)),
    }
