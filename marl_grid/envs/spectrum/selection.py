"""How a network's scores stand for a choice of SGUs."""

import numpy as np
import torch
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
        return _draw(outputs.numpy(), noise)

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        scores, free = outputs[:, :-1].gather(1, choices), outputs[:, -1:].detach()
        draws = int(free.max()) if len(free) else 0
        later = torch.ones(draws, self.axes, device=scores.device).triu()
        remaining = (scores[:, None] + (1 - later) * 2 * EMPTY).logsumexp(dim=2)
        won = torch.arange(draws, device=scores.device) < free
        return ((scores[:, :draws] - remaining) * won).sum(dim=1)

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
def _draw(outputs: Floats, noise: Floats) -> tuple[Ints, Floats]:
    rows, sgus = noise.shape
    order, log_prob = np.empty((rows, sgus), np.int64), np.zeros(rows, np.float32)
    odds = np.empty(sgus)
    for row in range(rows):
        for m in range(sgus):
            order[row, m] = m
        for draw in range(int(outputs[row, sgus])):
            peak, total, place = np.float32(-np.inf), 0.0, draw
            for left in range(draw, sgus):
                peak = max(peak, outputs[row, order[row, left]])
            for left in range(draw, sgus):
                score = outputs[row, order[row, left]]
                total += np.exp(score - peak) if score > EMPTY else 0.0
                odds[left] = total
            for left in range(draw, sgus - 1):
                place += odds[left] < noise[row, draw] * total
            order[row, draw], order[row, place] = order[row, place], order[row, draw]
            log_prob[row] += outputs[row, order[row, draw]] - peak - np.log(total)
    return order, log_prob
