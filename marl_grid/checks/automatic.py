"""The checks as a run makes them: once for each of the user's components, and none for ours."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from marl_grid.checks.filters import FIT_SECONDS, examine_fitted, examine_quickly
from marl_grid.checks.scripts import examine_script
from marl_grid.checks.simulations import examine_simulation
from marl_grid.core.errors import located
from marl_grid.core.filter import Filter
from marl_grid.core.imports import is_ours
from marl_grid.core.player import Script
from marl_grid.core.simulation import Simulation
from marl_grid.policies.lineup import Lineup, Seat
from marl_grid.policies.provenance import Environment


def check_environment(environment: Environment) -> Environment:
    kind = type(environment.simulation)
    if not is_ours(kind.__module__) and kind.__name__ not in environment.checked:
        examine_simulation(environment.simulation)
        environment.checked.add(kind.__name__)
    return environment


def check_planned(
    filters: Sequence[Filter], environment: Environment, stages: Mapping[str, Lineup], where: str
) -> None:
    """Before any training. A filter whose trial fit shows nothing waits for `check_fitted`."""
    earlier = {name: lineup.players for name, lineup in stages.items()}
    for place, screen in enumerate(filters):
        with located(f"{where}.filters.{place}"):
            screen.check_owner(environment.simulation.knowledge)
            if screen.is_users and (key := screen.model_dump_json()) not in environment.checked:
                examine_quickly(screen, environment.simulation, earlier, FIT_SECONDS)
                environment.checked.add(key)


def check_scripts(players: Mapping[str, Seat], environment: Environment, where: str) -> None:
    for role, seat in players.items():
        if isinstance(seat, Script) and seat.is_users:
            with located(f"{where}.players.{role}"):
                if (key := role + seat.model_dump_json()) not in environment.checked:
                    examine_script(seat, role, environment.simulation)
                    environment.checked.add(key)


def check_fitted(
    blank: Sequence[Filter],
    fitted: Sequence[Filter],
    before: Lineup,
    simulation: Simulation,
    where: str,
) -> None:
    """Right after a stage has fitted its filters, among the players that they were fitted on."""
    for place, screen in enumerate(fitted):
        if screen.is_users and screen.fits:
            ahead = replace(before, filters=[*before.filters, *fitted[:place]])
            with located(f"{where}.filters.{place}"):
                examine_fitted(blank[place], screen, ahead, simulation)
