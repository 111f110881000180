"""The checks, for users to call."""

from inspect import isabstract
from typing import Any

from marl_grid.checks.filters import examine_unfitted
from marl_grid.checks.simulations import examine_simulation
from marl_grid.core.errors import InputError
from marl_grid.core.filter import Filter
from marl_grid.core.imports import is_ours
from marl_grid.core.objects import name_of
from marl_grid.core.settings import parse
from marl_grid.core.simulation import Simulation
from marl_grid.envs import make_simulation
from marl_grid.policies.catalog import make_filter

type AnySimulation = Simulation | type[Simulation] | str


def check_simulation(simulation: AnySimulation, /, **settings: Any) -> None:
    """Raise InputError for the first mistake in an environment, with its cause and remedy.

    It may be an object, a class or a name. `settings` are the keys of a config's `env` section.
    """
    examine_simulation(_simulation(simulation, settings))


def check_filter(
    screen: Filter | type[Filter] | str, /, env: AnySimulation = "market", **settings: Any
) -> None:
    """Raise InputError if a filter fails, peeks, changes its inputs or keeps state of its own.

    It may be an object, a class or a name, and so may `env`. `settings` are the environment's.
    A filter is fitted on a few episodes first. The object that is given stays as it is.
    """
    simulation = _simulation(env, settings)
    made = _filter(screen, simulation)
    made.check(simulation, {})
    if made.learns_as and not made.player:
        made = made.seated(simulation, {"name": "mlp"}, 0)
    examine_unfitted(made, simulation, {})


def _simulation(given: AnySimulation, settings: dict[str, Any]) -> Simulation:
    if isinstance(given, Simulation):
        if settings:
            raise InputError(f"{', '.join(settings)}: settings go with a class or a name")
        return given
    return make_simulation(
        {"name": given if isinstance(given, str) else name_of(given), **settings}
    )


def _filter(given: Filter | type[Filter] | str, simulation: Simulation) -> Filter:
    if isinstance(given, type) and issubclass(given, Filter) and not isabstract(given):
        given = parse(given, {}, given.__name__)  # under its own name, and not a digest
    if not isinstance(given, Filter):
        name = given if isinstance(given, str) else name_of(given)
        return make_filter({"name": name}, type(simulation), "filter")
    kind = type(given)
    # Only under an import path does the chain treat it as a user's.
    name = kind.__name__ if is_ours(kind.__module__) else f"{kind.__module__}:{kind.__name__}"
    return given.model_copy(update={"name": name})
