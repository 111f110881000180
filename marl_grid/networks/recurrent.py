"""A network that remembers from one of an agent's decisions to the next."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from marl_grid.core.features import Layout
from marl_grid.networks.architectures import MLP

_SLOWEST_GATE = -4.0  # such a cell forgets in about 50 decisions


class Recurrent(MLP):
    """A gated memory whose gates read only the observation (minGRU; Feng et al., 2024), and then
    dense layers. All of a sequence's matrix products can therefore be taken at once."""

    name: str = "recurrent"
    cells: Annotated[int, Field(ge=1, le=1024)] = 16

    @property
    def memory(self) -> int:
        return self.cells

    def build(self, layout: Layout, outputs: int) -> nn.Module:
        gates = self.model_copy(update={"hidden": [2 * self.cells]}).layers(
            layout.width, 2 * self.cells
        )
        with torch.no_grad():  # from quick to slow, so that an untrained one has every time scale
            gates[-1].bias[: self.cells] = torch.linspace(2, _SLOWEST_GATE, self.cells)  # type: ignore[operator]
        return Memory(layout.width, gates, self.layers(layout.width + self.cells, outputs))


class Memory(nn.Module):
    """A row is an observation, and then the memory that the agent's last decision left."""

    def __init__(self, width: int, gates: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.width, self.gates, self.head = width, gates, head

    def forward(self, rows: Tensor) -> Tensor:
        return self.head(torch.cat([rows[:, : self.width], self.update(rows)], dim=1))

    def update(self, rows: Tensor) -> Tensor:
        """The memory that this decision leaves."""
        return torch.lerp(rows[:, self.width :], *self._writes(rows[:, : self.width]))

    def unroll(self, rows: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs for (sequences, decisions, width) from a first memory, and the last one."""
        seen, memories = rows[..., : self.width].flatten(0, 1), []
        content, share = (p.unflatten(0, rows.shape[:2]).unbind(1) for p in self._writes(seen))
        for write in zip(content, share, strict=True):
            memories.append(memory := torch.lerp(memory, *write))
        outputs = self.head(torch.cat([seen, torch.stack(memories, dim=1).flatten(0, 1)], dim=1))
        return outputs.unflatten(0, rows.shape[:2]), memory

    def _writes(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """What to write into each cell, and how much of the cell that replaces."""
        share, content = self.gates(seen.contiguous()).contiguous().chunk(2, dim=1)
        return 2 * content.tanh(), share.sigmoid()
