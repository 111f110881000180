"""Three-phase feeders, against power-grid-model's own power flow."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from power_grid_model import PowerGridModel
from power_grid_model.utils import json_deserialize, json_serialize

from marl_grid import InputError, read_feeder
from marl_grid.power.generated import generate_feeder, generate_network

SHARED = Path(__file__).parents[3] / "shared/data/feeders"
real = pytest.mark.skipif(not SHARED.exists(), reason="the feeders are not beside this checkout")


def saved(folder, content):
    (folder / "feeder.json").write_text(json.dumps(content))
    return folder / "feeder.json"


@pytest.fixture
def street():
    """Six homes, on nodes 8 to 13, as power-grid-model saves them."""
    return json.loads(json_serialize(generate_network(6, 0)))


def load(number, node, watts, **changes):
    powers = {"p_specified": watts, "q_specified": np.multiply(watts, 0.2).tolist()}
    return {"id": number, "node": node, "status": 1, "type": 0} | powers | changes


def exact(network, kw, kvar):
    """For single-phase homes."""
    model, homes = PowerGridModel(network), network["asym_load"]
    phase = homes["p_specified"].argmax(axis=1)
    p, q = (1000 * power[..., None] * np.eye(3)[phase] for power in (kw, kvar))
    update = {"asym_load": {"p_specified": p, "q_specified": q}}
    found = model.calculate_power_flow(symmetric=False, update_data=update)["node"]["u_pu"]
    return found[:, model.get_indexer("node", homes["node"]), phase]


def loads(homes, most):
    kw = np.random.default_rng(0).uniform(-0.2, 1, (8, homes)) * np.linspace(0, most, 8)[:, None]
    return np.vstack([kw, -kw / 2]), np.vstack([kw / 3, kw / 4])


@real
def test_the_ieee_feeder_agrees_up_to_a_heavy_load():
    file = SHARED / "ieee_european_lv.json"
    feeder, (kw, kvar) = read_feeder(file), loads(55, 16)
    right = exact(json_deserialize(file.read_text()), kw, kvar)
    assert right.min() < 0.8
    np.testing.assert_allclose(feeder.voltages(kw, kvar), right, atol=1e-4, rtol=0)
    peak = pd.read_csv(SHARED / "ieee_european_lv_peak.csv")
    np.testing.assert_allclose(feeder.voltages(peak.kw, peak.kvar), peak.voltage_pu, atol=1e-3)


@real
def test_a_pandapower_village_has_pandapowers_voltages():
    feeder = read_feeder(SHARED / "kerber_village.pandapower.json")
    found = feeder.voltages(feeder.kw, feeder.kvar)
    assert found.shape == (57,)
    assert [found.min(), found.max()] == pytest.approx([0.95497, 0.98525], abs=2e-5)


@pytest.mark.parametrize("homes", [1, 50, 210])
def test_a_generated_feeder_agrees_and_carries_an_evening(homes):
    feeder, (kw, kvar) = generate_feeder(homes, 1), loads(homes, 12)
    right = exact(generate_network(homes, 1), kw, kvar)
    np.testing.assert_allclose(feeder.voltages(kw, kvar), right, atol=1e-4, rtol=0)
    assert 0.95 < feeder.voltages(np.full(homes, 1.5), 0.5).min() < 1.03
    assert (feeder.voltages(kw) != generate_feeder(homes, 2).voltages(kw)).any()


@pytest.mark.parametrize("balanced", [True, False])
def test_homes_on_several_phases_come_in_the_files_order(tmp_path, street, balanced):
    data = street["data"]
    del data["asym_load"]
    homes = {"sym_load": [load(101, 13, 3e4), load(100, 8, 2e4), load(99, 9, 9e4, status=0)]}
    if not balanced:
        homes["asym_load"] = [load(98, 13, [9e3, 0, 3e3]), load(97, 10, [0, 8e3, 0])]
    data |= homes
    feeder = read_feeder(saved(tmp_path, street))
    model = PowerGridModel(json_deserialize(json.dumps(street)))
    nodes = model.calculate_power_flow(symmetric=False)["node"]["u_pu"]
    right = [
        nodes[home["node"]][np.broadcast_to(home["p_specified"], 3) > 0].mean()
        for rows in homes.values()
        for home in rows
    ]
    np.testing.assert_allclose(feeder.voltages(feeder.kw, feeder.kvar), right, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(sym_gen=[load(99, 8, 1e3)]), "sym_gen 99: .* isn't modelled"),
        (lambda d: d["asym_load"][1].update(type=1), r"asym_load \d+: only loads of constant"),
        (lambda d: d["asym_load"][1].update(p_specified=[0, 0, 0]), "load 1 .* phase is unknown"),
        (lambda d: d["asym_load"][1].update(node=77), "'node' does not contain a valid node id"),
        (lambda d: d["line"][-1].update(to_status=0), r"load \d .* is connected to no source"),
        (lambda d: d["line"][0].pop("r0"), "'r0' is missing for 1 line"),
        (lambda d: d["line"][0].update(r1="low"), "power-grid-model says"),
        (lambda d: d.update(cable=[]), "cable"),
        (lambda d: d.pop("asym_load"), "has no loads"),
        (lambda d: d.pop("source"), "has no source"),
    ],
)
def test_a_wrong_network_is_refused_by_name(tmp_path, street, change, message):
    change(street["data"])
    with pytest.raises(InputError, match=rf"feeder\.json: .*{message}"):
        read_feeder(saved(tmp_path, street))


def test_other_files_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"none\.json: can't be read"):
        read_feeder(tmp_path / "none.json")
    with pytest.raises(InputError, match="is neither"):
        read_feeder(saved(tmp_path, [1]))
    with pytest.raises(InputError, match="is not JSON"):
        read_feeder(__file__)


def pandapower_net(**changes):
    cable = {"length_km": 0.1, "r_ohm_per_km": 0.4, "x_ohm_per_km": 0}
    tables = {
        "bus": [{"vn_kv": 0.4}] * 2,
        "ext_grid": [{"bus": 0}],
        "line": [{"from_bus": 0, "to_bus": 1, **cable}],
        "load": [{"bus": 1, "p_mw": 0.04}],
        "switch": [{"bus": 0, "element": 0, "et": "l", "closed": True}],
    } | changes
    frames = {name: pd.DataFrame(rows) for name, rows in tables.items()}
    net = {
        name: {
            "_class": "DataFrame",
            "_object": frame.assign(in_service=frame.get("in_service", True)).to_json(
                orient="split"
            ),
        }
        for name, frame in frames.items()
    }
    return {"_class": "pandapowerNet", "_object": net}


def test_one_resistor_has_the_textbooks_voltage(tmp_path):
    net = pandapower_net(sgen=[{"bus": 1, "p_mw": 1, "in_service": False}])
    found = read_feeder(saved(tmp_path, net)).voltages([40])
    assert found == pytest.approx((1 + (1 - 4 * 40e3 * 0.04 / 400**2) ** 0.5) / 2, abs=1e-5)


def test_one_phase_of_it_falls_as_far_under_a_third_of_the_load(tmp_path):
    cable = {"length_km": 0.1, "r_ohm_per_km": 0.4, "x_ohm_per_km": 0}
    line = {"from_bus": 0, "to_bus": 1, "r0_ohm_per_km": 0.4, "x0_ohm_per_km": 0, **cable}
    idle = {
        f"{power}_{p}_{unit}": 0.0 for power, unit in [("p", "mw"), ("q", "mvar")] for p in "abc"
    }
    home = {"bus": 1, "scaling": 1.0, **idle, "p_b_mw": 0.001}
    net = pandapower_net(line=[line], asymmetric_load=[home])
    found = read_feeder(saved(tmp_path, net)).voltages([[40, 0], [0, 40 / 3]])
    assert found[1, 1] == pytest.approx(found[0, 0], abs=1e-5) and found[1, 1] < 0.99


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sgen": [{"bus": 1}]}, "sgen 0: .* isn't modelled"),
        ({"load": [{"bus": 1, "const_z_p_percent": 30}]}, "load 0: const_z_p_percent isn't"),
        ({"load": [{"bus": 1, "type": "delta"}]}, "Delta loads"),
        ({"bus": [{"vn_kv": 0.4, "in_service": on} for on in (True, False)]}, "bus 1: "),
        ({"line": [{"from_bus": 0}]}, "can't be converted"),
    ],
)
def test_what_the_converter_would_drop_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_feeder(saved(tmp_path, pandapower_net(**change)))


@pytest.mark.parametrize(
    ("kw", "kvar", "message"),
    [
        (np.ones((6, 2)), 0, r"kw: should have shape \(cases, 6\)"),
        (np.ones((2, 6)), np.ones((3, 6)), "kvar: should have kw's shape"),
        (np.ones(6), [0, 0, np.nan, 0, 0, 0], r"kvar\[2\]: is nan"),
        (["1"] * 6, 0, "kw: should be real numbers"),
        (np.ones((700, 6)) + 1000 * (np.arange(700) == 600)[:, None], 0, "case 600: .* converge"),
        (np.full(6, 1e300), 0, "case 0: .* converge"),
    ],
)
def test_wrong_loads_are_refused(kw, kvar, message):
    with pytest.raises(InputError, match=message):
        generate_feeder(6, 0).voltages(kw, kvar)
