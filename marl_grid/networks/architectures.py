"""Network architectures."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import nn

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.errors import InputError, short_of_memory
from marl_grid.core.features import Layout
from marl_grid.core.settings import Component, build
from marl_grid.networks import NETWORKS
from marl_grid.networks.dense import dense
from marl_grid.networks.heads import Head
from marl_grid.networks.product import AVAILABLE

# Rows per forward pass, so that a small network's activations stay in the processor's cache.
BLOCK = 2048
MOST_WEIGHTS = 100_000_000
_limited = ContextVar("limited", default=False)

type Forward = Callable[[torch.Tensor], torch.Tensor]


class Architecture(Component):
    resizable: ClassVar[bool] = False  # whether its weights suit fields and actions of any size
    differentiable: ClassVar[bool] = True  # whether its outputs have gradients

    @property
    def memory(self) -> int:
        """How many numbers an agent carries from one decision to its next."""
        return 0

    def prepare(self, settings: Any) -> None:
        """Take what it needs from the settings of the environment that it will learn in."""

    def check(self, settings: Any) -> None:
        """Raise InputError if what it took in `prepare` doesn't hold under these settings."""

    def head(self, layout: Layout) -> Head | None:
        """How its outputs stand for actions, where that isn't the usual way for their space."""
        return None

    @abstractmethod
    def build(self, layout: Layout, outputs: int) -> nn.Module:
        """A network from (rows, layout.width) to (rows, outputs)."""

    def seeded(self, layout: Layout, outputs: int, seed: int) -> nn.Module:
        """The same first weights for the same seed."""
        with torch_seed(seed), _counted() if _limited.get() else nullcontext():
            return self.build(layout, outputs)


@contextmanager
def _counted() -> Iterator[None]:
    """Layers register their weights before they fill them, which is what takes the memory."""
    sizes: list[int] = []

    def count(module: nn.Module, name: str, weights: nn.Parameter) -> None:
        sizes.append(weights.numel())
        if sum(sizes) > MOST_WEIGHTS:
            raise InputError(f"has too many weights: {MOST_WEIGHTS:,} is the most")

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        raise short_of_memory(error) from error.__cause__


@contextmanager
def limited_size() -> Iterator[None]:
    """Refuse to build a network that is too large to train, before it takes any memory."""
    with _limited.set(True):
        yield


def make_architecture(spec: Mapping[str, Any], own: Mapping[str, str], where: str) -> Architecture:
    """`own` names the domain's networks."""
    return build({"name": "mlp", **spec}, Architecture, {**NETWORKS, **own}, where)


def memoryless(spec: Mapping[str, Any], own: Mapping[str, str], where: str) -> Architecture:
    """For a classifier, which judges each row by itself."""
    if (architecture := make_architecture(spec, own, where)).memory:
        raise InputError(f"{where}: {architecture.name} has a memory, which this filter can't keep")
    return architecture


class MLP(Architecture):
    name: str = "mlp"
    hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field([64, 64], max_length=16)
    activation: Literal["relu", "tanh"] = "relu"
    dropout: float = Field(0.0, ge=0, lt=1)

    def build(self, layout: Layout, outputs: int) -> nn.Module:
        return self.layers(layout.width, outputs)

    def layers(self, inputs: int, outputs: int) -> nn.Sequential:
        widths = [*self.hidden, outputs]
        layers: list[nn.Module] = [InputLayer(inputs, widths[0])]
        for before, after in pairwise(widths):
            layers.append(nn.ReLU(inplace=True) if self.activation == "relu" else nn.Tanh())
            if self.dropout:
                layers.append(Dropout(self.dropout))
            layers.append(nn.Linear(before, after))
        small = self.activation == "relu" and not self.dropout and max(widths) <= 256
        return (Rectified if small else Layers)(*layers)


class Layers(nn.Sequential):
    """Skips the search for each layer's hooks, which is slow beside small layers."""

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        for layer in self:
            rows = layer.forward(rows)
        return rows


class Rectified(Layers):
    """Small dense layers with only ReLUs between them."""

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if not (AVAILABLE and rows.is_cpu and rows.ndim == 2 and rows.dtype == torch.float32):
            return super().forward(rows)
        return dense(
            rows,
            [part for layer in self for part in layer._parameters.values() if part is not None],
        )


class Masked(nn.Module):
    """Rules out the actions that some of its inputs mark with 0, for acting and learning alike."""

    def __init__(self, network: nn.Module, columns: slice) -> None:
        super().__init__()
        self.network, self.columns = network, columns

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.network(rows).masked_fill(rows[:, self.columns] == 0, -1e9)


class Dropout(nn.Dropout):
    """Four draws from each random word. torch's own draws take longer than the layers do."""

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return rows
        words = rows.new_empty(-(-rows.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        uniforms = words.view(torch.int16)[: rows.numel()].view(rows.shape)
        kept = uniforms.to(rows.dtype).ge_(2**16 * self.p - 2**15)
        return rows * kept.mul_(1 / (1 - self.p))


class InputLayer(nn.Module):
    """nn.Linear with its weights transposed. With few inputs, their gradient is much faster so."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        linear = nn.Linear(inputs, outputs)
        self.weight, self.bias = nn.Parameter(linear.weight.detach().T.contiguous()), linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(inputs, self.weight.T, self.bias)


@torch.no_grad()
def blocks_of(network: Forward, rows: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
    """The network's outputs for one slice of rows after another."""
    size = BLOCK if rows.shape[1] < 100 else BLOCK // 2
    for start in range(0, max(len(rows), 1), size):
        yield (block := slice(start, start + size)), network(rows[block])


def outputs_of(network: nn.Module, rows: Floats, method: Forward | None = None) -> Floats:
    """What the network, or another of its methods, makes of these rows."""
    device = next(network.parameters(), torch.empty(0)).device
    parts = [part for _, part in blocks_of(method or network, torch.as_tensor(rows, device=device))]
    return (torch.cat(parts) if len(parts) > 1 else parts[0]).numpy(force=True)


def margins(network: nn.Module, rows: Floats) -> Floats:
    """How far a network with two outputs prefers the second, for each row."""
    outputs = outputs_of(network, rows)
    return outputs[:, 1] - outputs[:, 0]


def weights_of(network: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Arrays) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


@contextmanager
def torch_seed(seed: int) -> Iterator[None]:
    """Seed first weights and dropout, without disturbing the caller's generator."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Results depend on how sums are split between threads, so their number is a setting."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
