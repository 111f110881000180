"""PPO: its module, loss and advantages."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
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
        self.critic = self.player.architecture.seeded(layout, 1, self.model_config["seed"])

    def _forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        return {**self._forward(batch), "values": self.critic(batch["features"]).squeeze(1)}


class PPOLearner(ArrayLearner):
    def minibatches(self, role: str, columns: Batch, seed: int) -> Iterator[Batch]:
        rng = np.random.default_rng(seed)
        for _ in range(self.method.epochs):
            order = torch.as_tensor(rng.permutation(len(columns["features"])), device=self.device)
            # Gathered one minibatch at a time, so that the rows are still in the cache.
            for rows in order.tensor_split(-(-len(order) // self.method.minibatch)):
                yield {name: column.index_select(0, rows) for name, column in columns.items()}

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
        return {**fresh.columns, "advantages": advantages, "value_targets": raw + values}
