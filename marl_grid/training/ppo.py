"""PPO: its module, loss and advantages."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from marl_grid.core.arrays import Arrays
from marl_grid.networks.architectures import outputs_of
from marl_grid.training.learner import ArrayLearner, ArrayModule, Batch
from marl_grid.training.methods import PPO
from marl_grid.training.transitions import Transitions


class PPOModule(ArrayModule):
    def setup(self) -> None:
        super().setup()
        layout = self.player.layout
        critic: Any = self.player.architecture.seeded(layout, 1, self.model_config["seed"])
        # A recurrent player's critic reads the player's memory, and keeps none of its own.
        self.critic = critic.head if self.is_stateful() else critic

    def _forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        features = batch["features"]
        values = self.critic(features.flatten(0, -2)).reshape(features.shape[:-1])
        return {**self._forward(batch), "values": values}


class PPOLearner(ArrayLearner):
    def minibatches(self, role: str, columns: Batch, seed: int) -> Iterator[Batch]:
        rng, sequences = np.random.default_rng(seed), columns.pop("sequences", None)
        count = -(-len(columns["features"]) // self.method.minibatch)
        units = len(columns["features"] if sequences is None else sequences)
        for _ in range(self.method.epochs):
            order = torch.as_tensor(rng.permutation(units), device=self.device)
            # Gathered one minibatch at a time, so that the rows are still in the cache.
            for rows in order.tensor_split(min(count, units)):
                if sequences is None:
                    yield {name: column.index_select(0, rows) for name, column in columns.items()}
                else:
                    yield self._in_sequences(role, columns, sequences[rows])

    def _in_sequences(self, role: str, columns: Batch, rows: Tensor) -> Batch:
        """Each begins with the memory that its agent had then."""
        flat, cells = rows.clamp(min=0).flatten(), self.module[role].player.architecture.memory
        batch = {n: c.index_select(0, flat).unflatten(0, rows.shape) for n, c in columns.items()}
        memory = batch["features"][:, 0, -cells:]
        return batch | {Columns.STATE_IN: memory, Columns.LOSS_MASK: rows >= 0}

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> Tensor:
        method: PPO = self.method
        head, outputs = self.module[module_id].unwrapped().head, fwd_out["outputs"]
        if method.entropy:
            log_prob, entropy = head.assess(outputs, batch["choices"])
        else:
            log_prob = head.log_prob(outputs, batch["choices"])
        ratio = (log_prob - batch["log_prob"]).exp()
        clipped = ratio.clamp(1 - method.clip, 1 + method.clip)
        gain = torch.minimum(ratio * batch["advantages"], clipped * batch["advantages"]).mean()
        value_loss = nn.functional.mse_loss(fwd_out["values"], batch["value_targets"])
        loss = method.value_weight * value_loss - gain
        return loss - method.entropy * entropy.mean() if method.entropy else loss


class Advantages:
    """Generalized advantage estimation, standardized over the round as RLlib does."""

    def __init__(self, method: PPO, discount: float) -> None:
        self.method, self.discount = method, discount
        self.scalars: dict[str, float] = {}
        self.memory: Arrays = {}

    def __call__(self, fresh: Transitions, module: Any, rng: np.random.Generator) -> Arrays | None:
        if not len(fresh):
            return None
        values = outputs_of(module.critic.eval(), fresh.columns["features"])[:, 0]
        fresh = replace(fresh, rewards=fresh.rewards * np.float32(self.method.reward_scale))
        if fresh.bootstrap_features is not None:
            fresh.rewards[fresh.truncated] += (
                self.discount * outputs_of(module.critic, fresh.bootstrap_features)[:, 0]
            )
        module.critic.train()
        raw = fresh.advantages(values, self.discount, self.method.gae_lambda)
        advantages = (raw - raw.mean()) / np.maximum(raw.std(), 1e-4)
        columns = {**fresh.columns, "advantages": advantages, "value_targets": raw + values}
        if module.is_stateful():
            columns["sequences"] = fresh.sequences(self.method.sequence)
        return columns
