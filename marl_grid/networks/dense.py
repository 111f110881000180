"""Dense layers with ReLUs between them, as one step for autograd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_grid.core.arrays import Floats
from marl_grid.core.jit import compiled
from marl_grid.networks.product import product


def dense(rows: Tensor, parts: Sequence[Tensor]) -> Tensor:
    """`parts` are each layer's weight and bias, with the first weight transposed."""
    return _Dense.apply(rows, *parts) if torch.is_grad_enabled() else _forward(rows, parts)[0]


def _forward(rows: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, list[Floats], list[Floats]]:
    """The outputs, and each layer's inputs and weight."""
    inputs, arrays = [rows.numpy(force=True)], [part.numpy(force=True) for part in parts]
    weights = [arrays[0], *(weight.T for weight in arrays[2::2])]
    for weight, bias in zip(weights, arrays[1::2], strict=True):
        inputs.append(product(inputs[-1], weight, bias, -np.inf if weight is weights[-1] else 0.0))
    # Column by column, as heads read them.
    return torch.from_numpy(inputs.pop().T.copy().T), inputs, weights


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, *parts: Tensor) -> Tensor:
        outputs, ctx.inputs, ctx.weights = _forward(rows, parts)
        return outputs

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        slope = by_output.numpy()
        found = [slope.sum(axis=0)]  # last to first
        for inputs, weight in zip(ctx.inputs[:0:-1], ctx.weights[:0:-1], strict=True):
            found.append(product(slope.T, inputs))
            slope = product(slope, weight.T)
            found.append(_through_relu(slope, inputs))
        found.append(product(ctx.inputs[0].T, slope))
        wanted = ctx.needs_input_grad[0]
        by_row = torch.from_numpy(product(slope, ctx.weights[0].T)) if wanted else None
        return by_row, *map(torch.from_numpy, reversed(found))


@compiled
def _through_relu(slope: Floats, outputs: Floats) -> Floats:
    """Clears the slope where the ReLU gave 0, and returns what is left in each column."""
    total = np.zeros(slope.shape[1], np.float32)
    for row in range(len(slope)):
        for column in range(slope.shape[1]):
            slope[row, column] = kept = slope[row, column] * np.float32(outputs[row, column] > 0)
            total[column] += kept
    return total
