"""A day's profile: features in which theft shows, whenever the household happens to be at home."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.core.features import Layout
from marl_grid.core.jit import compiled
from marl_grid.envs.meters.days import STATISTICS, quantile_ranks
from marl_grid.networks.architectures import MLP

_FLOOR = 0.01  # of the usual reading, added before taking logarithms
_SPANS = 1, 3, 7, 14  # recent days
_LANES = 128  # columns that are sorted together, within the fastest cache


class Profile(nn.Module):
    """Sorted log readings and steps between them, and how the day compares with its history.

    They are computed inside the network, so that gradient attacks reach the readings.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        if "detector.day" not in layout.fields:
            raise InputError("a profile needs to read detector.day")
        self.day, self.history = (
            layout.columns["detector.day"],
            layout.columns.get("detector.history"),
        )
        self.missing = layout.columns.get("detector.missing", slice(0, 0))
        self.ranks = quantile_ranks(layout.fields["detector.day"].width)
        if self.history:
            days = layout.fields["detector.history"].shape[0]
            ago = torch.arange(days, 0, -1)[:, None]
            recent = (ago <= torch.tensor(_SPANS)).float()
            self.register_buffer("recent", recent / recent.sum(dim=0), persistent=False)
            self.quantiles = torch.linspace(0, days - 1, 7, device="cpu").round().long().tolist()
        self.width = self(torch.zeros(1, layout.width)).shape[1]

    def forward(self, rows: Tensor) -> Tensor:
        columns = rows.T.contiguous()  # so that every step runs along the rows, which are many
        day = columns[self.day]
        levels = _log(_sorted(day))
        parts = [levels, _log(_sorted(day.diff(dim=0).abs())), columns[self.missing]]
        if self.history:
            today = torch.cat([_log(day.mean(dim=0, keepdim=True)), levels[self.ranks]])
            past = _log(columns[self.history]).unflatten(0, (-1, STATISTICS)).flatten(1)
            past = torch.cat([_sorted(past)[self.quantiles], self.recent.T @ past])
            # Larger than the levels, since a fall by a third already matters.
            parts += past.unflatten(1, today.shape).sub_(today).mul_(4).unbind(1)
        return torch.cat(parts).T


class ProfileNetwork(MLP):
    def build(self, layout: Layout, outputs: int) -> nn.Module:
        profile = Profile(layout)
        return nn.Sequential(profile, self.layers(profile.width, outputs))


def _log(values: Tensor) -> Tensor:
    return (values + _FLOOR).log_().add_(1).mul_(0.5)  # about -2 to 2


def _sorted(values: Tensor) -> Tensor:
    if values.requires_grad or not values.is_cpu:
        return values.sort(dim=0).values
    return torch.from_numpy(_sort_columns(values.numpy(), _exchanges(len(values))))


@cache
def _exchanges(count: int) -> Ints:
    """Batcher's merge exchange: the pairs of places that, put in order in turn, sort anything."""
    pairs, powers = [], [2**n for n in reversed(range((count - 1).bit_length()))]
    for p in powers:
        for bit, distance in [(0, p), *((p, q - p) for q in powers if q > p)]:
            pairs += [(n, n + distance) for n in range(count - distance) if n & p == bit]
    return np.array(pairs, np.uint64).reshape(-1, 2)


@compiled
def _sort_columns(values: Floats, exchanges: Ints) -> Floats:
    """All columns take the same steps, so the processor takes them for many at once."""
    out, block = np.empty_like(values), np.zeros((len(values), _LANES), values.dtype)
    for start in range(0, values.shape[1], _LANES):
        for place in range(len(values)):
            part = values[place, start : start + _LANES]
            for lane in range(len(part)):
                block[place, lane] = part[lane]
        for pair in range(len(exchanges)):
            low, high = exchanges[pair, 0], exchanges[pair, 1]
            for lane in range(block.shape[1]):
                a, b = block[low, lane], block[high, lane]
                block[low, lane], block[high, lane] = (b if b < a else a), (a if b < a else b)
        for place in range(len(values)):
            into = out[place, start : start + _LANES]
            for lane in range(len(into)):
                into[lane] = block[place, lane]
    return out
