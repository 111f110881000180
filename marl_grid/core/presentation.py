"""How an environment's results are shown."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from marl_grid.core.arrays import Arrays, Key

if TYPE_CHECKING:  # matplotlib is slow to import
    from matplotlib.figure import Figure

Plays = Mapping[str, list[Arrays]]  # one episode's states, under each named attack


class Outcome(NamedTuple):
    values: dict[Key, float]
    adapted: bool


# Defense -> attack -> how they met at the largest budget.
Figures = Mapping[str, Mapping[str, Outcome]]


class Chart(NamedTuple):
    title: str
    note: str
    figure: Figure


def _no_charts(results: Figures) -> list[Chart]:
    return []


class Presentation(NamedTuple):
    headline: Key  # the metric by which learned and scripted defenders are compared
    headline_sign: int = 1  # -1 where less of it is better
    columns: tuple[Key, ...] = ()  # the metrics that the report's tables add
    draw_episode: Callable[[Figure, Plays], None] | None = None
    drawn: tuple[str, ...] = ()  # the state that `draw_episode` needs; by default, all
    drawn_steps: int = 1000
    charts: Callable[[Figures], list[Chart]] = _no_charts
