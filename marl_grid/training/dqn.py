"""Double DQN: its module, loss and replay buffer."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl_grid.core.arrays import Arrays
from marl_grid.networks.architectures import BLOCK
from marl_grid.training.learner import ArrayLearner, ArrayModule, Batch
from marl_grid.training.methods import DQN
from marl_grid.training.transitions import Transitions


class DQNModule(ArrayModule):
    def setup(self) -> None:
        super().setup()
        self.target = deepcopy(self.network).requires_grad_(False).eval()
        self.updates = 0


class DQNLearner(ArrayLearner):
    def minibatches(self, role: str, columns: Batch, seed: int) -> Iterator[Batch]:
        """Between copies the target network stands still, so it takes many minibatches at once."""
        module, method = self.module[role].unwrapped(), self.method
        if "next_features" not in columns:
            yield from super().minibatches(role, columns, seed)
            return
        start = 0
        while start < len(columns["features"]):
            until_copy = method.target_every - module.updates % method.target_every
            end = start + method.minibatch * min(until_copy, max(1, BLOCK // method.minibatch))
            stretch = {name: column[start:end] for name, column in columns.items()}
            stretch["target_outputs"] = module.target(stretch["next_features"])
            for batch in super().minibatches(role, stretch, seed):
                yield batch
                module.updates += 1
            if module.updates % method.target_every == 0:
                module.target.load_state_dict(module.network.state_dict())
            start = end

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> Tensor:
        module = self.module[module_id].unwrapped()
        target = batch["rewards"]
        if "next_features" in batch:
            with torch.no_grad():
                future = module.head.score(
                    batch["target_outputs"], self.next_choices(module, batch)
                )
                target = torch.addcmul(target, batch["discounts"], future)
        return nn.functional.mse_loss(
            module.head.score(fwd_out["outputs"], batch["choices"]), target
        )

    def next_choices(self, module: DQNModule, batch: Batch) -> Tensor:
        """The actions by which the target network values the next states."""
        later = batch["next_features"]
        return torch.as_tensor(module.head.best(module.network(later)), device=later.device)


class Replay:
    """A ring of one role's latest transitions."""

    def __init__(self, method: DQN, discount: float) -> None:
        self.method, self.discount = method, discount
        self.ring: Arrays = {}
        self.added = 0
        self.scalars: dict[str, float] = {}

    def __call__(self, fresh: Transitions, module: Any, rng: np.random.Generator) -> Arrays | None:
        capacity = self.method.replay
        # Rows are in order of time, so the last ones of a large round would be no fair sample.
        kept = rng.permutation(len(fresh))[:capacity] if len(fresh) > capacity else slice(None)
        following = fresh.following[kept]
        columns = {
            "features": fresh.columns["features"][kept],
            "choices": fresh.columns["choices"][kept],
            "rewards": fresh.rewards[kept],
        }
        if self.discount:  # without one, the next state has no part in the loss
            columns["next_features"] = fresh.columns["features"][following]
            columns["discounts"] = np.float32(self.discount) * (following >= 0)
        places = (self.added + np.arange(len(following))) % capacity
        for name, column in columns.items():
            if name not in self.ring:
                self.ring[name] = np.empty((capacity, *column.shape[1:]), column.dtype)
            self.ring[name][places] = column
        self.added += len(following)
        if not self.added:
            return None
        size = self.method.updates * self.method.minibatch
        rows = rng.integers(min(self.added, capacity), size=size)
        return {name: column.take(rows, axis=0) for name, column in self.ring.items()}
