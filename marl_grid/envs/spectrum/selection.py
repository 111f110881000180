"""How a network's scores stand for a choice of SGUs."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from marl_grid.core.arrays import Array, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.jit import compiled
from marl_grid.networks.heads import Head

EMPTY = -1e4  # the score of an SGU without packets


class Selection(Head):
    """Outputs are a score per SGU, and last the number of free channels.

    Exploring draws waiting SGUs one by one, with chances by softmax, until the channels are used
    up. A choice lists all SGUs in that order. Only the draws that won a channel count in its
    probability, which keeps the rest out of the gradient.
    """

    def __init__(self, sgus: int) -> None:
        self.axes, self.outputs = sgus, sgus + 1

    def best(self, outputs: Tensor) -> Array:
        """Priorities. They are rounded, so that SGUs in the same state tie and draw lots."""
        return _priorities(outputs.numpy(force=True))

    def noise(self, draws: Draws, agents: int) -> Floats:
        return draws.uniform(agents, self.axes)

    def sample(self, outputs: Tensor, noise: Floats) -> tuple[Array, Floats]:
        order = _draw(outputs.numpy(), noise)
        return order, _log_prob(outputs.numpy(), order)[0]

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        found = _log_prob(outputs.numpy(force=True), choices.numpy(force=True))
        value, slopes = (torch.as_tensor(part, device=outputs.device) for part in found)
        return value + ((outputs - outputs.detach()) * slopes).sum(dim=1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """Of the first draw."""
        logs = outputs[:, :-1].log_softmax(dim=1)
        return -(logs.exp() * logs).sum(dim=1)

    def departure(self, outputs: Tensor, clean: Tensor) -> Tensor:
        return -self.log_prob(outputs, clean[:, :-1].argsort(dim=1, descending=True, stable=True))

    def divergence(self, outputs: Tensor, clean: Tensor) -> Tensor:
        """Of the first draw."""
        logs = clean[:, :-1].log_softmax(dim=1)
        return (logs.exp() * (logs - outputs[:, :-1].log_softmax(dim=1))).sum(dim=1)

    def decode(self, choices: Array) -> Array:
        if choices.dtype.kind == "f":
            return choices
        return (1 - 2 / (self.axes - 1) * choices.argsort(axis=1)).astype(np.float32)


@compiled
def _priorities(outputs: Floats) -> Floats:
    found = np.empty((len(outputs), outputs.shape[1] - 1))
    for row, m in np.ndindex(found.shape):
        found[row, m] = min(max(np.rint(1000.0 * outputs[row, m]) / 1e6, -1), 1)
    return found


@compiled
def _draw(outputs: Floats, noise: Floats) -> Ints:
    rows, sgus = noise.shape
    order, odds = np.empty((rows, sgus), np.int64), np.empty(sgus)
    for row in range(rows):
        for m in range(sgus):
            order[row, m] = m
        for draw in range(int(outputs[row, sgus])):
            total = _odds(outputs, order, row, draw, odds)[1]
            place, below = draw, 0.0
            for left in range(draw, sgus - 1):
                below += odds[left]
                place += below < noise[row, draw] * total
            order[row, draw], order[row, place] = order[row, place], order[row, draw]
    return order


@compiled
def _log_prob(outputs: Floats, order: Ints) -> tuple[Floats, Floats]:
    """And its slope for each output."""
    rows, sgus = order.shape
    found, slopes = np.zeros(rows, outputs.dtype), np.zeros(outputs.shape, outputs.dtype)
    odds = np.empty(sgus)
    for row in range(rows):
        for draw in range(min(int(outputs[row, sgus]), sgus)):
            peak, total = _odds(outputs, order, row, draw, odds)
            found[row] += outputs[row, order[row, draw]] - peak - np.log(total)
            for left in range(draw, sgus):
                slopes[row, order[row, left]] += (left == draw) - odds[left] / total
    return found, slopes


@njit
def _odds(outputs: Floats, order: Ints, row: int, draw: int, odds: Floats) -> tuple[float, float]:
    """Fill in each remaining SGU's odds against the best. Returns that score and their sum."""
    peak, total = outputs[row, order[row, draw]], 0.0
    for left in range(draw, len(odds)):
        peak = max(peak, outputs[row, order[row, left]])
    for left in range(draw, len(odds)):
        behind = outputs[row, order[row, left]] - peak
        odds[left] = np.exp(behind) if behind > -100 else 0.0
        total += odds[left]
    return peak, total
