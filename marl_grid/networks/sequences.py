"""Networks that read their first observation as a series. Other observations join at the end.

None of them remembers anything from one step to the next: `recurrent` does.
"""

from abc import abstractmethod
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from marl_grid.core.features import Layout
from marl_grid.networks.architectures import MLP

Width = Annotated[int, Field(ge=1, le=1024)]


class SeriesNetwork(MLP):
    """An encoder of the series, and then dense layers."""

    hidden: list[Width] = Field([64], max_length=16)

    @abstractmethod
    def encoder(self) -> nn.Module:
        """From (rows, 1, length) to anything with rows first."""

    def build(self, layout: Layout, outputs: int) -> nn.Module:
        length, encoder = next(iter(layout.fields.values())).width, self.encoder()
        encoded = encoder(torch.zeros(1, 1, length)).numel()
        return _Joined(length, encoder, self.layers(encoded + layout.width - length, outputs))


class CNN(SeriesNetwork):
    """Convolutions that each halve the length."""

    widths: list[Width] = Field([16, 32], min_length=1, max_length=8)

    def encoder(self) -> nn.Module:
        layers: list[nn.Module] = []
        for before, after in zip([1, *self.widths], self.widths, strict=False):
            layers += [nn.Conv1d(before, after, 5, stride=2, padding=2), nn.ReLU()]
        return nn.Sequential(*layers)


class TCN(SeriesNetwork):
    """Causal convolutions with doubling dilation and residual links, averaged over time."""

    width: Width = 16
    depth: int = Field(4, ge=1, le=10)

    def encoder(self) -> nn.Module:
        blocks = [_CausalBlock(self.width, 2**level) for level in range(self.depth)]
        return nn.Sequential(nn.Conv1d(1, self.width, 1), *blocks, nn.AdaptiveAvgPool1d(1))


class GRU(SeriesNetwork):
    cell: ClassVar[type[nn.GRU | nn.LSTM]] = nn.GRU

    width: Width = 32
    fold: Width = 4  # values that each step takes in: time goes into steps, hardly into inputs

    def encoder(self) -> nn.Module:
        return _LastState(self.cell(self.fold, self.width, batch_first=True))


class LSTM(GRU):
    cell = nn.LSTM


class _Joined(nn.Module):
    def __init__(self, length: int, encoder: nn.Module, dense: nn.Module) -> None:
        super().__init__()
        self.length, self.encoder, self.dense = length, encoder, dense

    def forward(self, rows: Tensor) -> Tensor:
        encoded = self.encoder(rows[:, None, : self.length]).flatten(1)
        return self.dense(torch.cat([encoded, rows[:, self.length :]], dim=1))


class _CausalBlock(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.reach, self.convolution = 2 * dilation, nn.Conv1d(width, width, 3, dilation=dilation)

    def forward(self, series: Tensor) -> Tensor:
        return series + self.convolution(nn.functional.pad(series, (self.reach, 0))).relu()


class _LastState(nn.Module):
    def __init__(self, cell: nn.GRU | nn.LSTM) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, series: Tensor) -> Tensor:
        fold = self.cell.input_size
        padded = nn.functional.pad(series[:, 0], (-series.shape[2] % fold, 0))
        return self.cell(padded.unflatten(1, (padded.shape[1] // fold, fold)))[0][:, -1]
