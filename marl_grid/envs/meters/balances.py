"""Filters that need no labels: a household against its own past, and against its feeder's meter."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.filter import Examples
from marl_grid.core.jit import compiled
from marl_grid.envs.meters.screen import Screen
from marl_grid.envs.meters.simulation import Meters

_SPANS = np.array([0, 0.1, 0.25, 0.5, 0.75])  # how far back a fall may have begun, as shares


class Shortfall(NamedTuple):
    """How far recent days fall below the earlier ones, for each span, (spans, meters)."""

    kwh: Floats  # a day
    error: Floats
    usual: Floats


def recent_days(days: int) -> Bools:
    """Which of the last `days` days are in each span, (days, spans)."""
    return np.arange(days - 1, -1, -1)[:, None] <= _SPANS * (days - 1)


def shortfall(observations: Arrays, acting: Bools) -> Shortfall:
    day, past = observations["detector.day"], observations["detector.history"]
    counts = recent_days(past.shape[2] + 1).sum(axis=0)
    today = np.einsum("emi->em", day)[acting]
    found = np.empty((3, len(counts), len(today)))
    _measure(today, past, day.shape[2], *np.nonzero(acting), counts, found)
    fall, variance, usual = found
    # The floor keeps a very steady home from being flagged for a trifle.
    spread = np.maximum(variance, 0) + (0.1 * usual) ** 2 + 0.01
    # Days resemble their neighbours, so a mean's error falls more slowly than with their number.
    return Shortfall(fall, np.sqrt(spread * counts[:, None] ** -0.5), usual)


@compiled
def _measure(
    today: Floats, past: Floats, intervals: int, e: Ints, seat: Ints, counts: Ints, out: Floats
) -> None:
    """For each span: its fall, and the variance and mean of the days before it."""
    days = past.shape[2] + 1
    sums, squares = np.zeros(days), np.zeros(days)  # of the days before each
    for meter in range(len(today)):
        total = square = 0.0
        for n in range(days - 1):
            kwh = np.float64(past[e[meter], seat[meter], n, 0]) * intervals
            total, square = total + kwh, square + kwh * kwh
            sums[n + 1], squares[n + 1] = total, square
        for span in range(len(counts)):
            earlier = days - counts[span]
            out[2, span, meter] = usual = sums[earlier] / earlier
            out[1, span, meter] = squares[earlier] / earlier - usual * usual
            out[0, span, meter] = usual - (total - sums[earlier] + today[meter]) / counts[span]


class OwnHistory(Screen):
    """Flags a fall below the household's own reported past."""

    reason = "use fell below its own history"
    least_history = 4

    def score(self, observations: Arrays, acting: Bools) -> Floats:
        kwh, error, _ = shortfall(observations, acting)
        return (kwh / error).max(axis=0) - 3


class FeederBalance(Screen):
    """Blames energy that a feeder misses on the homes whose own fall matches it.

    The score is the log odds that this home is the feeder's one thief. The homes share those
    odds, so a gap can't make a whole street suspect.
    """

    reason = "its fall in use matches energy that its feeder misses"
    least_history = 4

    def learn(self, simulation: Meters, examples: Examples, seed: int) -> Arrays:
        seen = examples(-(-100_000 // simulation.decisions("detector")), attacked=False)
        return usual_losses(seen["feeder.supplied"][..., -1], seen["feeder.reported"][..., -1])

    def score(self, observations: Arrays, acting: Bools) -> Floats:
        supplied, reported = observations["feeder.supplied"], observations["feeder.reported"]
        feeders = supplied.shape[1]
        feeder = (observations["detector.feeder"] + feeders * np.arange(len(acting))[:, None])[
            acting
        ]
        gap, noise = (
            part.reshape(-1, len(_SPANS)).T.take(feeder, axis=1)
            for part in self._gaps(supplied, reported)
        )
        fall, error, usual = shortfall(observations, acting)

        # Both measure the same theft, which is taken to be anything up to the home's usual use.
        width = 1 / np.sqrt(1 / error**2 + 1 / noise**2)
        theft = (fall / error**2 + gap / noise**2) * width  # in widths
        evidence = theft**2 / 2 + log_ndtr(theft) + np.log(width / (usual + width))
        top = evidence.max(axis=0)
        evidence = top + np.log(np.exp(evidence - top).sum(axis=0))

        peak = np.zeros(len(acting) * feeders)
        np.maximum.at(peak, feeder, evidence)
        odds, homes = np.exp(evidence - peak[feeder]), np.bincount(feeder)[feeder]
        rest = np.maximum(np.bincount(feeder, odds)[feeder] - odds, 1e-12 * odds)
        # A feeder is as likely to have a thief as to have none.
        nobody = np.log(homes * len(_SPANS)) - peak[feeder]
        log_odds = evidence - peak[feeder] - np.logaddexp(np.log(rest + 1e-300), nobody)
        return np.where(np.isfinite(noise).any(axis=0), np.clip(log_odds, -30, 30), -30)

    def _gaps(self, supplied: Floats, reported: Floats) -> tuple[Floats, Floats]:
        """The kWh a day that each feeder misses in each span, and the noise of that."""
        known = np.isfinite(supplied - reported)
        supplied, reported = np.where(known, supplied, 0), np.where(known, reported, 0)
        inside = 1.0 * recent_days(known.shape[2])
        days = known @ inside
        gap = (supplied / self.weights["ratio"] - reported) @ inside
        noise = np.sqrt(((self.weights["noise"] * supplied) ** 2 + 1e-4) @ inside)
        return gap / np.maximum(days, 1), np.where(days > 0, noise / np.maximum(days, 1), np.inf)


def usual_losses(supplied: Floats, reported: Floats) -> Arrays:
    """The ratio of supplied to reported energy and its relative noise, robust to a few thieves."""
    known = np.isfinite(supplied) & (reported > 0) & (supplied > 0)
    ratios = supplied[known] / reported[known]
    ratio = np.median(ratios)
    noise = 1.4826 * np.median(np.abs(ratios / ratio - 1))  # a standard deviation, if normal
    return {"ratio": np.array(ratio), "noise": np.array(max(noise, 1e-4))}
