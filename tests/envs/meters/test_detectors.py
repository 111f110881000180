"""Detectors and filters: what they learn, from which homes, and how they are kept."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.svm import SVC
from toys import figure, rollout, write_config, write_readings

import marl_grid
from marl_grid.core.features import Field, Layout
from marl_grid.envs import make_simulation
from marl_grid.envs.meters.controls import SVM, Boosting, forest_arrays
from marl_grid.envs.meters.profile import Profile
from marl_grid.policies.packing import fingerprint
from marl_grid.policies.storage import load_lineup, load_stage, saved_stages
from marl_grid.training.fuzzy import c_means, memberships

SMALL = {"name": "meters", "meters": 40, "feeder_size": 20, "days": 3, "history": 7}
BALANCED = {"env": {"attackers": 20, "inspections": 1}, "attack": "beta"}
MODELS = {
    "logistic": {"name": "logistic", "examples": 5000},
    "svm": {"name": "svm", "examples": 500},
    "boosting": {"name": "boosting", "examples": 5000, "trees": 20},
    "own_history": {"name": "own_history"},
    "feeder_balance": {"name": "feeder_balance"},
    **{
        name: {"name": "neural", "network": name, "examples": 5000, "updates": 60, "lr": 0.01}
        for name in ("cnn", "lstm", "tcn")
    },
}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    method = {"batch": 3000, "updates": 40, "minibatch": 64, "lr": 0.005}
    stages = [
        {"name": "majority", "filters": ["majority"], "attack": "beta"},
        *(
            {"name": name, "filters": [spec], **BALANCED}
            for name, spec in MODELS.items()
            if "feeder" not in name
        ),
        {"name": "feeder_balance", "filters": ["feeder_balance"], "attack": "beta"},
        *(
            {
                "name": name,
                "learn": {"detector": {"network": network, "discount": 0.1, "false_alarms": 0.05}},
                "algorithm": {"name": algorithm, **method},
                "steps": 15_000,
                **BALANCED,
            }
            for name, network, algorithm in [
                ("dqn", "profile", "dqn"),
                ("gru", "gru", "dqn"),
                ("fuzzy", {"name": "profile", "dropout": 0.1}, "fuzzy_dqn"),
            ]
        ),
        {"name": "wrapped", "filters": [{"name": "trained", "stage": "dqn"}]},
    ]
    config = write_config(
        folder,
        env=SMALL,
        budgets=[1],
        stages=stages,
        attacks={"beta": "beta"},
        evaluation={"episodes": 100},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("marl_grid.envs.meters.screen.THRESHOLD_DECISIONS", 20_000)
        return marl_grid.run(config, out=folder / "run", quiet=True)


def under_beta(result, defense, metric):
    return figure(
        result.table, attack="beta", defense=defense, role="detector", metric=metric
    ).value


@pytest.mark.parametrize("name", [*MODELS, "dqn", "gru", "fuzzy", "wrapped"])
@pytest.mark.slow
def test_each_detector_finds_theft_on_unseen_homes_at_its_stated_rate(compared, name):
    assert under_beta(compared, name, "roc_auc") > 0.85
    assert under_beta(compared, name, "false_alarms") == pytest.approx(0.05, abs=0.035)


@pytest.mark.slow
def test_the_majority_class_is_accurate_and_useless(compared):
    assert under_beta(compared, "majority", "accuracy_all") > 0.95
    assert under_beta(compared, "majority", "recall") == 0
    assert under_beta(compared, "majority", "roc_auc") == 0.5


@pytest.mark.slow
def test_a_detector_ranks_alike_as_a_player_and_as_a_filter(compared):
    assert under_beta(compared, "wrapped", "roc_auc") == under_beta(compared, "dqn", "roc_auc")


@pytest.mark.slow
def test_a_filter_puts_an_estimate_in_place_of_what_it_flags(compared):
    from marl_grid.envs.meters.scripts import Beta

    simulation = make_simulation(SMALL | {"attacker": {"veterans": 0}})
    played = rollout(load_stage(compared.folder, "wrapped").match(simulation, Beta()), 100, 1)
    played.play_step()
    flagged, sent, seen = played.flags["detector"], played.state["reported"], played.observations
    np.testing.assert_array_equal(seen["detector.day"][~flagged], sent[~flagged])
    caught = flagged[:, simulation.attackers]
    estimate = seen["detector.day"][:, simulation.attackers][caught].sum()
    assert estimate == pytest.approx(seen["attacker.day"][caught].sum(), rel=0.1)


def test_saved_models_predict_what_scikit_learn_does():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(700, 5)).astype(np.float32)
    labels = rows[:, 0] * rows[:, 1] + rng.normal(0, 0.3, 700) > 0
    trees, boosting = (
        HistGradientBoostingClassifier(max_iter=30).fit(rows, labels),
        Boosting(features="raw"),
    )
    boosting._weights = forest_arrays(trees)
    np.testing.assert_allclose(boosting.predict(rows), trees.decision_function(rows), atol=1e-9)
    svm = SVM(features="raw")
    svm._weights = svm.train(rows, labels, rng)
    expected = SVC(gamma=float(svm.weights["gamma"])).fit(rows, labels).decision_function(rows)
    np.testing.assert_allclose(svm.predict(rows), expected, atol=5e-3)


@pytest.mark.slow
def test_a_profile_is_the_same_with_gradients_and_they_reach_the_readings():
    layout = Layout(
        {"detector.day": Field(0, 9, shape=(48,)), "detector.history": Field(0, 9, shape=(5, 4))}
    )
    profile, rows = Profile(layout), torch.rand(6, layout.width)
    plain = profile(rows)
    traced = profile(rows.requires_grad_())
    torch.testing.assert_close(traced, plain)
    assert torch.autograd.grad(traced.square().sum(), rows)[0][:, :48].all()


def test_c_means_finds_two_clouds():
    rng = np.random.default_rng(0)
    points = rng.normal(0, 0.3, (400, 2)) + np.repeat([[0, 0], [5, 5]], 200, axis=0)
    centres = c_means(points, 2, 2.0, rng)
    np.testing.assert_allclose(np.sort(centres, axis=0), [[0, 0], [5, 5]], atol=0.1)
    # With fuzziness 2, a membership goes by the inverse square of the distance.
    np.testing.assert_allclose(
        memberships(np.array([[1.0]]), np.array([[0.0], [3.0]]), 2), [[0.8, 0.2]]
    )


@pytest.mark.slow
def test_no_home_is_in_two_splits_and_episodes_keep_to_theirs():
    simulation = make_simulation(SMALL | {"attacker_homes": 0.5})
    homes = np.concatenate([*simulation.pools.values()])
    assert len(simulation.pools) == 4 and sorted(homes) == list(range(500))
    from toys import scripted

    for split in ("train", "validation", "test"):
        first = rollout(scripted(simulation).match(simulation), 200, 1, split).state["first"]
        for rows in (first, first + simulation.window - 1):
            assert set(simulation.homes.home[rows].ravel()) == set(simulation.pools[split])


@pytest.mark.slow
def test_nothing_is_fitted_on_test_homes(tmp_path):
    """Other readings for the test homes change the results, but no saved policy or filter."""
    table = write_readings(tmp_path / "a.csv", homes=30, days=14)
    simulation = make_simulation(SMALL | {"readings": tmp_path / "a.csv"})
    held_out = table["meter"].isin(simulation.homes.ids[simulation.pools["test"]])
    table.assign(kwh=table["kwh"].mask(held_out, table["kwh"] * 3 + 0.05).round(3)).to_csv(
        tmp_path / "b.csv", index=False
    )
    quick = [
        f"stages.{name}.steps=2000" for name in ("one_day", "substitute", "multiplier", "hardened")
    ]
    quick += ["stages.evader.steps=500", "evaluation.episodes=2", "budgets=[1]"]
    runs = [
        marl_grid.run(
            "meters-smoke",
            [f"env.readings={tmp_path / name}.csv", *quick],
            out=tmp_path / name,
            quiet=True,
        )
        for name in "ab"
    ]
    prints = [
        {name: fingerprint(load_lineup(path)) for name, path in saved_stages(run.folder).items()}
        for run in runs
    ]
    assert len(prints[0]) == 6 and prints[0] == prints[1]
    with pytest.raises(AssertionError):
        pd.testing.assert_frame_equal(runs[0].table, runs[1].table)
    assert "home-0" not in (runs[0].folder / "report.html").read_text()
