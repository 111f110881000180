"""How a network's outputs stand for a choice. A choice is a row of indices or of numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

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

    def assess(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability and the entropy, which may share their work."""
        return self.log_prob(outputs, choices), self.entropy(outputs)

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
        self._firsts = torch.tensor(self._edges[:-1, None])

    def best(self, outputs: Tensor) -> Array:
        return _best(outputs.T.contiguous().numpy(force=True), self._edges)

    def noise(self, draws: Draws, agents: int) -> Floats:
        return draws.uniform(agents, self.axes)

    def sample(self, outputs: Tensor, noise: Floats) -> tuple[Array, Floats]:
        # Softmax without its sums, which the search below needs anyway.
        peak = outputs.amax(dim=1, keepdim=True)
        odds = (outputs - peak).clamp_(min=-80).exp_()
        return _draw(odds.T.contiguous().numpy(), self._edges, noise)

    def score(self, outputs: Tensor, choices: Tensor) -> Tensor:
        """The sum over axes of the chosen options' outputs."""
        if self.axes == 1:
            return outputs.T.gather(0, choices.T).squeeze(0)
        return outputs.T.gather(0, choices.T + self._firsts.to(choices.device)).sum(dim=0)

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        return self.score(self._log_softmax(outputs), choices)

    def entropy(self, outputs: Tensor) -> Tensor:
        return _entropy(self._log_softmax(outputs))

    def assess(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        logs = self._log_softmax(outputs)
        return self.score(logs, choices), _entropy(logs)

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
        # Down the columns, since torch is slow along short rows.
        if self.axes == 1:
            return outputs.T.log_softmax(dim=0).T
        return torch.cat([part.log_softmax(dim=0) for part in outputs.T.split(self.sizes)]).T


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


def _entropy(logs: Tensor) -> Tensor:
    return -(logs.exp() * logs).sum(dim=1)


@compiled
def _best(columns: Floats, edges: Ints) -> Ints:
    """Option by option for all rows at once, which is much faster than argmax on short rows."""
    choices = np.zeros((len(edges) - 1, columns.shape[1]), np.int32)
    for axis in range(len(choices)):
        top, chosen = columns[edges[axis]].copy(), choices[axis]
        for option in range(1, edges[axis + 1] - edges[axis]):
            scores = columns[edges[axis] + option]
            for row in range(len(top)):
                chosen[row] = max(chosen[row], np.int32(option * (scores[row] > top[row])))
                top[row] = max(top[row], scores[row])
    return choices.T.copy().astype(np.int64)


@compiled
def _draw(odds: Floats, edges: Ints, noise: Floats) -> tuple[Ints, Floats]:
    choices = np.empty(noise.shape, np.int64)
    log_prob = np.empty(len(noise), np.float32)
    running = np.empty(len(odds), np.float32)
    for row in range(len(noise)):
        probability = 1.0
        for axis in range(len(edges) - 1):
            first, last = edges[axis], edges[axis + 1] - 1
            total = np.float32(0)
            for option in range(first, last + 1):
                total += odds[option, row]
                running[option] = total
            mark, choice = np.float32(noise[row, axis] * total), 0
            for option in range(first, last):
                choice += running[option] < mark
            choices[row, axis] = choice
            probability *= odds[first + choice, row] / total
        log_prob[row] = np.log(probability)
    return choices, log_prob
