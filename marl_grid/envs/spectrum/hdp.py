"""The scheduling paper's HDP: a scheduler, a system model and a critic (its figure 3)."""

import torch
from pydantic import Field
from torch import Tensor, nn

from marl_grid.core.errors import InputError
from marl_grid.core.features import Layout
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS, WEIGHT
from marl_grid.envs.spectrum.scorer import SchedulerNetwork, unpack
from marl_grid.envs.spectrum.settings import SpectrumSettings
from marl_grid.networks.lookahead import Lookahead

MOST_SGUS = 12  # it tries every allocation
_PACKETS, _COST = 10.0, 100.0  # the critic's units, in which the paper's learning rate is stable


class HDPNetwork(SchedulerNetwork):
    differentiable = False

    hidden: list[int] = Field([35], min_length=1, max_length=1)
    # The system model's weights. `prepare` sets them to the environment's.
    interruption: float = 0.0
    emergency: float = 0.0

    def prepare(self, settings: SpectrumSettings) -> None:
        self.interruption, self.emergency = settings.interruption, settings.emergency

    def check(self, settings: SpectrumSettings) -> None:
        if (self.interruption, self.emergency) != (settings.interruption, settings.emergency):
            raise InputError(
                f"hdp's model and critic are for env.interruption={self.interruption:g} and "
                f"env.emergency={self.emergency:g}. Train it again for other weights."
            )

    def build(self, layout: Layout, outputs: int) -> nn.Module:
        if outputs == 1:
            raise InputError("the hdp network learns by the algorithm hdp")
        if outputs - 1 > MOST_SGUS:
            raise InputError(f"hdp tries every allocation, so it takes at most {MOST_SGUS} SGUs")
        return _HDP(layout, self)


class _HDP(Lookahead):
    unit = _COST

    def __init__(self, layout: Layout, settings: HDPNetwork) -> None:
        super().__init__()
        self.layout, self.extra = layout, (settings.interruption, settings.emergency)
        sgus, channels = (
            layout.fields["scheduler.sgus"].shape[0],
            layout.fields["channel.held"].width,
        )
        self.hidden = nn.Linear(channels + 3 * sgus, settings.hidden[0])
        self.output = nn.Linear(settings.hidden[0], 1)
        subsets = (torch.arange(2**sgus)[:, None] >> torch.arange(sgus)) & 1
        self.subsets: Tensor
        self.register_buffer("subsets", subsets.float(), persistent=False)

    def value(self, rows: Tensor) -> Tensor:
        sgus, _, held = unpack(rows, self.layout)
        own = _inputs(sgus[..., PACKETS], sgus[..., INTERRUPTED], sgus[..., EMERGENCIES])
        return -self._cost_to_go(self.hidden(torch.cat([1.0 * (held == 0), own.flatten(1)], dim=1)))

    def _cost_to_go(self, hidden: Tensor) -> Tensor:
        return self.output((hidden / 2).tanh())[:, 0]  # equation 22

    def forward(self, rows: Tensor) -> Tensor:
        """Equation 13: 1 for the SGUs of the allocation with the least cost now and later."""
        sgus, free, held = unpack(rows, self.layout)
        packets, urgent = sgus[..., PACKETS], sgus[..., EMERGENCIES]
        waiting = 1.0 * (packets > 0)
        weight = (
            sgus[..., WEIGHT]
            + self.extra[0] * sgus[..., INTERRUPTED]
            + self.extra[1] * (urgent > 0)
        )
        # The system model (equations 14 and 15), for an SGU that waits and for one that sends.
        waits = _inputs(packets, waiting, urgent)
        sends = _inputs(packets - waiting, 0 * waiting, urgent - 1)
        row, subset = (
            ((waiting @ self.subsets.T == free) & (self.subsets.sum(dim=1) == free)).nonzero().T
        )
        served = self.subsets[subset]
        later = torch.where(served[..., None] > 0, sends[row], waits[row]).flatten(1)
        future = self._cost_to_go(self.hidden(torch.cat([1.0 * (held == 0)[row], later], dim=1)))
        cost = (weight[row] * (waiting[row] - served)).sum(dim=1) + self.discount * _COST * future
        costs = rows.new_full((len(rows), len(self.subsets)), torch.inf).index_put_(
            (row, subset), cost
        )
        return torch.cat([self.subsets[costs.argmin(dim=1)], free], dim=1)


def _inputs(packets: Tensor, interrupted: Tensor, urgent: Tensor) -> Tensor:
    """Equation 1."""
    return torch.stack([(packets / _PACKETS).clamp(max=2), interrupted, 1.0 * (urgent > 0)], dim=2)
