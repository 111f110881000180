"""Unreported load pulls the voltage down, most of all where it is drawn.

Arrays are (episodes, feeders, homes, days, intervals). How each voltage answers each home's load
is learned from the first days, so no model of the network is needed.
"""

import numpy as np

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.envs.meters.evidence.clues import Clue, Doubt, log_odds, products, standard_errors

_LOCAL, _ANSWER = Doubt(0.02, 0.1), Doubt(0.02, 0.08)
_NEAR = 0.08  # the partial correlation above which two homes' voltages speak for each other


def daily_sums(volts: Floats, moves: Floats, news: Floats, gap: Floats, learned: Arrays) -> Arrays:
    """`moves` and `news` are the reports' steps, and `gap` the feeder's, with their weights."""
    sags = -np.diff(volts).reshape(*volts.shape[:3], -1)
    known = np.isfinite(sags)
    covered = known.any(axis=2, keepdims=True)
    # A voltage with many gaps would seem to answer the loads only weakly.
    known &= known.sum(axis=3, keepdims=True) >= 0.8 * covered.sum(axis=3, keepdims=True)
    # What all of a feeder's homes share comes from upstream.
    shared = sags.sum(axis=2, where=known, keepdims=True) / np.maximum(
        known.sum(2, keepdims=True), 1
    )
    sags = np.where(known, sags - shared.astype(np.float32), 0)
    loads = moves.reshape(sags.shape) * covered
    if "response" not in learned:
        learned |= _learn(sags, loads)
    rest = (sags - learned["response"] @ loads) * known
    local, drawn = (
        ((learned[name] @ rest) * known).reshape(moves.shape) for name in ("contrast", "template")
    )
    return {
        "local": products(gap[:, :, None], local, rest.reshape(moves.shape)),
        "answer": products(news * known.reshape(moves.shape), drawn, moves),
    }


def _learn(sags: Floats, loads: Floats) -> Arrays:
    identity = np.eye(sags.shape[2])

    def inverse(rows: Floats, ridge: float) -> Floats:
        gram = (rows @ rows.mT).astype(float)
        usual = np.trace(gram, axis1=2, axis2=3)[..., None, None] / len(identity)
        return np.linalg.inv(gram + identity * (ridge * usual + 1e-9))

    response = (sags @ loads.mT) @ inverse(loads, 1e-3)  # each home's sag, by each home's kWh
    precision = inverse(sags, 1e-4)
    # The mean was taken out, so each sag is minus the sum of the others. That says nothing.
    measured = 1.0 * sags.any(axis=3, keepdims=True)
    sums = precision @ measured
    precision -= sums * sums.mT / (measured.mT @ sums + 1e-12)
    own = np.maximum(np.diagonal(precision, axis1=2, axis2=3)[..., None], 1e-12)
    found = {
        "response": response,
        "contrast": precision / own,  # a home's sag, less what its neighbours' predict
        "template": response.mT / (np.vecdot(response.mT, response.mT)[..., None] + 1e-9),
        "near": np.abs(precision) > _NEAR * np.sqrt(own * own.mT),
    }
    return {name: part.astype(np.float32) for name, part in found.items()}


def voltage_clues(days: Arrays, learned: Arrays) -> dict[str, Clue]:
    errors, since = standard_errors(days["local"], _LOCAL)
    # One odd voltage makes its neighbours' look odd the other way, so only the oddest counts.
    size = errors.max(axis=0)
    strongest = (learned["near"] * size[:, :, None]).max(axis=-1)
    errors = np.where(size >= strongest, errors, np.minimum(errors, 3) * size / (strongest + 1e-9))
    answers, answers_since = standard_errors(days["answer"], _ANSWER)
    return {
        "sagging": Clue(log_odds(errors[0]), since[0]),
        "forged": Clue(log_odds(errors[1]), since[1]),
        "heavier": Clue(log_odds(answers[0]), answers_since[0]),
        # This may be a thief's neighbour, so every surer clue goes first.
        "lighter": Clue(np.minimum(log_odds(answers[1]), 3), answers_since[1]),
    }
