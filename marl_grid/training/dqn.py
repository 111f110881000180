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
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def refresh_target(self) -> None:
        torch._foreach_copy_(list(self.target.parameters()), list(self.network.parameters()))
        for target, source in zip(self.target.buffers(), self.network.buffers(), strict=True):
            target.copy_(source)


class DQNLearner(ArrayLearner):
    def minibatches(self, role: str, columns: Batch, seed: int) -> Iterator[Batch]:
        """Between copies the target network stands still, so it takes many minibatches at once."""
        module, method = self.module[role].unwrapped(), self.method
        if "next_features" not in columns:
            yield from super().minibatches(role, columns, seed)
            return
        start, updates = 0, int(module.updates)
        while start < len(columns["features"]):
            until_copy = method.target_every - updates % method.target_every
            end = start + method.minibatch * min(until_copy, max(1, BLOCK // method.minibatch))
            stretch = {name: column[start:end] for name, column in columns.items()}
            stretch["target_outputs"] = module.target(stretch["next_features"])
            for batch in super().minibatches(role, stretch, seed):
                yield batch
                updates += 1
            if updates % method.target_every == 0:
                module.refresh_target()
            start = end
        module.updates.fill_(updates)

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
        self.memory: Arrays = {"added": np.array(0)}
        self.scalars: dict[str, float] = {}

    def __call__(self, fresh: Transitions, module: Any, rng: np.random.Generator) -> Arrays | None:
        capacity = self.method.replay
        columns = {name: fresh.columns[name] for name in ("features", "choices")}
        columns["rewards"] = fresh.rewards
        if self.discount:  # without one, the next state has no part in the loss
            columns["next_features"] = fresh.columns["features"][fresh.following]
            columns["discounts"] = np.float32(self.discount) * (fresh.following >= 0)
            if fresh.bootstrap_features is not None:
                columns["next_features"][fresh.truncated] = fresh.bootstrap_features
                columns["discounts"][fresh.truncated] = self.discount
        if len(fresh) > capacity:  # rows are in order of time, so the last would be no fair sample
            kept = rng.permutation(len(fresh))[:capacity]
            columns = {name: column[kept] for name, column in columns.items()}
        count = min(len(fresh), capacity)
        added = int(self.memory["added"])
        places = (added + np.arange(count)) % capacity
        self.memory["added"] = np.array(added := added + count)
        filled = min(added, capacity)
        for name, column in columns.items():
            ring = self.memory.get(name, column[:0])
            if len(ring) < filled:  # it grows by doubling, so that checkpoints hold little waste
                room = min(2 * filled, capacity) - len(ring)
                ring = np.concatenate([ring, np.zeros((room, *column.shape[1:]), column.dtype)])
            self.memory[name] = ring
            ring[places] = column
        if not added:
            return None
        rows = rng.integers(filled, size=self.method.updates * self.method.minibatch)
        return {name: self.memory[name].take(rows, axis=0) for name in columns}
