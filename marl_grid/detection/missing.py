"""How much energy each suspect hides: a first guess from its own readings and the gap's steps,
which the gap's size on each day then corrects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from marl_grid.core.arrays import Bools, Floats
from marl_grid.envs.meters.evidence import balance
from marl_grid.envs.meters.evidence.change import LEAST_DAYS
from marl_grid.envs.meters.evidence.steps import LEAST_INTERVALS, steps, surprises

_LOSSES = 0.005  # the error of the fitted losses, as a share of the feeder's energy
_LEAST_ERROR = 0.12  # share of an estimate
_UNFOUND = 0.2  # the chance that a feeder also has a thief who wasn't found
_EXPORT = 0.05  # and that solar export which no meter counts makes its gap too small
_SCALED = "scaled", "peaks", "heavier"
_UNRELATED = "sagging", "nearest", "forged"  # clues of a load that the reports say nothing about
_GAPLESS = "shifted", "lighter", "passed"


class Suspect(NamedTuple):
    seat: int  # among its feeder's homes
    clue: str
    since: int  # day
    use: Floats  # kWh reported on each day
    season: Floats  # its peers' use on each day


class Rest(NamedTuple):
    """A feeder's gap beyond its losses, (days, intervals)."""

    excess: Floats
    steps: Floats
    load: Floats  # what its homes reported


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
    daily, rest = np.full((2, kwh.shape[1]), np.nan), None
    if supplied is not None:
        moves = steps(kwh)
        gap = balance.Gap.of(
            kwh[None, None], moves[None, None], np.array([[len(kwh)]]), supplied[None, None]
        )
        known = gap.moves.any(axis=-1, keepdims=True)
        causes = np.zeros((*known.shape[:-1], len(suspects)), np.float32)
        if by_interval := supplied.shape[-1] >= LEAST_INTERVALS:
            for n, suspect in enumerate(suspects):
                causes[0, 0, suspect.since :, :, n] = moves[suspect.seat, suspect.since :]
        losses = balance.fit_losses(gap, causes * known)
        if by_interval:
            parts = (
                gap.excess(losses),
                balance.unexplained(gap, {"losses": losses})[0],
                gap.reported,
            )
            rest = Rest(*(part[0, 0] for part in parts))
        daily = (
            balance.daily_gap(gap, losses, kwh[None, None])[0, 0, :, :2].T if complete else daily
        )
    if not suspects:
        return Missing(np.zeros(0), np.zeros(0), daily)
    guesses = [_guess(suspect, kwh, rest, typical) for suspect in suspects]
    series, doubt = np.array([g[0] for g in guesses]), np.array([g[1] for g in guesses])
    factor: Floats = np.ones(len(suspects))
    variance = doubt**2
    if (days := np.isfinite(daily[0])).sum() >= 3:
        shown = series * np.array([[one.clue not in _GAPLESS] for one in suspects])
        factor, variance = _corrected(
            shown[:, days].T, daily[0, days], daily[1, days], doubt, typical
        )
    total = series.sum(axis=1)
    return Missing(factor * total, total * np.sqrt(variance + (_LEAST_ERROR * factor) ** 2), daily)


def _guess(
    suspect: Suspect, kwh: Floats, rest: Rest | None, typical: float
) -> tuple[Floats, float]:
    """The kWh hidden on each day, and the relative error of their sum."""
    seat, clue, since, use, season = suspect
    known, during = np.isfinite(use), np.arange(len(use)) >= since
    during &= known[::-1].cumsum()[::-1] > 0  # after its last reading it may be gone
    season = (
        np.nan_to_num(season / np.nanmean(season), nan=1)
        if np.isfinite(season).any()
        else np.ones(len(use))
    )
    reported = use[known & during].sum() / max(season[known & during].sum(), 1e-9)
    use, own = np.where(known, use, reported * season), kwh[seat, since:]
    found: list[tuple[float, float]] = []  # kWh a day, and their error
    unrelated = clue in _UNRELATED or reported < 0.05 * typical
    shape: Floats = season if unrelated or clue == "invented" else use
    shape = np.ones(len(use)) if clue == "offset" else shape
    if (before := known & ~during).sum() >= LEAST_DAYS and clue not in _UNRELATED:
        true = use[before].sum() / season[before].sum()
        found.append((max(true - reported, 0.1 * true), 0.25 * true))
    if rest is not None and clue not in _UNRELATED:
        stuck = balance.stuck_readings(own)
        if clue != "offset" and 0.1 < stuck.mean() < 0.9 and clue != "shifted":
            each, error = _while_stuck(stuck, rest.excess[since:], rest.load[since:])
            if not own[stuck].any() and (load := rest.load[since:])[~stuck].sum() > 0:
                # The home is taken to keep the street's hours.
                hidden = float(reported * load[stuck].sum() / load[~stuck].sum())
                found.append((hidden, 0.3 * abs(hidden)))
            if each > 0:
                count = stuck.sum() / max(season[during].sum(), 1e-9)
                found.append((each * count, error * count))
                shape = np.append(np.zeros(since), stuck.sum(axis=1)) if own[stuck].any() else shape
        elif clue in (*_SCALED, "shifted"):
            follower = (
                _neighbour(steps(kwh[:, since:]), seat) if clue == "shifted" else rest.steps[since:]
            )
            moves = steps(own) * (follower != 0)
            news = surprises(moves, None)[0]
            leads = news * np.abs(moves), np.sign(news)
            large, small = (
                np.vdot(lead, follower) / (np.vdot(lead, moves) + 1e-12) for lead in leads
            )
            if min(large, small) > 0:  # where they disagree, the share that is hidden isn't fixed
                found.append(
                    (large * reported, large * reported * (0.05 + abs(np.log(large / small))))
                )
    # With nothing else to go on, it is between the home's report and a typical home's use.
    vague = typical if unrelated else np.sqrt(reported * typical)
    kwhs, errors = np.array(found or [(vague, vague)]).T
    weights = np.maximum(errors, 1e-6) ** -2
    hidden = max(kwhs @ weights / weights.sum(), 1e-3)
    shape = (shape + 1e-9) * during
    return shape * hidden * season[during].sum() / (
        shape.sum() + 1e-12
    ), weights.sum() ** -0.5 / hidden


def _while_stuck(stuck: Bools, excess: Floats, load: Floats) -> tuple[float, float]:
    """The kWh that the gap gains in an interval in which the meter sticks, and their error."""
    columns = np.stack([excess, stuck, load, load**2], axis=-1)[np.isfinite(excess).all(axis=1)]
    if not len(columns):
        return 0, 0
    rows = (columns - columns.mean(axis=1, keepdims=True)).reshape(-1, 4)
    slopes = np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0]
    # Other thieves keep hours of their own, which no number of days averages away.
    return slopes[0], 0.1 * abs(slopes[0]) + 0.08 * np.std(rows[:, 0] - rows[:, 1:] @ slopes)


def _neighbour(moves: Floats, seat: int) -> Floats:
    """The steps of the home that is most like this one."""
    news = surprises(moves, None)[0].reshape(len(moves), -1)
    alike = news @ news[seat] / (np.linalg.norm(news, axis=1) + 1e-9)
    alike[seat] = -np.inf
    return moves[alike.argmax()]


def _corrected(
    series: Floats, gap: Floats, load: Floats, doubt: Floats, typical: float
) -> tuple[Floats, Floats]:
    """Bayesian least squares for each guess's factor, and its variance. Two further causes follow
    the feeder's load: an error in its losses, and perhaps energy that nobody reports."""
    causes, answers = np.c_[series, load], []
    rest = gap - causes @ np.linalg.lstsq(causes, gap)[0]
    # Use drifts for weeks, so of each day's gap only what the day before doesn't foretell is news.
    carry = np.clip(rest[1:] @ rest[:-1] / (rest @ rest + 1e-12) + 0.2, 0, 0.95)
    causes, gap, rest = (part[1:] - carry * part[:-1] for part in (causes, gap, rest))
    noise, other = (
        2 * np.mean(rest**2) + (1e-3 * typical) ** 2,
        typical / max(float(load.mean()), 1e-9),
    )
    for chance, share in ((1 - _UNFOUND - _EXPORT, 0), (_UNFOUND, other), (_EXPORT, -other)):
        prior, spread = (
            np.append(np.ones(len(doubt)), share),
            np.append(doubt, np.hypot(_LOSSES, share)),
        )
        covariance = np.linalg.inv(np.diag(spread**-2.0) + causes.T @ causes / noise)
        factor = covariance @ (prior / spread**2 + causes.T @ gap / noise)
        misfit = np.sum((gap - causes @ factor) ** 2) / noise + np.sum(
            ((factor - prior) / spread) ** 2
        )
        fit = np.log(chance / spread[-1]) + (np.linalg.slogdet(covariance)[1] - misfit) / 2
        answers.append((fit, factor[:-1], np.diag(covariance)[:-1]))
    fits, factors, variances = map(np.array, zip(*answers, strict=True))
    mean = softmax(fits) @ factors
    return mean, softmax(fits) @ (variances + (factors - mean) ** 2)
