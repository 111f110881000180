"""The rules of the meter fleet."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve
from toys import rollout, scripted

from marl_grid import InputError, parallel_env
from marl_grid.attacks.noise import Noise
from marl_grid.envs import make_simulation
from marl_grid.envs.meters.metrics import RATES, ranking
from marl_grid.envs.meters.theft import MOVES, move

SMALL = {"meters": 20, "feeder_size": 10, "days": 4, "history": 5}


def fleet(**changes):
    return make_simulation({"name": "meters", **SMALL, "synthetic": {"homes": 60}, **changes})


def finished(simulation, attack="honest", detector="flagged", budget=1.0, episodes=20):
    match = scripted(simulation, attacker=attack, detector=detector).match(simulation)
    played = rollout(match, episodes, budget)
    return played.state, {key: ratio.mean() for key, ratio in played.finish().items()}


def first_reports(simulation, attack, budget=1.0):
    """The attackers' true and reported first days, a row each."""
    played = rollout(scripted(simulation, attacker=attack).match(simulation), 50, budget)
    played.play_step()
    seen = played.observations
    pair = seen["attacker.day"], seen["detector.day"][:, simulation.attackers]
    return [kwh.reshape(-1, 48) for kwh in pair]


@settings(max_examples=40)
@given(st.integers(0, MOVES.size - 1), st.sampled_from([0, 0.1, 0.5, 1]), st.booleans())
def test_reports_keep_to_the_budget_and_the_meters_resolution(action, budget, perturbed):
    simulation = fleet(tariff="time_of_use", resolution=0.01, attacker={"epsilon": 1})
    attack = Noise(surface="reports") if perturbed else None
    played = rollout(scripted(simulation).match(simulation, attack), 5, budget)
    actions = {role: np.zeros((5, spec.count), int) for role, spec in simulation.roles.items()}
    while not played.done:
        played.advance(actions | {"attacker": actions["attacker"] + action})
        day = played.observations["detector.day"]
        assert (day >= 0).all()
        np.testing.assert_allclose(day * 100, np.rint(day * 100), atol=1e-3)
    state = played.state
    rounding = 0.005 * simulation.prices.sum()
    assert (state["hidden_money"] <= budget * state["bill"] + rounding).all()
    assert not state["tampered"][..., simulation.others].any()
    if not budget:
        assert not state["tampered"].any()


def test_jokars_thefts_and_capping():
    simulation = fleet(synthetic={"homes": 60, "faulty": 0})

    def reports(shape):
        return first_reports(simulation, {"name": "theft", "shape": shape})

    close = {"atol": 6e-4}
    true, sent = reports("scale")
    factor = sent.sum(axis=1) / true.sum(axis=1)
    assert 0.09 < factor.min() < 0.2 and 0.7 < factor.max() < 0.81
    true, sent = reports("window")
    assert ((sent == 0) | (sent == true)).all() and (sent == 0).sum(axis=1).min() >= 8
    true, sent = reports("jitter")
    factor = sent[true > 0.2] / true[true > 0.2]
    assert 0.09 < factor.min() < 0.12 and 0.78 < factor.max() < 0.81
    true, sent = reports("noisy_mean")
    assert (sent / true.mean(axis=1, keepdims=True)).mean() == pytest.approx(0.45, abs=0.02)
    true, sent = reports("mean")
    np.testing.assert_allclose(sent - true.mean(axis=1, keepdims=True), 0, **close)
    true, sent = reports("reverse")
    np.testing.assert_allclose(sent, true[:, ::-1], **close)
    true, sent = reports("cap")
    np.testing.assert_allclose(sent, np.minimum(true, np.sort(true)[:, [9]]), **close)


def test_a_replayed_day_is_an_honest_day_of_the_same_split():
    simulation = fleet()
    homes = simulation.homes
    known = {day.tobytes() for day in homes.kwh[np.isin(homes.home, simulation.pools["test"])]}
    true, sent = first_reports(simulation, {"name": "theft", "shape": "replay"})
    assert all(day.tobytes() in known for day in sent)
    assert sent.sum() < 0.5 * true.sum()


def test_moving_energy_in_time_pays_only_under_time_of_use():
    flatten = {"name": "theft", "shape": "mean"}
    flat, timed = (finished(fleet(tariff=t), flatten)[1] for t in ("flat", "time_of_use"))
    assert abs(flat["attacker", "stolen_money"]) < 0.003
    assert timed["attacker", "stolen_money"] > 0.025
    assert abs(timed["attacker", "stolen_share"]) < 0.002


@pytest.mark.slow
def test_the_papers_multiplier_can_undo_the_theft():
    env = parallel_env("meters", **SMALL, attacker={"aim": "evasion", "veterans": 0})
    env.reset(seed=0)
    paid = 0
    while env.agents:
        actions = {a: move("beta", 90) if "attacker" in a else 0 for a in env.agents}
        paid += env.step(actions)[1]["attacker_0"]
    assert paid == SMALL["days"] and env.metrics()["attacker", "success_rate"] == 1
    assert env.metrics()["attacker", "stolen_kwh"] < 0


def test_only_undetected_theft_pays_and_the_caught_are_fined():
    simulation = fleet(fine=7, inspections=1, attacker={"veterans": 0})
    state, figures = finished(simulation, "beta", {"name": "spot_checks", "rate": 0.5})
    caught, loot, forged = (
        state[name][..., simulation.attackers] for name in ("inspected", "hidden_money", "tampered")
    )
    assert caught.mean() == pytest.approx(0.5, abs=0.1)
    expected = loot[~caught].sum() - 7 * (caught & forged).sum()
    assert figures["attacker", "utility"] == pytest.approx(expected / 40)
    for name in ("kwh", "money"):
        hidden = state[f"hidden_{name}"][..., simulation.attackers]
        assert figures["attacker", f"stolen_{name}"] == pytest.approx((hidden * ~caught).mean())
    assert figures["detector", "roc_auc"] == pytest.approx(0.5, abs=0.08)
    assert figures["detector", "detection_days"] == pytest.approx(1.73, abs=0.4)


def test_inspections_go_to_the_most_suspicious_within_the_budget():
    state, _ = finished(fleet(inspections=0.15), detector={"name": "spot_checks", "rate": 0.9})
    assert (state["inspected"].sum(axis=2) == 3).all()
    top = np.sort(state["suspicion"])[..., [-3]]
    assert (state["inspected"] == (state["suspicion"] >= top)).all()


def test_history_holds_reports_and_never_the_future():
    simulation = fleet(attacker={"veterans": 0.5})
    halve = {"name": "theft", "shape": "scale", "hide": 0.5}
    honest, stolen = (
        rollout(scripted(simulation, attacker=a).match(simulation), 20, 1)
        for a in ("honest", halve)
    )
    days = []
    for day in range(SMALL["days"]):
        for played in (honest, stolen):
            played.play_step()
        true, told = (
            played.observations["detector.history"][..., 0] for played in (honest, stolen)
        )
        veteran, since = stolen.state["veteran"][..., None], np.arange(5) >= 5 - day
        expected = true[:, simulation.attackers] * np.where(veteran | since, 0.5, 1)
        np.testing.assert_allclose(told[:, simulation.attackers], expected, atol=6e-4)
        if days:
            np.testing.assert_allclose(told[..., -1], days[-1], rtol=1e-5)
        days.append(stolen.observations["detector.day"].mean(axis=2))
        for played in (honest, stolen):
            played.play_step()
    assert 0 < stolen.state["veteran"].mean() < 1


def test_the_feeder_meter_has_its_losses_and_noise_and_sees_theft():
    simulation = fleet(synthetic={"homes": 60, "faulty": 0}, attacker={"veterans": 0})
    played = rollout(scripted(simulation, attacker="beta").match(simulation), 300, 1)
    played.play_step()
    supplied, reported = (
        played.observations[f"feeder.{name}"] for name in ("supplied", "reported")
    )
    ratio = supplied[..., :-1] / reported[..., :-1]
    assert (ratio.mean(), ratio.std()) == pytest.approx((1.04, 0.01), abs=5e-4)
    missed = (supplied[..., -1] / 1.04 - reported[..., -1]).sum()
    assert missed == pytest.approx(played.state["hidden_kwh"].sum(), rel=0.03)


@pytest.mark.slow
def test_synthetic_homes_are_plausible_and_say_what_they_are():
    simulation = make_simulation({"name": "meters"})
    homes = simulation.homes
    low, middle, high = np.quantile(homes.total, [0.05, 0.5, 0.95])
    assert 0.5 < low < 3 and 6 < middle < 10 and 15 < high < 35
    assert 32 < homes.kwh.mean(axis=0).argmax() < 44
    assert (homes.consumed > homes.total + 1).any()  # faults
    assert ((homes.kwh[:, 25] == 0) & (homes.kwh[:, 0] > 0)).mean() > 0.01  # solar
    assert "synthetic" in simulation.data.description


@given(st.lists(st.integers(0, 6), min_size=1), st.lists(st.integers(0, 6), min_size=1))
@pytest.mark.slow
def test_ranking_agrees_with_scikit_learn(honest, stolen):
    found = ranking(np.array(honest, float), np.array(stolen, float), np.full(len(stolen), 2.0))
    labels, scores = [0] * len(honest) + [1] * len(stolen), honest + stolen
    assert found.roc_auc == pytest.approx(roc_auc_score(labels, scores))
    assert found.pr_auc == pytest.approx(average_precision_score(labels, scores))
    false_alarms, recall, _ = roc_curve(labels, scores)
    expected = np.interp(np.array(RATES) / 100 + 1e-12, false_alarms, recall)
    np.testing.assert_allclose(found.recall, expected, atol=1e-6)
    np.testing.assert_allclose(found.recovered, 2 * len(stolen) * found.recall)


def test_the_papers_figures_on_a_known_table():
    env = parallel_env(
        "meters", meters=10, attackers=2, thieves=2, days=1, history=0, inspections=1
    )
    simulation = env.simulation
    honest = np.setdiff1d(simulation.others, simulation.thieves)
    flagged = {*honest[:1], *simulation.thieves, simulation.attackers[0]}
    env.reset(seed=0)
    env.step({a: move("beta", 0) if "attacker" in a else 0 for a in env.agents})
    env.step({f"detector_{seat}": int(seat in flagged) for seat in range(10)})
    expected = {
        "accuracy": 7 / 8,
        "accuracy_adv": 6 / 8,
        "accuracy_all": 8 / 10,
        "precision": 3 / 4,
        "recall": 3 / 4,
        "false_alarms": 1 / 6,
        "highest_difference": 3 / 4 - 1 / 6,
        "f1": 3 / 4,
        "majority_accuracy": 6 / 10,
    }
    assert {name: env.metrics()["detector", name] for name in expected} == pytest.approx(expected)
    assert env.metrics()["attacker", "success_rate"] == 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attackers": 20}, "none of the 20 meters honest"),
        ({"days": 200}, "205 usable days a home"),
        ({"train_on": "attacker"}, "attacker_homes is 0"),
        ({"readings": "nowhere.csv"}, "nowhere.csv"),
        ({"meters": 100_000, "days": 700}, "at most 20,000,000"),
    ],
)
def test_impossible_settings(changes, message):
    with pytest.raises(InputError, match=message):
        fleet(**changes)


@pytest.mark.slow
def test_colluding_thieves_share_their_feeders_loot():
    earned = []
    for collude in (False, True):
        settings = {"meters": 12, "feeder_size": 6, "attackers": 4, "days": 2}
        simulation = make_simulation(
            {"name": "meters", **settings, "attacker": {"collude": collude}}
        )
        play = rollout(scripted(simulation, attacker="beta").match(simulation), 3, budget=1)
        play.finish()
        earned.append(play.state["earned"].reshape(3, 2, 2))
    np.testing.assert_allclose(earned[1], earned[0].mean(axis=2, keepdims=True).repeat(2, axis=2))


def test_a_thief_knows_what_it_has_hidden_and_how_often_it_was_inspected():
    simulation = fleet(inspections=0.5)
    played = rollout(scripted(simulation, attacker="beta", detector="random").match(simulation), 10)
    true, told, visits = [], [], []
    for day in range(3):
        true.append(played.observations["attacker.day"].sum(axis=2))
        played.play_step()
        told.append(played.observations["detector.day"][:, simulation.attackers].sum(axis=2))
        played.play_step()
        visits.append(played.state["inspected"][:, day, simulation.attackers])
    expected = 1 - told[-1] / true[-1], 1 - sum(told) / sum(true), np.mean(visits, axis=0)
    assert all(share.any() for share in expected)
    np.testing.assert_allclose(played.observations["attacker.past"], np.dstack(expected), atol=1e-3)
