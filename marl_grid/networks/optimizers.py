"""Optimizers that take gradients as arguments and keep their state in plain tensors.

torch.optim's bookkeeping takes longer than the step itself for a small network.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Descent(torch.optim.Optimizer):
    """Plain gradient steps."""

    def __init__(self, parameters: list[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self.parameters = parameters
        self.tensors: list[Tensor] = []  # what a checkpoint must hold

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # torch's own imports its compiler, which adds a second to every start.
        self.param_groups.append(self.defaults | param_group)

    @torch.no_grad()
    def descend(self, gradients: Sequence[Tensor], lr: float) -> None:
        torch._foreach_add_(self.parameters, list(gradients), alpha=-lr)


class Adam(Descent):
    def __init__(self, parameters: list[Tensor]) -> None:
        super().__init__(parameters)
        self.means, self.squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        self.steps = parameters[0].new_zeros(())
        self.tensors = [self.steps, *self.means, *self.squares]

    @torch.no_grad()
    def descend(self, gradients: Sequence[Tensor], lr: float) -> None:
        self.steps += 1
        torch._fused_adam_(
            self.parameters,
            [gradient.contiguous() for gradient in gradients],  # the kernel ignores strides
            self.means,
            self.squares,
            [],
            [self.steps] * len(gradients),
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


def clip_norm(gradients: list[Tensor], most: float) -> None:
    """Scale them down in place, so that their joint norm is at most this."""
    norm = torch.stack(torch._foreach_norm(gradients)).norm()
    torch._foreach_mul_(gradients, (most / (norm + 1e-6)).clamp(max=1.0))
