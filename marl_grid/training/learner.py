"""The RLlib module and learner that every algorithm builds on."""

from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from marl_grid.core.draws import derive
from marl_grid.networks.architectures import torch_seed
from marl_grid.networks.player import NetworkPlayer
from marl_grid.training.methods import Method

Batch = dict[str, Tensor]


class ArrayModule(TorchRLModule):
    """`network` is what the role's player acts with. Subclasses add what only training needs."""

    def setup(self) -> None:
        self.player: NetworkPlayer = self.model_config["player"]
        self.head = self.player.head
        self.network = deepcopy(self.player.network).train()

    def forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        # RLlib would walk through every layer on each call, to switch it to training mode.
        return self._forward_train(batch)

    def _forward(self, batch: Batch, **kwargs: Any) -> Batch:
        return {"outputs": self.network(batch["features"])}


class ArrayLearner(TorchLearner):
    """Subclasses write `compute_loss_for_module`, as for any RLlib learner."""

    @property
    def method(self) -> Any:
        return self.config.job.method

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = [p for p in self.module[module_id].parameters() if p.requires_grad]
        optimizer = self.make_optimizer(parameters)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=parameters)

    def make_optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, self.method.lr, fused=True)

    def minibatches(self, role: str, columns: Batch, seed: int) -> Iterator[Batch]:
        """A gradient step follows each. By default, one pass over the rows in their order."""
        # Equal parts, so that no step rests on a few leftover rows.
        count = -(-len(columns["features"]) // self.method.minibatch)
        parts = [column.tensor_split(count) for column in columns.values()]
        for part in zip(*parts, strict=True):
            yield dict(zip(columns, part, strict=True))

    def update(
        self, *, training_data: Any, progress: float, seed: int, **_: Any
    ) -> dict[str, float]:
        """Take all of a round's gradient steps, and return each role's mean loss.

        RLlib's own loop checks every gradient twice and logs a dozen metrics per minibatch, which
        takes longer than the step itself for small networks.
        """
        method: Method = self.method
        losses = {}
        # Adam's moments for idle weights decay into denormal numbers, which are very slow.
        torch.set_flush_denormal(True)
        with ExitStack() as stack:
            stack.callback(torch.set_flush_denormal, False)
            stack.enter_context(torch_seed(seed))
            for role, rows in training_data.batch.policy_batches.items():
                module, optimizer = self.module[role], self.get_optimizer(role)
                self._set_optimizer_lr(optimizer, method.lr * (1 - progress * method.anneal))
                columns = {name: torch.as_tensor(rows[name], device=self.device) for name in rows}
                seen = []
                for batch in self.minibatches(role, columns, derive(seed, role)):
                    loss = self.compute_loss_for_module(
                        module_id=role,
                        config=self.config,
                        batch=batch,
                        fwd_out=module.forward_train(batch),
                    )
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    seen.append(loss.detach())
                losses[role] = torch.stack(seen).mean().item()
        return losses
