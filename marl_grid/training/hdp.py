"""Heuristic dynamic programming: temporal differences for a lookahead network's critic."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_grid.core.arrays import Arrays
from marl_grid.networks.optimizers import Descent
from marl_grid.training.learner import ArrayLearner, ArrayModule, Batch
from marl_grid.training.methods import HDP
from marl_grid.training.transitions import Transitions


class HDPModule(ArrayModule):
    def _forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        return {"values": self.network.value(batch["features"])}


class HDPLearner(ArrayLearner):
    optimizer_class = Descent

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> Tensor:
        network = self.module[module_id].unwrapped().network
        with torch.no_grad():
            target = batch["rewards"] + network.discount * network.value(batch["next_features"])
        return (fwd_out["values"] - target).square().mean() / 2


class Steps:
    """A round's transitions in the order in which they happened."""

    def __init__(self, method: HDP, discount: float) -> None:
        self.discount = discount
        self.scalars: dict[str, float] = {}
        self.memory: Arrays = {}

    def __call__(self, fresh: Transitions, module: Any, rng: np.random.Generator) -> Arrays | None:
        network, features = module.network, fresh.columns["features"]
        network.discount.fill_(self.discount)
        # An episode's end only cuts the process off, so its last step teaches nothing.
        rows = np.flatnonzero(fresh.following >= 0)
        if not len(rows):
            return None
        with torch.no_grad():
            expected = network.value(torch.tensor(features).to(network.discount)).mean().item()
        earned = fresh.advantages(np.zeros_like(fresh.rewards), self.discount, decay=1.0)
        self.scalars = {"critic": expected * network.unit, "return": float(earned.mean())}
        return {
            "features": features[rows],
            "next_features": features[fresh.following[rows]],
            "rewards": fresh.rewards[rows] / np.float32(network.unit),
        }
