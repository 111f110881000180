"""The nodes of an experiment's graph. Each is a value: it names its inputs, and holds no result."""

from collections.abc import Mapping
from dataclasses import dataclass

from marl_grid.core.chain import Episodes
from marl_grid.core.simulation import Simulation
from marl_grid.evaluation.league import Pools
from marl_grid.plan.setup import Recipe
from marl_grid.policies.lineup import Attack, Lineup
from marl_grid.policies.packing import Packed


@dataclass(frozen=True)
class Node:
    name: str
    inputs: tuple[str, ...]
    key: str  # digests all that its result depends on, its inputs' keys included
    course: str  # the same without its own steps, so that a longer stage keeps its checkpoints


@dataclass(frozen=True)
class StageNode(Node):
    """Fits filters and trains players."""

    recipe: Recipe
    head: Lineup  # what its lineup will say of itself


@dataclass(frozen=True)
class BorrowedNode(Node):
    """A stage that another run trained."""

    lineup: Packed


@dataclass(frozen=True)
class PayoffNode(Node):
    """How one of a league's defenders fares against one attack."""

    defender: str
    attack: str
    attacks: Mapping[str, Attack]
    simulation: Simulation
    episodes: Episodes


@dataclass(frozen=True)
class SummaryNode(Node):
    """What each of a league's attackers gained on the pools that it met."""

    league: str
    responses: Mapping[str, Pools]
