"""How a network's outputs stand for a choice. A choice is a row of indices or of numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from marl_grid.core.arrays import Array, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.jit import compiled


class Head(ABC):
    axes: int  # of a choice
    outputs: int

    @abstractmethod
    def best(self, outputs: Tensor) -> Array: ...

    @abstractmethod
    def noise(self, draws: Draws, agents: int) -> Floats: ...

    @abstractmethod
    def sample(self, outputs: Tensor, noise: Floats) -> tuple[Array, Floats]:
        """A choice for each row, and its log-probability."""

    @abstractmethod
    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self, outputs: Tensor) -> Tensor: ...

    def departure(self, outputs: Tensor, clean: Tensor) -> Tensor:
        """How unlikely the choice that was best under the `clean` outputs has become."""
        return -self.log_prob(outputs, torch.as_tensor(self.best(clean), device=outputs.device))

    @abstractmethod
    def divergence(self, outputs: Tensor, clean: Tensor) -> Tensor:
        """Kullback and Leibler's, from the `clean` distribution."""

    def decode(self, choices: Array) -> Array:
        """Choices as indices of options, or as numbers from -1 to 1."""
        return choices


class Categorical(Head):
    """One score per option along each axis: a logit, or a share of a Q-value."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = [int(size) for size in sizes]
        self.axes, self.outputs = len(self.sizes), sum(self.sizes)
        self._edges = np.cumsum([0, *self.sizes])
        self._firsts = torch.tensor(self._edges[:-1])

    def best(self, outputs: Tensor) -> Array:
        # numpy's argmax is several times faster than torch's on short rows.
        scores = outputs.numpy(force=True)
        choices = np.empty((len(scores), self.axes), np.int64)
        for axis, (first, end) in enumerate(pairwise(self._edges)):
            choices[:, axis] = scores[:, first:end].argmax(axis=1)
        return choices

    def noise(self, draws: Draws, agents: int) -> Floats:
        return draws.uniform(agents, self.axes)

    def sample(self, outputs: Tensor, noise: Floats) -> tuple[Array, Floats]:
        # Softmax without its sums, which the search below needs anyway.
        peak = outputs.amax(dim=1, keepdim=True)
        odds = (outputs - peak).clamp_(min=-80).exp_()
        return _draw(odds.numpy(), self._edges, noise)

    def score(self, outputs: Tensor, choices: Tensor) -> Tensor:
        """The sum over axes of the chosen options' outputs."""
        if self.axes == 1:
            return outputs.gather(1, choices).squeeze(1)
        return outputs.gather(1, choices + self._firsts.to(choices.device)).sum(dim=1)

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        return self.score(self._log_softmax(outputs), choices)

    def entropy(self, outputs: Tensor) -> Tensor:
        logs = self._log_softmax(outputs)
        return -(logs.exp() * logs).sum(dim=1)

    def divergence(self, outputs: Tensor, clean: Tensor) -> Tensor:
        logs = self._log_softmax(clean)
        return (logs.exp() * (logs - self._log_softmax(outputs))).sum(dim=1)

    def regret(self, outputs: Tensor, clean: Tensor, margin: float) -> Tensor:
        """How far another option scores above the clean best one, down to minus the margin."""
        total = outputs.new_zeros(len(outputs))
        for own, usual in zip(
            outputs.split(self.sizes, 1), clean.split(self.sizes, 1), strict=True
        ):
            best = usual.argmax(dim=1, keepdim=True)
            lead = own.scatter(1, best, -torch.inf).amax(dim=1) - own.gather(1, best)[:, 0]
            total = total + lead.clamp(min=-margin)
        return total

    def _log_softmax(self, outputs: Tensor) -> Tensor:
        if self.axes == 1:
            return outputs.log_softmax(dim=1)
        return torch.cat([part.log_softmax(dim=1) for part in outputs.split(self.sizes, 1)], dim=1)


class Gaussian(Head):
    """A mean and a log standard deviation per axis. -1 and 1 are the ends of the action's range."""

    def __init__(self, axes: int) -> None:
        self.axes, self.outputs = axes, 2 * axes

    def best(self, outputs: Tensor) -> Array:
        return outputs[:, : self.axes].numpy(force=True)

    def noise(self, draws: Draws, agents: int) -> Floats:
        return draws.normal(agents, self.axes)

    def sample(self, outputs: Tensor, noise: Floats) -> tuple[Array, Floats]:
        mean, log_std = outputs.chunk(2, dim=1)
        choices = mean + log_std.exp() * torch.from_numpy(noise).float()
        return choices.numpy(), self.log_prob(outputs, choices).numpy()

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, dim=1)
        z = (choices - mean) / log_std.exp()
        return -(z.square() / 2 + log_std + math.log(2 * math.pi) / 2).sum(dim=1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return (outputs[:, self.axes :] + math.log(2 * math.pi * math.e) / 2).sum(dim=1)

    def departure(self, outputs: Tensor, clean: Tensor) -> Tensor:
        """Measured from just outside the clean mean, so that the first slope leads inwards."""
        usual = clean[:, : self.axes]
        return (outputs[:, : self.axes] - usual - 0.1 * usual.sign()).square().sum(dim=1)

    def divergence(self, outputs: Tensor, clean: Tensor) -> Tensor:
        (mean, log_std), (usual, usual_log_std) = outputs.chunk(2, dim=1), clean.chunk(2, dim=1)
        spread = (2 * usual_log_std).exp() + (mean - usual).square()
        return (log_std - usual_log_std + spread / (2 * (2 * log_std).exp()) - 0.5).sum(dim=1)


@compiled
def _draw(odds: Floats, edges: Ints, noise: Floats) -> tuple[Ints, Floats]:
    choices = np.empty(noise.shape, np.int64)
    log_prob = np.empty(len(odds), np.float32)
    running = np.empty(odds.shape[1], np.float32)
    for row in range(len(odds)):
        probability = 1.0
        for axis in range(len(edges) - 1):
            first, last = edges[axis], edges[axis + 1] - 1
            total = np.float32(0)
            for option in range(first, last + 1):
                total += odds[row, option]
                running[option] = total
            mark, choice = np.float32(noise[row, axis] * total), 0
            for option in range(first, last):
                choice += running[option] < mark
            choices[row, axis] = choice
            probability *= odds[row, first + choice] / total
        log_prob[row] = np.log(probability)
    return choices, log_prob
