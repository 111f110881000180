"""pandapower and SimBench, as the oracle for the wires."""

from unittest.mock import patch

import numpy as np
import pandapower
import pandapower.topology
import pandas as pd
import simbench


def simbench_feeder(path, code="1-LV-semiurb4--0-no_sw"):
    """A SimBench grid at its peak load, with its lines written to `path` and its transformer as
    one more. Returns pandapower's net and each bus's kW and kvar by name."""
    net = simbench.get_simbench_net(code)
    net.sgen.p_mw = net.sgen.q_mvar = 0.0
    net.trafo.tap_pos = 0
    (trafo,), lines = net.trafo.itertuples(), net.line
    base = 0.4**2 / trafo.sn_mva / 100
    series = trafo.vkr_percent * base, np.sqrt(trafo.vk_percent**2 - trafo.vkr_percent**2) * base
    rows = [(trafo.hv_bus, trafo.lv_bus, *series, trafo.sn_mva * 1443)]
    depth = pandapower.topology.calc_distance_to_bus(net, trafo.lv_bus, weight=None)
    for line in lines.itertuples():
        ohms = line.length_km * np.array([line.r_ohm_per_km, line.x_ohm_per_km])
        rows.append(
            (*sorted((line.from_bus, line.to_bus), key=depth.get), *ohms, line.max_i_ka * 1e3)
        )
    columns = ["from", "to", "r_ohm", "x_ohm", "max_a"]
    pd.DataFrame(rows, columns=columns).assign(homes=1).to_csv(path, index=False)
    return net, 1000 * net.load.groupby(net.load.bus.astype(str))[["p_mw", "q_mvar"]].sum()


def ac_power_flow(net, **options):
    """pandapower writes its results through Series.values, which pandas 3 hands out read-only."""
    with patch.object(pd.Series, "values", property(lambda series: series._values)):
        pandapower.runpp(net, **options)
