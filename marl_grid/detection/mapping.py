"""Wrong entries in the feeder map. Such a meter looks like a forger on the feeder that lists it,
and like an unmetered load on the one that supplies it."""

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.detection.exports import Exports
from marl_grid.envs.meters.evidence.balance import LOSSES
from marl_grid.envs.meters.evidence.steps import steps, surprises

_SEVERAL = 5  # homes. Among fewer, one thief may be most of what the feeder supplies
_FOLLOWS = 0.3  # the least correlation of a feeder's steps with its homes'


def true_feeders(exports: Exports) -> Ints:
    """Each meter's feeder: the listed one, unless another's gap takes all of the meter's steps."""
    if not exports.by_interval:
        return exports.feeder
    listed = _whole_feeders(exports)
    if (listed < 0).all():
        return listed
    feeders, gaps = np.unique(listed[listed >= 0]), []
    for feeder in feeders:
        reported = steps(exports.kwh(np.flatnonzero(listed == feeder))).sum(axis=0)
        gap = np.diff(exports.supplied(feeder[None])[0]) - reported
        gap = np.nan_to_num(gap) * (reported != 0)
        losses = np.vdot(gap, reported) / (np.vdot(reported * (gap != 0), reported) + 1e-9)
        gaps.append((gap - max(losses, LOSSES[0]) * reported * (gap != 0)).ravel())
    gap, found = np.array(gaps, np.float32), listed.copy()
    squares, known = gap**2, (gap != 0).astype(np.float32)
    for meters in exports.blocks(listed):
        moves = steps(exports.kwh(meters))
        news = surprises(moves, None)[0].reshape(len(meters), -1)
        units, own = (
            news * moves.reshape(news.shape),
            np.searchsorted(feeders, listed[meters]).clip(max=len(gap) - 1),
        )
        # Only a meter whose own feeder lacks its steps may be on another.
        astray = (listed[meters] < 0) | (
            np.vecdot(news, gap[own]) < -0.5 * np.vecdot(units, known[own])
        )
        news, unit = news[astray], units[astray] @ known.T + 1e-9
        slope, error = news @ gap.T / unit, np.sqrt(news**2 @ squares.T) / np.abs(unit)
        fits = (np.abs(slope - 1) < 0.4) & (slope > 8 * error)
        moved = fits.sum(axis=1) == 1
        found[meters[astray][moved]] = feeders[fits[moved].argmax(axis=1)]
    return found


def _whole_feeders(exports: Exports) -> Ints:
    """A feeder whose readings don't follow its homes has another's id, or is left out."""
    assert exports.supply
    listed = exports.feeder
    feeders, sizes = np.unique(listed[listed >= 0], return_counts=True)
    homes = (steps(exports.kwh(np.flatnonzero(listed == n))).sum(axis=0) for n in feeders)
    supplies = (steps(exports.supplied(np.array([n]))[0]) for n in range(len(exports.supply.ids)))
    reported, supplied = (
        np.array([surprises(moves, None)[0].ravel() for moves in part])
        for part in (homes, supplies)
    )
    found = listed.copy()
    for feeder, own in zip(feeders[sizes >= _SEVERAL], reported[sizes >= _SEVERAL], strict=True):
        if _alike(own, supplied[feeder]) < _FOLLOWS:
            alike = _alike(own, supplied)
            found[listed == feeder] = alike.argmax() if alike.max() > 2 * _FOLLOWS else -1
    return found


def _alike(own: Floats, others: Floats) -> Floats:
    """The correlation over the steps that both have."""
    return others @ own / (np.sqrt((others**2 @ (own != 0)) * ((others != 0) @ own**2)) + 1e-9)
