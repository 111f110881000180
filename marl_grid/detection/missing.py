"""How much energy each suspect hides: a first guess from its own readings, which its feeder's gap
then corrects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Floats
from marl_grid.envs.meters.evidence import balance
from marl_grid.envs.meters.evidence.change import LEAST_DAYS
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS, steps

_LOSSES = 0.006  # the error of the fitted losses, as a share of the feeder's energy
_LEAST_ERROR = 0.08  # share of an estimate
_UNRELATED = "sagging", "forged"  # clues of a load that the reports say nothing about


class Suspect(NamedTuple):
    seat: int  # among its feeder's homes
    clue: str
    since: int  # day
    use: Floats  # kWh reported on each day
    season: Floats  # its peers' use on each day


class Missing(NamedTuple):
    kwh: Floats  # for each suspect
    error: Floats  # a standard deviation
    gap: Floats  # the feeder's kWh beyond losses on each day, and those reported


def missing_energy(
    suspects: Sequence[Suspect],
    kwh: Floats,
    supplied: Floats | None,
    complete: bool,
    typical: float,
) -> Missing:
    """`kwh` has one feeder's homes, and `typical` is a home's kWh a day."""
    daily, slopes = np.full((2, kwh.shape[1]), np.nan), np.zeros(len(suspects))
    if supplied is not None:
        moves = steps(kwh := kwh[None, None])
        gap = balance.Gap.of(kwh, moves, np.array([[kwh.shape[2]]]), supplied[None, None])
        causes = np.zeros((*gap.moves.shape[:-1], len(suspects)), np.float32)
        if supplied.shape[-1] >= LEAST_INTERVALS:
            for n, suspect in enumerate(suspects):
                causes[0, 0, suspect.since :, :, n] = moves[0, 0, suspect.seat, suspect.since :]
        fitted = balance.fit_losses(gap, causes * gap.moves.any(axis=-1, keepdims=True))
        slopes[: fitted.shape[-1] - 2] = fitted[0, 0, 2:]
        if complete:
            daily = balance.daily_gap(gap, fitted, kwh)[0, 0, :, :2].T
    if not suspects:
        return Missing(np.zeros(0), np.zeros(0), daily)
    guesses = [_guess(one, slope, typical) for one, slope in zip(suspects, slopes, strict=True)]
    series, doubt = np.array([g[0] for g in guesses]), np.array([g[1] for g in guesses])
    factor, variance = np.ones(len(suspects)), doubt**2
    if (known := np.isfinite(daily[0])).sum() >= 3:
        # What is moved onto a neighbour leaves no gap.
        shows = np.array([one.clue not in ("shifted", "lighter") for one in suspects])
        causes = np.vstack([series * shows[:, None], daily[1]])[:, known].T
        factor, variance = _corrected(causes, daily[0, known], doubt)
    total = series.sum(axis=1)
    return Missing(factor * total, total * np.sqrt(variance + (_LEAST_ERROR * factor) ** 2), daily)


def _guess(suspect: Suspect, slope: float, typical: float) -> tuple[Floats, float]:
    """The kWh hidden on each day, and the relative error of their sum."""
    known, during = np.isfinite(suspect.use), np.arange(len(suspect.use)) >= suspect.since
    season = np.where(np.isfinite(suspect.season), suspect.season, np.nanmean(suspect.season))
    season = season / season.mean()
    if suspect.clue in ("scaled", "heavier") and slope > 0.05:
        return slope * np.where(known, suspect.use, np.nanmean(suspect.use[during])) * during, 0.25
    true, error = typical, 0.8 * typical
    if (before := known & ~during).sum() >= LEAST_DAYS and suspect.clue not in _UNRELATED:
        true = suspect.use[before].sum() / season[before].sum()
        error = 0.25 * true
    reported = suspect.use[known & during].sum() / season[known & during].sum()
    hidden = max(true - reported, 0.3 * true, 1e-3)
    return hidden * season * during, error / hidden


def _corrected(causes: Floats, gap: Floats, doubt: Floats) -> tuple[Floats, Floats]:
    """Bayesian least squares for each guess's factor, and its variance. The last cause is the
    feeder's own energy, whose factor is the error in the losses."""
    prior, weight = (
        np.append(np.ones(len(doubt)), 0),
        np.diag(np.append(doubt + 1e-6, _LOSSES) ** -2.0),
    )
    factor = np.linalg.lstsq(causes, gap)[0]
    for _ in range(2):
        # Use drifts for weeks, so a week counts as one measurement.
        noise = 7 * np.mean((gap - causes @ factor) ** 2) + 1e-9
        covariance = np.linalg.inv(weight + causes.T @ causes / noise)
        factor = covariance @ (weight @ prior + causes.T @ gap / noise)
    return factor[:-1], np.diag(covariance)[:-1]
