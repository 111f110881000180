"""Networks that choose by looking one step ahead, with a model and a critic."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn


class Lookahead(nn.Module):
    """`forward` chooses. Only the critic has weights, and the algorithm `hdp` trains them."""

    unit: ClassVar[float] = 1.0  # the reward that a value of 1 stands for
    discount: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("discount", torch.zeros(()))

    @abstractmethod
    def value(self, rows: Tensor) -> Tensor:
        """The discounted rewards that the critic expects from each row's state on."""
