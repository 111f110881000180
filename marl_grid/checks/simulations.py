"""A simulation's check: random play, which must come out the same in any batch."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice, zip_longest
from typing import cast

import numpy as np

from marl_grid.attacks.noise import Noise
from marl_grid.checks.comparing import difference, rows_of, snapshot
from marl_grid.checks.declarations import check_declarations
from marl_grid.checks.keepsakes import Keepsakes
from marl_grid.checks.outputs import Inspected, check_metrics
from marl_grid.core.arrays import Arrays
from marl_grid.core.chain import Episodes, Match, Rollout
from marl_grid.core.errors import InputError, located
from marl_grid.core.faults import blaming
from marl_grid.core.player import Random, Scripted
from marl_grid.core.simulation import Simulation

_LONGEST = 300  # steps that are played of an episode
_GLANCE = 5  # steps, where only the start matters


def examine_simulation(simulation: Simulation) -> None:
    name = type(simulation).__name__
    with blaming(type(simulation), name), located(name):
        check_declarations(simulation)
        episodes, keepsakes = some_episodes(simulation), Keepsakes(simulation)
        first, last = list(_play(simulation, episodes)), len(episodes.numbers) - 1

        # Training and attacks keep several batches going at once.
        others = _play(simulation, replace(episodes, split="validation"))
        again = [own for own, _ in zip_longest(_play(simulation, episodes), others) if own]
        if found := difference(first, again):
            raise InputError(
                f"the same episodes came out differently the second time ({found}). "
                + keepsakes.cause()
            )

        # A batch of another size may round differently, which a long episode would magnify.
        for rows, steps in (([last] * (last + 1), None), ([last], _GLANCE)):
            picks = np.ones(len(rows), int)
            alone = replace(episodes, numbers=episodes.numbers[rows], picks=picks)
            if found := difference(
                rows_of(first, rows), [*islice(_play(simulation, alone), steps)]
            ):
                raise InputError(
                    f"an episode depends on the others in its batch ({found}). Axis 0 is the "
                    "episode: take no sum, mean or `any` over it, and take random numbers only "
                    "from `draws`"
                )

        list(islice(_play(simulation, replace(episodes, split="test")), _GLANCE))
        for surface in simulation.threat.surfaces:
            list(islice(_play(simulation, episodes, surface), _GLANCE))


def some_episodes(simulation: Simulation) -> Episodes:
    """The first has no attack. They number unlike any role's agents, so swapped axes show."""
    taken = {role.count for role in simulation.roles.values()}
    numbers = np.arange(next(size for size in count(3) if size not in taken))
    budgets = 0.0, simulation.threat.budgets[-1]
    return Episodes(0, "train", numbers, budgets, picks=np.minimum(numbers, 1))


def _play(simulation: Simulation, episodes: Episodes, surface: str = "") -> Iterator[Arrays]:
    """Each step's observations and rewards, and then the metrics."""
    size = len(episodes.numbers)
    players = {role: Scripted(Random(), simulation, role) for role in simulation.roles}
    noise = Noise(surface=surface) if surface else None
    if surface:
        _check_limits(
            simulation, surface, Rollout(Match(simulation, players), episodes).state, size
        )
    inspected = cast(Simulation, Inspected(simulation, size))
    rollout = Rollout(Match(inspected, players, perturbation=noise), episodes)
    while not rollout.done and rollout.step < _LONGEST:
        seen = {
            f"'{name}'": values.copy()
            for name, values in rollout.observations.items()
            if name in simulation.knowledge.known_by
        }
        for role in simulation.defenders:
            rollout.tampered(role)
        rewards = snapshot(rollout.play_step())
        yield seen | {f"the rewards of '{role}'": rewards[role] for role in simulation.roles}
    try:
        metrics = simulation.metrics(rollout.state)
    except Exception:
        if rollout.done:
            raise
        return  # it may rightly count on finished episodes
    check_metrics(simulation, metrics, size, rollout.done)
    yield {f"the metric {key}": np.stack(ratio, axis=1) for key, ratio in metrics.items()}


def _check_limits(simulation: Simulation, name: str, state: Arrays, episodes: int) -> None:
    surface = simulation.threat.surfaces[name]
    (low, high), agents = surface.limits(state), simulation.roles[surface.role].count
    if not (np.any(low) or np.any(high)):  # nothing can be moved now, and no shape is asked for
        return
    for levers in map(len, surface.moves.values()):
        shapes = (episodes, 1, levers), (episodes, agents, levers)
        if np.shape(low) not in shapes or np.shape(high) != low.shape or (low > high).any():
            raise InputError(
                f"the limits of the surface '{name}' must be the lowest and the highest setting, "
                f"each with shape {shapes[1]} (episodes, agents or 1, levers), not "
                f"{np.shape(low)} and {np.shape(high)}"
            )
