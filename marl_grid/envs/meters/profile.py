"""A day's profile: features in which theft shows, whenever the household happens to be at home."""

import numpy as np
import torch
from torch import Tensor, nn

from marl_grid.core.errors import InputError
from marl_grid.core.features import Layout
from marl_grid.envs.meters.days import STATISTICS, quantile_ranks
from marl_grid.networks.architectures import MLP

_FLOOR = 0.01  # of the usual reading, added before taking logarithms
_SPANS = 1, 3, 7, 14  # recent days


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
        day = rows[:, self.day]
        levels = _log(_sorted(day))
        parts = [levels, _log(_sorted(day.diff(dim=1).abs())), rows[:, self.missing]]
        if self.history:
            today = torch.cat([_log(day.mean(dim=1, keepdim=True)), levels[:, self.ranks]], dim=1)
            past = _log(rows[:, self.history]).unflatten(1, (-1, STATISTICS)).mT.contiguous()
            past = torch.cat([_sorted(past)[..., self.quantiles], past @ self.recent], dim=2)
            # Larger than the levels, since a fall by a third already matters.
            parts.append(4 * (past - today[..., None]).flatten(1))
        return torch.cat(parts, dim=1)


class ProfileNetwork(MLP):
    def build(self, layout: Layout, outputs: int) -> nn.Module:
        profile = Profile(layout)
        return nn.Sequential(profile, self.layers(profile.width, outputs))


def _log(values: Tensor) -> Tensor:
    return (values + _FLOOR).log().add(1).mul_(0.5)  # about -2 to 2


def _sorted(values: Tensor) -> Tensor:
    if values.requires_grad or not values.is_cpu:
        return values.sort(dim=-1).values
    # numpy sorts short rows many times faster.
    return torch.from_numpy(np.sort(values.numpy(), axis=-1))
