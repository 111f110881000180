from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from toys import figure, write_config

import marl_grid
from marl_grid.envs.spectrum.queues import EMERGENCIES, WEIGHT
from marl_grid.envs.spectrum.scorer import Scorer
from marl_grid.envs.spectrum.selection import EMPTY, Selection
from marl_grid.envs.spectrum.settings import SpectrumSettings
from marl_grid.envs.spectrum.simulation import Spectrum


def test_sampled_selections_follow_their_probabilities():
    head, outputs = Selection(4), torch.tensor([[0.5, -1.0, EMPTY, 1.0, 2.0]])
    noise = np.random.default_rng(0).random((20_000, 4))
    choices, log_prob = head.sample(outputs.expand(len(noise), -1).contiguous(), noise)
    odds = outputs[0, :4].exp().numpy()
    for pair in permutations([0, 1, 3], 2):
        chance = odds[pair[0]] / odds.sum() * odds[pair[1]] / (odds.sum() - odds[pair[0]])
        rows = np.flatnonzero((choices[:, :2] == pair).all(axis=1))
        exact = head.log_prob(outputs, torch.from_numpy(choices[rows[:1]])).item()
        assert np.exp(exact) == pytest.approx(chance, abs=1e-5)
        assert log_prob[rows] == pytest.approx(exact, abs=1e-5)
        assert len(rows) / len(noise) == pytest.approx(np.exp(exact), abs=0.01)


def test_a_selections_gradients_agree_with_finite_differences():
    scores = torch.tensor([[0.5, -1.0, EMPTY, 1.0], [0.2, 0.1, 3.0, -2.0]], dtype=torch.float64)
    free, choices = torch.tensor([[2], [3]]), torch.tensor([[1, 3, 2, 0], [3, 0, 2, 1]])
    assert torch.autograd.gradcheck(
        lambda own: Selection(4).log_prob(torch.cat([own, free], dim=1), choices),
        scores.requires_grad_(),
    )


def test_the_scorers_gradients_agree_with_finite_differences():
    layout = Spectrum(SpectrumSettings(sgus=3)).layout("scheduler")
    network = Scorer(activation="tanh").seeded(layout, 4, seed=0).double()
    # Some SGUs are empty, and emergencies lie on both sides of 0 and of 1.
    rows = np.random.default_rng(0).uniform(-0.5, 2.5, (20, layout.width))
    rows[:, WEIGHT:12:4] += 1
    inputs = torch.tensor(rows, requires_grad=True)
    assert torch.autograd.gradcheck(lambda rows: network(rows)[:, :-1], inputs)


def test_gradients_lead_from_no_emergency_to_a_false_one():
    layout = Spectrum(SpectrumSettings(sgus=3)).layout("scheduler")
    network = Scorer(activation="tanh").seeded(layout, 4, seed=0)
    rows = torch.ones(1, layout.width)
    rows[0, EMERGENCIES] = 0
    network(rows.requires_grad_())[0, 0].backward()
    assert rows.grad[0, EMERGENCIES] != 0


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scheduler")
    network = {"name": "scorer", "emergencies_first": True}
    stage = {
        "name": "scheduler",
        "learn": {"scheduler": {"network": network, "discount": 0.95}},
        "algorithm": {"name": "ppo", "batch": 40_000, "minibatch": 1000, "epochs": 1, "lr": 0.01}
        | {"reward_scale": 0.02, "replicas": 4},
        "steps": 300_000,
    }
    config = write_config(
        folder,
        env={"name": "spectrum", "stages": 250, "attacker": False},
        stages=[stage],
        evaluation={"episodes": 400, "baselines": ["highest_weight"]},
    )
    return marl_grid.run(config, out=folder / "run", quiet=True)


@pytest.mark.slow
def test_a_scorer_beats_strict_priority_without_delaying_emergencies(learned):
    assert figure(learned.table, metric="cost_percent_of_highest_weight").high < 99
    own, strict = (
        figure(learned.table, defense=name, role="all", metric="emergency_delay").value
        for name in ("none", "script:highest_weight")
    )
    assert own < 1.1 * strict


@pytest.mark.slow
def test_it_serves_a_larger_network(learned, tmp_path):
    larger = ["env.sgus=32", "env.channels=16", "evaluation.episodes=100"]
    table = marl_grid.evaluate(learned.folder, larger, out=tmp_path, quiet=True).table
    assert figure(table, metric="cost_percent_of_highest_weight").high < 97


@pytest.mark.slow
def test_hdp_learns_the_cost_to_go_and_loads_like_any_policy(tmp_path):
    stage = {
        "name": "hdp",
        "learn": {"scheduler": {"network": "hdp", "discount": 0.7}},
        "algorithm": "hdp",
        "steps": 3000,
    }
    env = {"name": "spectrum", "stages": 250, "attacker": False, "decide": "always"}
    evaluation = {"episodes": 40, "baselines": ["no_priority"]}
    config = write_config(tmp_path, env=env, stages=[stage], evaluation=evaluation)
    result = marl_grid.run(config, out=tmp_path / "run", quiet=True)
    late = pd.read_csv(result.folder / "progress.csv").tail(8)
    assert late["scheduler/critic"].mean() == pytest.approx(late["scheduler/return"].mean(), 0.5)
    own, unordered = (
        figure(result.table, defense=name, metric="cost").value
        for name in ("none", "script:no_priority")
    )
    assert own < 0.75 * unordered
    assert "convergence" in (result.folder / "report.html").read_text()
