"""One small network that scores every SGU, so that a policy serves any number of them."""

import torch
from torch import Tensor, nn

from marl_grid.core.errors import InputError
from marl_grid.core.features import Layout
from marl_grid.envs.spectrum.observations import SCHEDULER
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS, WEIGHT
from marl_grid.envs.spectrum.selection import EMPTY, Selection
from marl_grid.networks.architectures import MLP
from marl_grid.networks.heads import Head

_FEATURES, _CONTEXT = 6, 3
_FIRST = 100.0  # added to the score of an emergency that must go first


class SchedulerNetwork(MLP):
    def head(self, layout: Layout) -> Head:
        if tuple(layout.fields) != SCHEDULER:
            raise InputError(f"{self.name} is for a scheduler that reads {', '.join(SCHEDULER)}")
        return Selection(layout.fields["scheduler.sgus"].shape[0])


def unpack(rows: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
    """The SGUs, the free channels, and for how many holding times each channel has been held."""
    sgus, free, held = (rows[:, layout.columns[name]] for name in SCHEDULER)
    return sgus.unflatten(1, (-1, 4)), free, held


class Scorer(SchedulerNetwork):
    resizable = True

    hidden: list[int] = [32, 32]
    emergencies_first: bool = False

    def build(self, layout: Layout, outputs: int) -> nn.Module:
        if outputs == 1:
            return _Value(
                layout, self.layers(_FEATURES + _CONTEXT, 16), self.layers(16 + _CONTEXT, 1)
            )
        return _Scores(layout, self.layers(_FEATURES + _CONTEXT, 1), self.emergencies_first)


def _features(rows: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
    """A row for each waiting SGU, where those are among all SGUs, and each scheduler's context."""
    sgus, free, held = unpack(rows, layout)
    # Noise and attacks make counts fractional.
    waiting, channels = sgus[..., PACKETS] >= 0.5, held.shape[1]
    # Shares, which mean the same at any size.
    freed_soon = ((held > 0) & ((-held) % 1 < 0.25)).float().mean(dim=1, keepdim=True)
    context = torch.cat([free / channels, waiting.float().mean(dim=1, keepdim=True), freed_soon], 1)
    places = waiting.flatten().nonzero()[:, 0]
    own = sgus.flatten(0, 1).index_select(0, places)
    packets, urgent = own[:, PACKETS], own[:, EMERGENCIES].clamp(min=0)
    parts = (
        packets.log() - 1,
        2 / packets - 1,
        2 * urgent.clamp(max=1),
        urgent.log1p(),
        2 * own[:, INTERRUPTED] - 1,
        2 * own[:, WEIGHT].clamp(min=1e-6).log() - 1,
    )
    context = 4 * context - 2
    shared = context.index_select(0, places // sgus.shape[1])
    return torch.cat([torch.stack(parts, dim=1), shared], dim=1), places, context


class _Scores(nn.Module):
    def __init__(self, layout: Layout, score: nn.Module, emergencies_first: bool) -> None:
        super().__init__()
        self.layout, self.score, self.emergencies_first = layout, score, emergencies_first

    def forward(self, rows: Tensor) -> Tensor:
        sgus, free, _ = unpack(rows, self.layout)
        features, places, _ = _features(rows, self.layout)
        scores = rows.new_full((sgus.shape[0] * sgus.shape[1],), EMPTY)
        scores = scores.index_copy(0, places, self.score(features)[:, 0]).view(sgus.shape[:2])
        if self.emergencies_first:
            scores = scores + _FIRST * (sgus[..., EMERGENCIES] >= 0.5)
        return torch.cat([scores, free], dim=1)


class _Value(nn.Module):
    """PPO's critic: a sum over the waiting SGUs, and then a value."""

    def __init__(self, layout: Layout, each: nn.Module, together: nn.Module) -> None:
        super().__init__()
        self.layout, self.each, self.together = layout, each, together

    def forward(self, rows: Tensor) -> Tensor:
        features, places, context = _features(rows, self.layout)
        sgus = self.layout.fields["scheduler.sgus"].shape[0]
        parts = self.each(features)
        sums = parts.new_zeros(len(rows), parts.shape[1]).index_add(0, places // sgus, parts)
        return self.together(torch.cat([sums * (4 / sgus), context], dim=1))
