"""What a paper's reproduction consists of."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar

from marl_grid.plan.config import Config
from marl_grid.reproduction.claims import Claim, Plot, Sheet
from marl_grid.reproduction.trained import Trained

Exhibit = Claim | Sheet | Plot


class Paper(ABC):
    citation: ClassVar[str]
    preset: ClassVar[str]
    varied: ClassVar[tuple[str, ...]] = ()  # keys that the protocol sets or rests on
    shrink: ClassVar[int]  # --quick divides each stage's steps by this
    quick: ClassVar[tuple[str, ...]]  # and adds these overrides

    @abstractmethod
    def runs(self, preset: Config) -> dict[str, Config]:
        """What must be trained, by the name of its folder."""

    @abstractmethod
    def examine(self, runs: Mapping[str, Trained]) -> Iterator[Exhibit]:
        """The paper's tables, figures and claims, from those runs."""
