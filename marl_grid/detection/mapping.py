"""Wrong entries in the feeder map. Such a meter looks like a forger on the feeder that lists it,
and like an unmetered load on the one that supplies it."""

import numpy as np

from marl_grid.core.arrays import Ints
from marl_grid.detection.exports import Exports
from marl_grid.envs.meters.evidence.steps import steps, surprises


def true_feeders(exports: Exports) -> Ints:
    """Each meter's feeder: the listed one, unless another's gap takes all of the meter's steps."""
    listed = exports.feeder
    if not exports.by_interval:
        return listed
    feeders, gaps = np.unique(listed[listed >= 0]), []
    for feeder in feeders:
        reported = steps(exports.kwh(np.flatnonzero(listed == feeder))).sum(axis=0)
        gap = np.diff(exports.supplied(feeder[None])[0]) - reported
        gap = np.nan_to_num(gap) * (reported != 0)
        losses = np.vdot(gap, reported) / (np.vdot(reported * (gap != 0), reported) + 1e-9)
        gaps.append((gap - losses * reported * (gap != 0)).ravel())
    gap, found = np.array(gaps).T, listed.copy()
    for meters in exports.blocks(listed):
        moves = steps(exports.kwh(meters))
        news = surprises(moves, None)[0].reshape(len(meters), -1)
        unit = (news * moves.reshape(news.shape)) @ (gap != 0).astype(np.float32) + 1e-9
        slope, error = news @ gap / unit, np.sqrt(news**2 @ gap**2) / np.abs(unit)
        own = slope[np.arange(len(meters)), np.searchsorted(feeders, listed[meters])]
        fits = (np.abs(slope - 1) < 0.4) & (slope > 8 * error)
        moved = ((listed[meters] < 0) | (own < -0.5)) & (fits.sum(axis=1) == 1)
        found[meters[moved]] = feeders[fits[moved].argmax(axis=1)]
    return found
