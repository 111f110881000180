"""Read a feeder from the JSON of power-grid-model or of pandapower."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from power_grid_model import CalculationType, LoadGenType
from power_grid_model.errors import PowerGridError
from power_grid_model.utils import json_deserialize
from power_grid_model.validation import validate_input_data

from marl_grid.core.errors import InputError, located
from marl_grid.core.settings import user_path
from marl_grid.power.feeder import Feeder
from marl_grid.power.reduction import LOADS, Network, is_balanced, reduce_network

_BRANCHES = "line", "asym_line", "link", "generic_branch", "transformer"
_MODELLED = "node", "source", "shunt", "three_winding_transformer", *_BRANCHES, *LOADS


def read_feeder(path: str | Path) -> Feeder:
    """A feeder whose homes are the file's loads, in their order. docs/feeders.md has the rest."""
    with located(str(path)):
        try:
            return reduce_network(_checked(_network(user_path(path))))
        except PowerGridError as error:
            raise InputError(f"power-grid-model says: {_first_line(error)}") from None


def _network(path: Path) -> Network:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"can't be read ({error.strerror})") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON ({error})") from None
    match content:
        case {"_class": "pandapowerNet", "_object": dict(net)}:
            from marl_grid.power.pandapower import convert  # pandas is slow to import

            return convert(net)
        case {"type": "input", "data": dict(kinds)}:
            network: Network = json_deserialize(json.dumps(content))
            return {kind: network[kind] for kind in kinds}
    raise InputError(
        """is neither power-grid-model's data, with "type": "input", nor from pandapower.to_json"""
    )


def _checked(network: Network) -> Network:
    """Without what has no bearing on a power flow."""
    for kind, rows in network.items():
        if kind in LOADS and len(ids := rows["id"][rows["type"] > LoadGenType.const_power]):
            raise InputError(f"{kind} {ids[0]}: only loads of constant power (type 0) are modelled")
        if kind in _MODELLED or kind.endswith(("sensor", "fault")):
            continue
        if len(ids := rows["id"][rows["status"] != 0]):
            advice = " Write it as a load, and give it negative kW." * kind.endswith("_gen")
            raise InputError(f"{kind} {ids[0]}: this kind of element isn't modelled.{advice}")
    network = {kind: rows for kind, rows in network.items() if kind in _MODELLED and len(rows)}
    if "source" not in network:
        raise InputError("has no source")
    with np.errstate(all="ignore"):
        errors = validate_input_data(
            _with_powers(network), CalculationType.power_flow, is_balanced(network)
        )
    if errors:
        ids = ", ".join(map(str, (errors[0].ids or [])[:3]))
        raise InputError(f"{errors[0]}{f' See id {ids}.' * bool(ids)}")
    return network


def _with_powers(network: Network) -> Network:
    """A file that is meant for batches may leave its loads' powers out."""
    for rows in (network[kind] for kind in LOADS if kind in network):
        for name in ("p_specified", "q_specified"):
            rows[name][np.isnan(rows[name])] = 0
    return network


def _first_line(error: Any) -> str:
    return str(error).strip().partition("\n")[0][:300]
