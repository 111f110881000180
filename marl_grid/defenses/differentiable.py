"""Filters that are written once, in torch, and that gradient attacks go through exactly."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from marl_grid.core.arrays import Array, Arrays
from marl_grid.core.draws import Draws
from marl_grid.core.filter import Filter, Filtered


class DifferentiableFilter(Filter):
    @abstractmethod
    def transform(self, observations: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
        """The observations that change."""

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        with torch.no_grad():
            changes = self.transform(_tensors(observations), draws)
        return Filtered({name: values.numpy() for name, values in changes.items()})

    def backward(
        self, gradients: Arrays, before: Arrays, after: Arrays, draws: Draws, straight_through: bool
    ) -> Arrays:
        tensors = _tensors(before)
        leaves = {n: t.requires_grad_() for n, t in tensors.items() if t.is_floating_point()}
        outputs = tensors | self.transform(dict(tensors), draws)
        total = sum((outputs[name] * torch.tensor(part)).sum() for name, part in gradients.items())
        if isinstance(total, Tensor) and total.requires_grad:
            total.backward()
        exact = {
            name: np.zeros(leaf.shape) if leaf.grad is None else leaf.grad.numpy()
            for name, leaf in leaves.items()
        }
        for name in gradients.keys() & exact.keys() if straight_through else ():
            exact[name] = np.where(exact[name] == 0, gradients[name], exact[name])
        return exact


def _tensors(observations: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(values) for name, values in observations.items()}
