"""Invented low-voltage feeders, with cables like those of the IEEE European test feeder."""

from functools import lru_cache
from typing import Any

import numpy as np

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.errors import InputError
from marl_grid.power.feeder import Feeder
from marl_grid.power.reduction import MAX_TERMINALS, Network, components, reduce_network

# Ohms a km, as r1, x1, r0 and x0: a street's trunk, a side branch, and a home's service cable.
_CABLES = np.array([[0.17, 0.07, 0.58, 0.08], [0.45, 0.07, 1.5, 0.08], [1.15, 0.09, 1.2, 0.09]])
_TRUNK, _BRANCH, _SERVICE = range(3)
_TRANSFORMERS_KVA = 50, 100, 200, 315, 500, 800, 1000
_KVA_A_HOME = 4
_STREET = 30  # the most homes on one cable from the transformer
_SOURCE = 1.03  # per unit: utilities set it high, to leave room for the fall


@lru_cache(maxsize=128)
def generate_feeder(homes: int, seed: int) -> Feeder:
    """Single-phase homes in no order of place, each with a load of 1 kW."""
    return reduce_network(generate_network(homes, seed))


def generate_network(homes: int, seed: int) -> Network:
    """Node 0 is the source and 1 the busbar. A joint for each home follows, and then the homes."""
    if not 1 <= homes <= MAX_TERMINALS:
        raise InputError(f"homes: should be from 1 to {MAX_TERMINALS:,}, not {homes}")
    rng = np.random.default_rng([homes, seed])
    start, cable, km = _cables(homes, rng)
    r1, x1, r0, x0 = (_CABLES[cable] * km[:, None]).T
    va = 1000 * next(
        (s for s in _TRANSFORMERS_KVA if s >= _KVA_A_HOME * homes), _KVA_A_HOME * homes
    )
    closed, ends = {"from_status": 1, "to_status": 1}, 2 + np.arange(2 * homes)
    parts: dict[str, tuple[int, dict[str, Any]]] = {
        "node": (2 + 2 * homes, {"u_rated": [11_000, *[400] * (1 + 2 * homes)]}),
        "source": (1, {"node": 0, "status": 1, "u_ref": _SOURCE}),
        "transformer": (
            1,
            {"from_node": 0, "to_node": 1, "u1": 11_000, "u2": 400, "sn": va, **closed}
            | {"uk": 0.04, "pk": 0.01 * va, "i0": 0, "p0": 0}
            | {"winding_from": 2, "winding_to": 1, "clock": 11}  # Dyn11
            | dict.fromkeys(("tap_side", "tap_pos", "tap_min", "tap_max", "tap_size"), 0),
        ),
        "line": (
            2 * homes,
            {"from_node": start, "to_node": ends, "r1": r1, "x1": x1, "r0": r0, "x0": x0, **closed}
            | dict.fromkeys(("c1", "tan1", "c0", "tan0"), 0),
        ),
        "asym_load": (
            homes,
            {"node": rng.permutation(ends[homes:]), "status": 1, "type": 0, "q_specified": 0}
            | {"p_specified": 1000 * np.eye(3)[np.arange(homes) % 3]},
        ),
    }
    network, first = {}, 0
    for kind, (count, attributes) in parts.items():
        network[kind] = components(kind, count, {"id": first + np.arange(count), **attributes})
        first += count
    return network


def _cables(homes: int, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """For the cable into each joint and each home: the node it starts at, its kind, and its km."""
    joints = 2 + np.arange(homes)
    start, cable = np.ones(homes, int), np.full(homes, _TRUNK)
    km = rng.uniform(0.005, 0.015, homes)
    for street in np.array_split(np.arange(homes), -(-homes // _STREET)):
        km[street[0]] = rng.uniform(0.02, 0.08)
        for place in street[1:]:
            branches = rng.random() < 0.12
            before = rng.integers(street[0], place) if branches else place - 1
            start[place], cable[place] = joints[before], _BRANCH if branches else cable[before]
    services = joints, np.full(homes, _SERVICE), rng.uniform(0.008, 0.025, homes)
    return np.r_[start, services[0]], np.r_[cable, services[1]], np.r_[km, services[2]]
