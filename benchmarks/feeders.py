"""`read_feeder` against power-grid-model, on one thread: the largest difference, and the speeds.

python benchmarks/feeders.py FILE    # power-grid-model's JSON, with single-phase homes
"""

import sys
from pathlib import Path

import numpy as np
from measuring import timed
from power_grid_model import PowerGridModel
from power_grid_model.utils import json_deserialize
from threadpoolctl import threadpool_limits

import marl_grid

CASES, THEIR_CASES = 20_000, 200
METHODS = "newton_raphson", "iterative_current"  # its default, and its fastest exact one
# The share of homes that charge a car at 7.4 kW, on top of about 1 kW each.
LOADS = {"an evening": 0.0, "one in five charging": 0.2, "all charging": 1.0}


def compare(path, name, charging):
    feeder, network = marl_grid.read_feeder(path), json_deserialize(path.read_text())
    rng, shape = np.random.default_rng(0), (CASES, feeder.homes)
    base = rng.gamma(2, 0.5, shape)
    kw, kvar = base + 7.4 * (rng.random(shape) < charging), base * rng.uniform(0, 0.48, shape)
    ours = CASES / timed(lambda: feeder.voltages(kw, kvar))

    model, homes = PowerGridModel(network), network["asym_load"]
    phase, node = homes["p_specified"].argmax(axis=1), model.get_indexer("node", homes["node"])
    update = {
        key: 1000 * power[:THEIR_CASES, :, None] * np.eye(3)[phase]
        for key, power in (("p_specified", kw), ("q_specified", kvar))
    }

    def solve(method, tolerance):
        return model.calculate_power_flow(
            symmetric=False,
            calculation_method=method,
            error_tolerance=tolerance,
            max_iterations=100,
            update_data={"asym_load": update},
            output_component_types={"node": ["u_pu"]},
        )["node"]["u_pu"][:, node, phase]

    exact = solve(METHODS[0], 1e-8)
    error = np.abs(feeder.voltages(kw, kvar)[:THEIR_CASES] - exact).max()
    print(f"{name}: lowest voltage {exact.min():.3f}, error {error:.1e}, {ours:,.0f} cases/s")
    for method in METHODS:
        for tolerance in (1e-8, 3e-5):  # its default, and ours
            theirs = THEIR_CASES / timed(lambda m=method, t=tolerance: solve(m, t))
            print(f"  {method} to {tolerance:g}: {theirs:,.0f} cases/s, {ours / theirs:,.0f}×")


if __name__ == "__main__":
    with threadpool_limits(1):
        for name, charging in LOADS.items():
            compare(Path(sys.argv[1]), name, charging)
