"""The scheduling paper's HDP: a scheduler, a system model and a critic (its figure 3)."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.core.features import Layout
from marl_grid.core.jit import compiled
from marl_grid.envs.spectrum.queues import EMERGENCIES, INTERRUPTED, PACKETS, WEIGHT
from marl_grid.envs.spectrum.scorer import SchedulerNetwork
from marl_grid.envs.spectrum.settings import SpectrumSettings
from marl_grid.networks.lookahead import Lookahead

MOST_SGUS = 12  # it tries every allocation
_SIZES = np.bitwise_count(np.arange(2**MOST_SGUS))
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
        self.sgus = layout.fields["scheduler.sgus"].shape[0]
        self.extra = settings.interruption, settings.emergency
        inputs = layout.fields["channel.held"].width + 3 * self.sgus
        self.hidden = nn.Linear(inputs, settings.hidden[0])
        self.output = nn.Linear(settings.hidden[0], 1)

    def value(self, rows: Tensor) -> Tensor:
        inputs = torch.as_tensor(_inputs(rows.numpy(force=True), self.sgus), device=rows.device)
        return -self.output((self.hidden(inputs) / 2).tanh_())[:, 0]  # equation 22

    def forward(self, rows: Tensor) -> Tensor:
        """Equation 13: 1 for the SGUs of the allocation with the least cost now and later."""
        given = rows.numpy(force=True)
        allocations, cost, later = _outcomes(given, self.sgus, *self.extra)
        value = self.value(torch.as_tensor(later, device=rows.device)).numpy(force=True)
        cost -= self.discount.item() * _COST * value
        return torch.as_tensor(_cheapest(given, self.sgus, allocations, cost), device=rows.device)


# In these loops, `rows` hold the SGUs, the free channels, and each channel's age.


@compiled
def _inputs(rows: Floats, sgus: int) -> Floats:
    """Equation 1."""
    channels = rows.shape[1] - 4 * sgus - 1
    inputs = np.empty((len(rows), channels + 3 * sgus), rows.dtype)
    for row in range(len(rows)):
        for channel in range(channels):
            inputs[row, channel] = rows[row, 4 * sgus + 1 + channel] == 0
        for m in range(sgus):
            inputs[row, channels + 3 * m] = min(rows[row, 4 * m + PACKETS] / _PACKETS, 2)
            inputs[row, channels + 3 * m + 1] = rows[row, 4 * m + INTERRUPTED]
            inputs[row, channels + 3 * m + 2] = rows[row, 4 * m + EMERGENCIES] > 0
    return inputs


@compiled
def _outcomes(
    rows: Floats, sgus: int, interruption: float, emergency: float
) -> tuple[Ints, Floats, Floats]:
    """The system model (equations 14 and 15): every allocation as its row and a bit for each SGU
    that sends, its cost, and the row that follows."""
    found: list[int] = []
    for row in range(len(rows)):
        waiting = served = 0
        for m in range(sgus):
            waiting |= (rows[row, 4 * m + PACKETS] > 0) << m
        while True:
            if _SIZES[served] == rows[row, 4 * sgus]:
                found.extend((row, served))
            if served == waiting:
                break
            served = (served - waiting) & waiting  # its next subset
    allocations = np.array(found).reshape(-1, 2)
    cost, later = np.zeros(len(allocations), rows.dtype), rows[allocations[:, 0]]
    for i in range(len(later)):
        for m in range(sgus):
            sends, at = allocations[i, 1] >> m & 1, 4 * m
            waits = (later[i, at + PACKETS] > 0) - sends
            extra = interruption * later[i, at + INTERRUPTED]
            extra += emergency * (later[i, at + EMERGENCIES] > 0)
            cost[i] += waits * (later[i, at + WEIGHT] + extra)
            later[i, at + PACKETS] -= sends
            later[i, at + EMERGENCIES] -= sends
            later[i, at + INTERRUPTED] = waits
    return allocations, cost, later


@compiled
def _cheapest(rows: Floats, sgus: int, allocations: Ints, cost: Floats) -> Floats:
    outputs, least = np.zeros((len(rows), sgus + 1), rows.dtype), np.full(len(rows), np.inf)
    outputs[:, sgus] = rows[:, 4 * sgus]
    for i in range(len(cost)):
        row = allocations[i, 0]
        if cost[i] < least[row]:
            least[row] = cost[i]
            for m in range(sgus):
                outputs[row, m] = allocations[i, 1] >> m & 1
    return outputs
