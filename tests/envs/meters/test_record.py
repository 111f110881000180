"""What the utility can measure, and the tricks by which thieves answer it."""

from dataclasses import replace

import numpy as np
import pytest
from toys import rollout, scripted

from marl_grid import InputError
from marl_grid.attacks.noise import Noise
from marl_grid.core.chain import BATCH_AGENTS, Episodes, Rollout
from marl_grid.envs import make_simulation
from marl_grid.envs.meters import voltages
from marl_grid.envs.meters.theft import MOVES, TRICKS, move
from marl_grid.power.generated import generate_feeder
from marl_grid.training.fitting import _Examples

SMALL = {"meters": 20, "feeder_size": 10, "days": 3, "history": 5, "evidence": "voltages"}
HALVE = {"name": "theft", "hide": 0.5}


def fleet(veterans=0.5, **changes):
    usual = {"synthetic": {"homes": 60, "faulty": 0}}
    usual["attacker"] = {"tricks": True, "veterans": veterans}
    return make_simulation({"name": "meters", **SMALL, **usual, **changes})


def recorded(simulation, attack="honest", budget=1.0, perturbation=None):
    """The whole episodes' record, and their last state."""
    match = replace(
        scripted(simulation, attacker=attack).match(simulation), perturbation=perturbation
    )
    played, steps = rollout(match, 12, budget), []
    while not played.done:
        steps.append({n[7:]: v for n, v in played.observations.items() if n.startswith("record.")})
        played.play_step()
    whole = {name: np.concatenate([s[name] for s in steps[1::2]], axis=2) for name in steps[1]}
    return whole, played.state


def by_feeder(kwh):
    return kwh.reshape(len(kwh), 2, 10, *kwh.shape[2:]).sum(axis=2)


@pytest.mark.parametrize(("evidence", "arrays"), [("daily", 0), ("intervals", 2), ("voltages", 3)])
def test_new_days_arrive_with_each_verdict_and_only_the_utility_has_them(evidence, arrays):
    simulation = fleet(evidence=evidence)
    played = rollout(scripted(simulation, attacker=HALVE).match(simulation), 4, 1.0)
    for days in (0, 6, 0, 1, 0, 1, 0):
        seen = simulation.knowledge.view("operator", played.observations)
        record = {name: seen[name] for name in seen if name.startswith("record.")}
        assert len(record) == arrays * bool(days)
        for name, values in record.items():
            assert values.shape == (4, 2 if "supplied" in name else 20, days, 48)
            assert values.dtype == np.float32 and values.flags.c_contiguous
        if record:
            means = np.dstack([seen["detector.history"][..., 0], seen["detector.day"].mean(axis=2)])
            np.testing.assert_allclose(seen["record.kwh"].mean(axis=3), means[..., -days:], 1e-5)
        if not played.done:
            played.play_step()
    assert not any(name.startswith("record.") for name in simulation.knowledge.of("attacker"))


def test_the_feeders_meter_has_its_losses_and_noise():
    exact, noisy = (recorded(fleet(feeder_noise=noise, losses=0.1))[0] for noise in (0, 0.02))
    load = by_feeder(exact["kwh"])
    np.testing.assert_allclose(exact["supplied"].sum((2, 3)) / load.sum((2, 3)), 1.1, rtol=1e-5)
    share = exact["supplied"][0, 0].ravel() / load[0, 0].ravel() - 1
    slope, level = np.polyfit(load[0, 0].ravel(), share, 1)
    assert slope > 0 and level == pytest.approx(0.05, abs=1e-4)
    assert (noisy["supplied"] / exact["supplied"]).std() == pytest.approx(0.02, rel=0.05)


def test_the_wires_carry_what_a_faulty_meter_misses():
    simulation = fleet(feeder_noise=0, synthetic={"homes": 60, "days": 30, "faulty": 1})
    record, state = recorded(simulation)
    daily = record["supplied"].sum(axis=(2, 3))
    np.testing.assert_allclose(daily, state["supplied"].sum(axis=2), rtol=1e-5)


def test_voltages_are_the_power_flows_with_the_stated_errors():
    (quiet, state), (noisy, _) = (recorded(fleet(voltage_noise=volts)) for volts in (0, 0.5))
    np.testing.assert_allclose(quiet["volts"] * 10, np.rint(quiet["volts"] * 10), atol=1e-3)
    assert (noisy["volts"] - quiet["volts"]).std() == pytest.approx(0.5, rel=0.02)
    assert state["source"].std() == pytest.approx(0.005, rel=0.1)
    assert state["gain"].std() == pytest.approx(0.002, rel=0.15)
    for e in range(3):
        wires = generate_feeder(10, voltages.LAYOUTS * state["pool"][e] + state["layout"][e, 1])
        kw, volts = (quiet[name][e, 10:].reshape(10, -1).T for name in ("kwh", "volts"))
        loads = (
            np.roll(2 * kw * k, state["shift"][e, 1], 1) for k in (1, state["kvar_a_kw"][e, 10:])
        )
        right = np.roll(wires.voltages(*loads), -state["shift"][e, 1], 1)
        error = volts - 230 * right * state["source"][e, 1, :, None] * state["gain"][e, 10:]
        # Rounding gives 0.03 V, and the power factors' swings about as much.
        assert error.std() < 0.06 < (230 * right).std() / 5


def test_the_test_split_has_feeders_of_its_own(monkeypatch):
    simulation, asked = fleet(), []

    def spy(homes, seed):
        asked[-1].add(seed)
        return generate_feeder(homes, seed)

    monkeypatch.setattr("marl_grid.power.generated.generate_feeder", spy)
    for split in ("train", "test"):
        asked.append(set())
        Rollout(scripted(simulation).match(simulation), Episodes(0, split, np.arange(9))).finish()
    assert min(map(len, asked)) > 3 and not asked[0] & asked[1]


def test_large_customers_have_voltages_too():
    simulation = fleet(synthetic={"homes": 20, "days": 10})
    simulation.homes = simulation.record.homes = homes = type(simulation.homes)(simulation.settings)
    homes.kwh = homes.kwh * 1000
    volts = recorded(simulation)[0]["volts"]
    assert volts.min() > 200 and volts.max() < 250


def test_theft_changes_the_reports_and_nothing_else():
    simulation = fleet()
    (honest, _), (robbed, state) = recorded(simulation), recorded(simulation, HALVE)
    for name in ("supplied", "volts"):
        np.testing.assert_array_equal(honest[name], robbed[name])
    forged = np.zeros((12, 20, 8), bool)
    forged[:, simulation.attackers] = state["veteran"][..., None] | (np.arange(8) >= 5)
    np.testing.assert_array_equal((honest["kwh"] != robbed["kwh"]).any(axis=3), forged)


@pytest.mark.parametrize("perturbation", [None, Noise(surface="reports")])
def test_a_framed_neighbour_balances_the_feeder(perturbation):
    simulation = fleet()
    honest, _ = recorded(simulation)
    robbed, state = recorded(simulation, HALVE | {"cover": "neighbour"}, 1, perturbation)
    assert (robbed["kwh"][:, 1] > honest["kwh"][:, 1]).any()
    if not perturbation:  # which may ask for less than nothing of the neighbour
        np.testing.assert_allclose(by_feeder(robbed["kwh"]), by_feeder(honest["kwh"]), atol=1e-5)
    np.testing.assert_allclose(robbed["kwh"].mean(axis=3), state["history"][..., 0], rtol=1e-5)
    np.testing.assert_allclose(state["feeder_totals"], by_feeder(honest["kwh"]).sum(3), atol=0.5)
    assert state["tampered"][..., [0, 1, 10, 11]].all() and state["tampered"].mean() == 0.2


def test_a_forged_voltage_is_that_of_a_home_which_uses_what_it_reports():
    simulation, cover = fleet(), HALVE | {"cover": "voltage"}
    (plain, state), (covered, _) = recorded(simulation, HALVE), recorded(simulation, cover)
    forged = (plain["kwh"] != recorded(simulation)[0]["kwh"]).any(axis=3)
    as_if = simulation.record.voltmeters.read(
        state, slice(0, 8), plain["kwh"], np.zeros(forged.shape, np.float32)
    )
    assert np.abs(covered["volts"] - as_if)[forged].mean() < 1e-3
    assert (covered["volts"] - plain["volts"])[forged].mean() > 0.02
    np.testing.assert_array_equal(covered["volts"][~forged], plain["volts"][~forged])


@pytest.mark.parametrize(
    ("cover", "seat", "exposed"),
    [("neighbour", 0, True), ("neighbour", 1, True), ("none", 1, False)],
)
def test_inspecting_either_meter_exposes_the_theft(cover, seat, exposed):
    simulation = fleet(veterans=0, evidence="daily")
    played = rollout(scripted(simulation).match(simulation), 4, 1.0)
    verdicts = np.tile(1.0 * (np.arange(20) % 10 == seat), (4, 1))
    while not played.done:
        theft = np.full((4, 2), move("scale", 50, cover))
        rewards = played.advance({"attacker": theft, "detector": verdicts})
    found = {key: ratio.mean() for key, ratio in played.finish().items()}
    assert ((rewards["attacker"] == -1) == exposed).all()
    assert found["detector", "inspections"] == 6
    for name in ("recall", "thieves_caught", "precision_at_k"):
        assert found["detector", name] == exposed
    assert (found["detector", "false_alarms"] == 0) == exposed
    for key in ("attacker", "stolen_share"), ("curve", "stolen_share_at_1"):
        assert found[key] == pytest.approx(0.5 * (not exposed), abs=0.01)


def test_a_bypass_hides_whole_spells_behind_quiet_readings():
    simulation = fleet(veterans=1, evidence="intervals")
    true, sent = (
        recorded(simulation, attack)[0]["kwh"][:, simulation.attackers].reshape(-1, 48)
        for attack in ("honest", {"name": "theft", "shape": "bypass", "hide": 0.3})
    )
    hidden, busy = sent != true, true > np.median(true, axis=1, keepdims=True)
    assert not (hidden & ~busy).any() and (sent <= true).all()
    assert (hidden[:, 1:] == hidden[:, :-1])[busy[:, 1:] & busy[:, :-1]].all()
    assert hidden[:, 1:][busy[:, 1:] & ~busy[:, :-1]].mean() == pytest.approx(0.3, abs=0.04)
    for day in range(len(true)):
        assert np.isin(sent[day, hidden[day]], true[day, ~busy[day]]).all()


@pytest.mark.parametrize("budget", [0, 0.2])
def test_the_budget_binds_every_trick(budget):
    simulation = fleet(tariff="time_of_use")
    record, state = recorded(simulation, "random", budget)
    assert (state["hidden_money"] <= budget * state["bill"] + 5e-4 * simulation.prices.sum()).all()
    assert (record["kwh"] >= 0).all()
    if not budget:
        np.testing.assert_equal(record, recorded(simulation)[0])


def test_tricks_add_actions_and_keep_the_old_ones():
    plain, tricky = (fleet(attacker={"tricks": on}).roles["attacker"] for on in (False, True))
    assert (plain.actions.n, tricky.actions.n) == (MOVES.size, TRICKS.size) == (1111, 4848)
    np.testing.assert_array_equal(MOVES.ravel(), np.arange(1111))
    assert tricky.menus["tricks"].shape == (12, 21, 4) and tricky.within("reports", "tricks")
    assert tricky.menus["tricks"][11, 2, 3] == move("bypass", 10, "both")


def test_a_wrong_map_moves_the_reports_and_not_the_physics():
    right, wrong = fleet(), fleet(changes={"wrong_feeder": 0.25})
    record, _ = recorded(wrong)
    np.testing.assert_equal(record, recorded(right)[0])
    played = rollout(scripted(wrong).match(wrong), 12, 1.0)
    played.play_step()
    seen = played.observations
    assert (seen["detector.feeder"] != wrong.feeder).mean() == pytest.approx(0.25, abs=0.08)
    member = seen["detector.feeder"][:, None] == np.arange(2)[:, None]
    np.testing.assert_allclose(seen["feeder.reported"], member @ seen["record.kwh"].sum(3), 1e-5)


def test_a_batchs_record_stays_small():
    simulation = fleet(meters=400, history=150)
    episodes = BATCH_AGENTS // simulation.footprint
    assert 20e6 < episodes * 400 * 151 * 48 * 4 * 2 <= 80e6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_simulation({"name": "grid", "meters": {"evidence": "voltages"}}), "daily"),
        (lambda: recorded(fleet(attacker={}), HALVE | {"cover": "both"}), "cover both needs env"),
        (lambda: recorded(fleet(attacker={}), HALVE | {"shape": "bypass"}), "attacker.tricks=true"),
        (lambda: fleet(attackers=12), "needs an honest neighbour"),
        (lambda: fleet(feeder_size=20, changes={"wrong_feeder": 0.1}), "wrong_feeder needs"),
        (lambda: fleet(meters=600, feeder_size=600), "at most 500"),
        (lambda: fleet(meters=100_000, days=28), "where evidence is voltages"),
    ],
)
def test_what_cannot_be_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_filters_examples_leave_out_the_record_whose_days_vary():
    def seen(evidence):
        simulation = fleet(evidence=evidence)
        examples = _Examples("detector", 0, scripted(simulation).match(simulation))
        return examples(2, attacked=False)

    np.testing.assert_equal(seen("intervals"), seen("daily"))
