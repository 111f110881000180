"""Our own environments and filters pass the checks that users' must."""

from functools import cache

import pytest

from marl_grid import check_filter, check_simulation
from marl_grid.defenses import FILTERS
from marl_grid.envs import ENVIRONMENTS, make_simulation, simulation_class
from marl_grid.policies.catalog import make_filter

SMALL = {
    "market": {"buyers": 3, "sellers": 3, "slots": 3},
    "meters": {"meters": 10, "feeder_size": 5, "days": 2, "evidence": "voltages"}
    | {"synthetic": {"homes": 60}},
    "spectrum": {"stages": 8},
    "grid": {"households": 8, "days": 1, "slots": 2, "stages": 2},
    "pettingzoo": {"path": "toys:Doors", "attacker": "rival", "horizon": 3},
}
BRIEF = {
    "discriminator": {"real": 50, "attacked": 50, "updates": 1},
    "neural": {"examples": 50, "updates": 1},
    "boosting": {"examples": 200, "trees": 2},
}
# `trained` needs an earlier stage, and is `neural` but for its fit. The grid wraps the others'.
SCREENS = [
    *(("market", name) for name in FILTERS),
    *(
        (env, name)
        for env in ("market", "meters", "spectrum")
        for name in simulation_class(env).catalog.filters
        if name != "trained"
    ),
    ("grid", "plausibility"),
    ("grid", "trade_check"),
]


@cache
def small(name):
    return make_simulation({"name": name, **SMALL[name]})


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_an_environment_of_ours_passes(name):
    check_simulation(small(name))


@pytest.mark.parametrize(("env", "name"), SCREENS)
def test_a_filter_of_ours_passes(env, name):
    spec = {"name": name, **BRIEF.get(name, {})}
    check_filter(make_filter(spec, type(small(env)), name), small(env))
