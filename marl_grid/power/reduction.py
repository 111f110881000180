"""Reduce a network in power-grid-model's arrays to what its homes see of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import power_grid_model as pgm

from marl_grid.core.arrays import Array, Ints
from marl_grid.core.errors import InputError
from marl_grid.power.feeder import Feeder

Network = dict[Any, Any]  # a structured array for each kind of component
LOADS = "sym_load", "asym_load"
MAX_TERMINALS = 3000  # the impedance matrix grows with its square
_PROBE_KVA = 100.0
_PROBES = 200  # at a time, since each returns the voltages of all nodes


def components(kind: Any, count: int, attributes: Mapping[str, Any]) -> Array:
    array = pgm.initialize_array(pgm.DatasetType.input, kind, count)
    for name, values in attributes.items():
        array[name] = values
    return array


def is_balanced(network: Network) -> bool:
    """Such a network needs no zero-sequence data, and most files of one have none."""
    return not any(len(network.get(kind, ())) for kind in ("asym_load", "asym_line"))


def reduce_network(network: Network) -> Feeder:
    """Each load is a home, in the order of the network's kinds and then of their rows."""
    loads = [network[kind] for kind in network if kind in LOADS and len(network[kind])]
    if not loads:
        raise InputError("has no loads, and each load stands for a home")
    node, on = (np.concatenate([own[key] for own in loads]) for key in ("node", "status"))
    balanced = is_balanced(network)
    kva, weight = map(np.concatenate, zip(*(_phases(own, balanced) for own in loads), strict=True))
    if len(unknown := np.flatnonzero(~weight.any(axis=1))):
        raise InputError(
            f"load {unknown[0]} (counting from 0) has no power on any phase, so its phase is "
            "unknown. Give it any power on the phases that it uses."
        )
    home, phase = np.nonzero(weight)
    if len(home) > MAX_TERMINALS:
        raise InputError(f"its loads use {len(home):,} phases in all, over {MAX_TERMINALS:,}")
    passive = {kind: rows for kind, rows in network.items() if kind not in LOADS}
    no_load, impedance = _probe(passive, node[home], phase, balanced)
    if len(dead := home[no_load == 0]):
        raise InputError(f"load {dead[0]} (counting from 0) is connected to no source")
    share = weight[home, phase] / weight.sum(axis=1)[home] * (on[home] != 0)
    return Feeder(no_load, impedance, home, share, kva)


def _phases(loads: Array, balanced: bool) -> tuple[Array, Array]:
    """The loads in kVA, and a weight for each phase: (loads, 3), or (loads, 1) if balanced."""
    kva = (loads["p_specified"] + 1j * loads["q_specified"]) / 1000
    if kva.ndim == 1:
        return kva, np.ones((len(kva), 1 if balanced else 3))
    # Files have stray reactive power on phases that aren't in use, so active power decides.
    weight = np.abs(np.where(kva.real.any(axis=1, keepdims=True), kva.real, kva.imag))
    return kva.sum(axis=1), weight


def _probe(passive: Network, node: Ints, phase: Ints, balanced: bool) -> tuple[Array, Array]:
    """No-load voltages and impedances, from putting a resistor on one terminal after another.

    With resistors for loads, one linear solve is exact.
    """
    count, kind = len(node), "sym_load" if balanced else "asym_load"
    taken = np.concatenate([rows["id"] for rows in passive.values()])
    ids = np.setdiff1d(np.arange(count + len(taken), dtype=np.int32), taken)[:count]
    resistors = {"id": ids, "node": node, "status": 1, "type": pgm.LoadGenType.const_impedance}
    idle = components(kind, count, resistors | {"p_specified": 0, "q_specified": 0})
    model: Any = pgm.PowerGridModel(passive | {kind: idle})
    place = model.get_indexer("node", node)

    def solved(update: Network | None = None) -> Array:
        found = model.calculate_power_flow(
            symmetric=balanced,
            calculation_method="linear",
            update_data=update,
            output_component_types={"node": ["u_pu", "u_angle"]},
        )["node"]
        at = (..., place) if balanced else (..., place, phase)
        return found["u_pu"][at] * np.exp(1j * found["u_angle"][at])

    watts = 1000 * _PROBE_KVA * (np.ones(count) if balanced else np.eye(3)[phase])
    no_load, loaded = solved(), np.empty((count, count), complex)
    for start in range(0, count, _PROBES):
        some = slice(start, start + _PROBES)
        loaded[some] = solved({kind: {"id": ids[some, None], "p_specified": watts[some, None]}})
    current = _PROBE_KVA * np.where(no_load == 0, 1, loaded.diagonal())
    return no_load, (no_load - loaded) / current[:, None]
