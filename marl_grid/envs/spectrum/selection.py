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
        scores = outputs[:, :-1].numpy(force=True).astype(float).round(3)
        return np.maximum(scores / 1000, -1).clip(max=1)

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
        priority = np.empty(choices.shape, np.float32)
        np.put_along_axis(priority, choices, np.linspace(1, -1, self.axes)[None], axis=1)
        return priority


@compiled
def _draw(outputs: Floats, noise: Floats) -> tuple[Ints, Floats]:
    rows, sgus = noise.shape
    order, log_prob = np.empty((rows, sgus), np.int64), np.zeros(rows, np.float32)
    odds = np.empty(sgus)
    for row in range(rows):
        order[row] = np.arange(sgus)
        for draw in range(int(outputs[row, sgus])):
            left, peak, total = order[row, draw:], -np.inf, 0.0
            for m in left:
                peak = max(peak, outputs[row, m])
            for place, m in enumerate(left):
                total += np.exp(outputs[row, m] - peak) if outputs[row, m] > EMPTY else 0.0
                odds[place] = total
            place = min(np.searchsorted(odds[: len(left)], noise[row, draw] * total), len(left) - 1)
            log_prob[row] += outputs[row, left[place]] - peak - np.log(total)
            left[0], left[place] = left[place], left[0]
    return order, log_prob
