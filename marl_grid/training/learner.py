"""The RLlib module and learner that every algorithm builds on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from marl_grid.core.arrays import Arrays, group, prefixed
from marl_grid.core.draws import derive
from marl_grid.networks.architectures import load_weights, torch_seed, weights_of
from marl_grid.networks.optimizers import Adam, Descent, clip_norm
from marl_grid.networks.player import NetworkPlayer
from marl_grid.training.job import Job
from marl_grid.training.methods import BatchBuilder
from marl_grid.training.ray_internals import LearnerHooks
from marl_grid.training.robustness import robustness_loss
from marl_grid.training.transitions import Transitions

Batch = dict[str, Tensor]


class RoundResult(NamedTuple):
    losses: dict[str, float]
    scalars: dict[str, float]
    weights: dict[str, Arrays]


class ArrayModule(TorchRLModule):
    """`network` is what the role's player acts with. Subclasses add what only training needs."""

    def setup(self) -> None:
        self.player: NetworkPlayer = self.model_config["player"]
        self.head = self.player.head
        self.network: Any = deepcopy(self.player.network).train()

    def get_initial_state(self) -> Any:
        cells = self.player.architecture.memory
        return np.zeros(cells, np.float32) if cells else {}

    def is_stateful(self) -> bool:
        return bool(self.player.architecture.memory)

    def forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        # RLlib would walk through every layer on each call, to switch it to training mode.
        return self._forward_train(batch)

    def _forward(self, batch: Batch, **kwargs: Any) -> Batch:
        if Columns.STATE_IN in batch:
            outputs, memory = self.network.unroll(batch["features"], batch[Columns.STATE_IN])
            return {"outputs": outputs, Columns.STATE_OUT: memory}
        return {"outputs": self.network(batch["features"])}


class ArrayLearner(LearnerHooks, TorchLearner):
    """Subclasses write `compute_loss_for_module`, as for any RLlib learner.

    Several learners all build the same minibatches, and each takes a slice of every one. They
    therefore learn what one would, and any of them holds the whole state.
    """

    optimizer_class: type[Descent] = Adam

    def build(self) -> None:
        self.job: Job = self.config.job
        self.method: Any = self.job.method
        if self.job.learners:
            torch.set_num_threads(self.job.threads)
        super().build()
        make = self.method.parts().builder
        self.builders: dict[str, BatchBuilder] = {
            role: make(self.method, discount) for role, discount in self.job.discounts.items()
        }

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = [p for p in self.module[module_id].parameters() if p.requires_grad]
        optimizer = self.optimizer_class(parameters)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=parameters)

    def minibatches(self, role: str, columns: Batch, seed: int) -> Iterator[Batch]:
        """A gradient step follows each. By default, one pass over the rows in their order."""
        # Equal parts, so that no step rests on a few leftover rows.
        count = -(-len(columns["features"]) // self.method.minibatch)
        parts = [column.tensor_split(count) for column in columns.values()]
        for part in zip(*parts, strict=True):
            yield dict(zip(columns, part, strict=True))

    def learn(self, transitions: dict[str, Transitions], progress: float, seed: int) -> RoundResult:
        """Take all of a round's gradient steps.

        RLlib's `update` checks every gradient twice and logs a dozen metrics per minibatch, which
        takes longer than the step itself for small networks.
        """
        lr = self.method.lr * (1 - progress * self.method.anneal)
        losses: dict[str, float] = {}
        scalars: dict[str, float] = {}
        # Adam's moments for idle weights decay into denormal numbers, which are very slow.
        torch.set_flush_denormal(True)
        with ExitStack() as stack:
            stack.callback(torch.set_flush_denormal, False)
            stack.enter_context(torch_seed(seed))
            for role, fresh in transitions.items():
                builder, optimizer = self.builders[role], self.get_optimizer(role)
                rng = np.random.default_rng(derive(seed, "replay", role))
                if not (rows := builder(fresh, self.module[role], rng)):
                    continue
                columns = {name: torch.as_tensor(rows[name], device=self.device) for name in rows}
                seen = []
                for batch in self.minibatches(role, columns, derive(seed, role)):
                    loss, *gradients = self._gradients(role, batch, optimizer.parameters)
                    if self.method.grad_clip:
                        clip_norm(gradients, self.method.grad_clip)
                    optimizer.descend(gradients, lr)
                    seen.append(loss)
                losses[role] = torch.stack(seen).mean().item()
                scalars |= {f"{role}/{name}": value for name, value in builder.scalars.items()}
        return RoundResult(losses, scalars, self.network_weights())

    def network_weights(self) -> dict[str, Arrays]:
        return {role: weights_of(self.module[role].network) for role in self.builders}

    def state_dict(self) -> Arrays:
        """All that learning needs to go on. Its random numbers follow from the round's number."""
        arrays: Arrays = {}
        for role, builder in self.builders.items():
            moments = enumerate(self.get_optimizer(role).tensors)
            arrays |= prefixed(f"{role}/module", weights_of(self.module[role]))
            arrays |= {f"{role}/optimizer/{n}": tensor.cpu().numpy() for n, tensor in moments}
            arrays |= prefixed(f"{role}/builder", builder.memory)
        return arrays

    def load_state_dict(self, arrays: Arrays) -> None:
        for role, builder in self.builders.items():
            load_weights(self.module[role], group(f"{role}/module", arrays))
            for n, tensor in enumerate(self.get_optimizer(role).tensors):
                tensor.copy_(torch.tensor(arrays[f"{role}/optimizer/{n}"]))
            saved = group(f"{role}/builder", arrays)
            builder.memory = {name: array.copy() for name, array in saved.items()}

    def _gradients(self, role: str, batch: Batch, parameters: list[Tensor]) -> Sequence[Tensor]:
        """The loss, and then each parameter's gradient."""
        peers, mask = max(self.job.learners, 1), batch.get(Columns.LOSS_MASK)
        rows = len(batch["features"]) if mask is None else int(mask.sum())
        if shared := len(batch["features"]) >= peers > 1:
            own = slice(torch.distributed.get_rank(), None, peers)
            batch = {name: column[own].contiguous() for name, column in batch.items()}
        module = self.module[role]
        outputs = module.forward_train(batch)
        if mask is not None:
            real = batch[Columns.LOSS_MASK].flatten().nonzero()[:, 0]
            batch, outputs = _decisions(batch, real), _decisions(outputs, real)
        loss = self.compute_loss_for_module(
            module_id=role, config=self.config, batch=batch, fwd_out=outputs
        )
        if getattr(self.method, "robustness", None):
            loss = loss + robustness_loss(
                module, self.method, batch["features"], outputs["outputs"]
            )
        found = loss.detach(), *torch.autograd.grad(loss, parameters, materialize_grads=True)
        if peers == 1:
            return found
        share = len(batch["features"]) / rows if shared else 1 / peers
        flat = torch.cat([tensor.flatten() for tensor in found]) * share
        torch.distributed.all_reduce(flat)
        parts = flat.split([tensor.numel() for tensor in found])
        return [part.view(tensor.shape) for part, tensor in zip(parts, found, strict=True)]


def _decisions(sequences: Batch, real: Tensor) -> Batch:
    """A row for each decision, without the padding and the memories."""
    return {
        name: column.flatten(0, 1).index_select(0, real)
        for name, column in sequences.items()
        if name not in (Columns.STATE_IN, Columns.STATE_OUT)
    }
