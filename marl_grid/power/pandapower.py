"""Turn a net that pandapower saved into power-grid-model's arrays.

Only the tables are read. pandapower's own reader would import the classes that a file names.
"""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from power_grid_model_io.converters import PandaPowerConverter

from marl_grid.core.errors import InputError
from marl_grid.power.reduction import Network

_LOADS = "load", "asymmetric_load"
_MODELLED = "bus", "ext_grid", "line", "trafo", "trafo3w", "switch", "shunt", *_LOADS
# Columns that the converter drops, though they would change the voltages.
_DROPPED = (
    r"const_[zi]_([pq]_)?percent|z_ohm|tap_dependency_table|tap_phase_shifter|step_dependency_table"
)


def convert(net: dict[str, Any]) -> Network:
    hertz = net.get("f_hz", 50.0)
    if not (isinstance(hertz, int | float) and hertz > 0):
        raise InputError(f"f_hz: should be a number above 0, not {hertz!r:.80}")
    try:
        tables = _tables(net)
        _refuse_unmodelled(tables)
        modelled = defaultdict(pd.DataFrame, {n: tables[n] for n in _MODELLED if n in tables})
        with np.errstate(all="ignore"):
            converter = PandaPowerConverter(system_frequency=hertz)
            network: Network = converter.load_input_data(modelled, make_extra_info=False)[0]
    except InputError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"its tables can't be converted ({error!r:.200})") from None
    if (lines := network.get("line")) is not None:
        for sequence in "01":  # with no capacitance, the converter leaves this uninitialised
            lines[f"tan{sequence}"][lines[f"c{sequence}"] == 0] = 0
    if "sym_load" in network:  # each comes as three, of which the first has constant power
        network["sym_load"] = network["sym_load"][: len(tables["load"])]
    return network


def _tables(net: dict[str, Any]) -> dict[str, pd.DataFrame]:
    tables = {}
    for name, saved in net.items():
        if isinstance(saved, dict) and saved.get("_class") == "DataFrame":
            if name.startswith(("res_", "_")):
                continue
            table = pd.DataFrame(**json.loads(saved["_object"]))
            # JSON's null stands for NaN in a column of numbers.
            floats = [key for key, kind in saved.get("dtype", {}).items() if kind == "float64"]
            tables[name] = table.astype({key: float for key in floats if key in table})
    return tables


def _refuse_unmodelled(tables: dict[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        # Tables without this column hold costs, measurements and the like, or switches.
        on = table.get("in_service", pd.Series(name == "switch", table.index)).astype(bool)
        if name not in _MODELLED and on.any():
            advice = " Write it as a load, and give it negative kW." * name.endswith("sgen")
            raise InputError(f"{name} {on.idxmax()}: this kind of element isn't modelled.{advice}")
        if name == "bus" and not on.all():
            raise InputError(f"bus {on.idxmin()}: a bus out of service isn't modelled. Drop it.")
        for column, values in table[on].filter(regex=f"^({_DROPPED})$").items():
            if (given := values.notna() & (values != 0)).any():
                raise InputError(f"{name} {given.idxmax()}: {column} isn't modelled")
