"""Dense layers with ReLUs between them, as one step for autograd, multiplied by oneDNN.

On AMD's processors, torch's usual MKL takes twice as long.
"""

from typing import Any

import torch
from torch import Tensor

# oneDNN compiles for each new number of rows. Minibatches have few sizes, and acting rounds up.
ROUND = 128
FEWEST = 5 * ROUND  # rows for which it pays
_SUITS = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_supported()
_linear: Any = _SUITS and torch.ops.mkldnn._linear_pointwise.default


def suits(rows: Tensor, training: bool) -> bool:
    return (
        _SUITS
        and (rows.is_cpu, rows.ndim, rows.dtype) == (True, 2, torch.float32)
        and rows.shape[0] >= FEWEST
        and (training or rows.shape[0] % ROUND == 0)
    )


def dense(rows: Tensor, layers: list[tuple[Tensor, Tensor]]) -> Tensor:
    """`layers` are weights and biases. The result lies column by column."""
    if torch.is_grad_enabled():
        return _Dense.apply(rows, *(part for layer in layers for part in layer))
    if rows.is_contiguous():  # then a layer is one kernel
        for weight, bias in layers[:-1]:
            rows = _linear(rows, weight, bias, "relu", [], "")
        layers = layers[-1:]
    return _forward(rows, layers)[-1]


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`. Only `left` is copied if it lies column by column."""
    if min(left.shape) < 8:
        return left @ right.T
    return _linear(left, right, None, "none", [], "")


def _forward(rows: Tensor, layers: Any) -> list[Tensor]:
    """Each layer's inputs, and the outputs. By column, the backward pass transposes nothing."""
    seen = [rows]
    for weight, bias in layers:
        inputs = seen[-1].relu_() if len(seen) > 1 else rows
        seen.append(_product(weight, inputs).t_().add_(bias))
    return seen


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, *parts: Tensor) -> Tensor:
        *inputs, outputs = _forward(rows, zip(parts[::2], parts[1::2], strict=True))
        ctx.save_for_backward(*inputs, *parts[::2])
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        saved, found, columns = ctx.saved_tensors, list[Tensor](), slope.T.contiguous()
        depth = len(saved) // 2
        for place in reversed(range(depth)):
            inputs, weight = saved[place].T, saved[depth + place]
            found[:0] = _product(columns, inputs), columns.sum(dim=1)
            if not (place or ctx.needs_input_grad[0]):
                return None, *found
            columns = _product(weight.T, columns.T)
            if place:
                torch.ops.aten.threshold_backward.grad_input(columns, inputs, 0, grad_input=columns)
        return columns.T, *found
