"""One small network that scores every SGU, so that a policy serves any number of them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.core.features import Layout
from marl_grid.core.jit import compiled
from marl_grid.envs.spectrum.observations import SCHEDULER
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS, WEIGHT
from marl_grid.envs.spectrum.selection import EMPTY, Selection
from marl_grid.networks.architectures import MLP
from marl_grid.networks.heads import Head

_FEATURES, _CONTEXT = 6, 3
_ZERO, _ONE, _LIGHTEST = map(np.float32, (0, 1, 1e-6))  # in which logarithms are faster
_FIRST = 100.0  # added to the score of an emergency that must go first


class SchedulerNetwork(MLP):
    def head(self, layout: Layout) -> Head:
        if tuple(layout.fields) != SCHEDULER:
            raise InputError(f"{self.name} is for a scheduler that reads {', '.join(SCHEDULER)}")
        return Selection(layout.fields["scheduler.sgus"].shape[0])


class Scorer(SchedulerNetwork):
    resizable = True

    hidden: list[int] = [32, 32]
    emergencies_first: bool = False

    def build(self, layout: Layout, outputs: int) -> nn.Module:
        sgus, width = layout.fields["scheduler.sgus"].shape[0], _FEATURES + _CONTEXT
        if outputs == 1:
            return _Value(sgus, self.layers(width, 16), self.layers(16 + _CONTEXT, 1))
        return _Scores(sgus, self.layers(width, 1), self.emergencies_first)


@compiled
def _describe(rows: Floats, sgus: int) -> tuple[Floats, Ints, Floats, Floats]:
    """A row for each waiting SGU and its place among the outputs, each scheduler's context, and the
    outputs if nobody waited. `rows` hold the SGUs, the free channels, and each channel's age."""
    channels, count = rows.shape[1] - 4 * sgus - 1, 0
    places, context = np.empty(len(rows) * sgus, np.int64), np.empty((len(rows), 3), rows.dtype)
    blank = np.full((len(rows), sgus + 1), EMPTY, rows.dtype)
    features = np.empty((len(places), _FEATURES + _CONTEXT), rows.dtype)
    for row in range(len(rows)):
        first, freed_soon, blank[row, sgus] = count, 0, rows[row, 4 * sgus]
        for m in range(sgus):
            places[count] = m
            count += rows[row, 4 * m + PACKETS] >= 0.5  # noise and attacks make counts fractional
        for column in range(4 * sgus + 1, rows.shape[1]):
            held = rows[row, column]  # in holding times
            freed_soon += (held > 0) & (np.ceil(held) - held < 0.25)
        # Shares, which mean the same at any size.
        shares = blank[row, sgus] / channels, (count - first) / sgus, freed_soon / channels
        for i in range(_CONTEXT):
            context[row, i] = 4 * shares[i] - 2
        for i in range(first, count):
            at = 4 * places[i]
            packets, urgent = rows[row, at + PACKETS], max(rows[row, at + EMERGENCIES], _ZERO)
            features[i, 0], features[i, 1] = np.log(packets) - 1, 2 / packets - 1
            features[i, 2], features[i, 3] = 2 * min(urgent, 1), np.log(urgent + _ONE)
            features[i, 4] = 2 * rows[row, at + INTERRUPTED] - 1
            features[i, 5] = 2 * np.log(max(rows[row, at + WEIGHT], _LIGHTEST)) - 1
            for j in range(_CONTEXT):
                features[i, _FEATURES + j] = context[row, j]
            places[i] += row * (sgus + 1)
    return features[:count], places[:count], context, blank


@compiled
def _describe_backward(rows: Floats, sgus: int, places: Ints, slopes: Floats) -> Floats:
    """A limit that is just met keeps its slope, or no gradient would lead to a false emergency."""
    found = np.zeros(rows.shape, rows.dtype)
    for i in range(len(places)):
        row, at = places[i] // (sgus + 1), 4 * (places[i] % (sgus + 1))
        packets, urgent = rows[row, at + PACKETS], rows[row, at + EMERGENCIES]
        found[row, at + PACKETS] = (slopes[i, 0] - 2 * slopes[i, 1] / packets) / packets
        if urgent >= 0:
            capped = 2 * slopes[i, 2] * (urgent <= 1)
            found[row, at + EMERGENCIES] = capped + slopes[i, 3] / (urgent + 1)
        found[row, at + INTERRUPTED] = 2 * slopes[i, 4]
        if rows[row, at + WEIGHT] > _LIGHTEST:
            found[row, at + WEIGHT] = 2 * slopes[i, 5] / rows[row, at + WEIGHT]
        found[row, 4 * sgus] += 4 * slopes[i, _FEATURES] / (rows.shape[1] - 4 * sgus - 1)
    return found


class _Features(torch.autograd.Function):
    """Compiled, since torch's thirty small operations took longer than the network does."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, sgus: int) -> tuple[Tensor, ...]:
        given = rows.numpy(force=True)
        parts = _describe(given, sgus)
        found = tuple(torch.as_tensor(part, device=rows.device) for part in parts)
        if ctx:
            ctx.given = given, sgus, parts[1]
            ctx.mark_non_differentiable(*found[1:])
        return found

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        found = _describe_backward(*ctx.given, slopes[0].numpy(force=True))
        return torch.as_tensor(found, device=slopes[0].device), None

    @classmethod
    def of(cls, rows: Tensor, sgus: int) -> tuple[Tensor, ...]:
        return cls.apply(rows, sgus) if rows.requires_grad else cls.forward(None, rows, sgus)


class _Scores(nn.Module):
    def __init__(self, sgus: int, score: nn.Module, emergencies_first: bool) -> None:
        super().__init__()
        self.sgus, self.score, self.emergencies_first = sgus, score, emergencies_first

    def forward(self, rows: Tensor) -> Tensor:
        features, places, _, blank = _Features.of(rows, self.sgus)
        outputs = blank.put_(places, self.score.forward(features))
        if self.emergencies_first:
            outputs[:, :-1] += _FIRST * (rows[:, EMERGENCIES : 4 * self.sgus : 4] >= 0.5)
        return outputs


class _Value(nn.Module):
    """PPO's critic: a sum over the waiting SGUs, and then a value."""

    def __init__(self, sgus: int, each: nn.Module, together: nn.Module) -> None:
        super().__init__()
        self.sgus, self.each, self.together = sgus, each, together

    def forward(self, rows: Tensor) -> Tensor:
        features, places, context, _ = _Features.of(rows, self.sgus)
        parts, owners = self.each(features), places // (self.sgus + 1)
        sums = parts.new_zeros(len(rows), parts.shape[1]).index_add(0, owners, parts)
        return self.together(torch.cat([sums * (4 / self.sgus), context], dim=1))
