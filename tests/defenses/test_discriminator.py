import numpy as np
import pytest
from toys import rollout, write_config

import marl_grid
from marl_grid.envs import make_simulation
from marl_grid.policies.storage import load_stage

pytestmark = pytest.mark.slow
MARKET = make_simulation({"name": "market"})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("discriminator")
    small = {"name": "discriminator", "updates": 300, "false_alarms": 0.1}
    stages = [
        {"name": how, "filters": [{**small, "flagged": how}], "attack": "overstate"}
        for how in ("repair", "refuse")
    ]
    attacks = {"overstate": "constant_lie"}
    config = write_config(folder, env="market", budgets=[40], stages=stages, attacks=attacks)
    return marl_grid.train(config, out=folder / "run", quiet=True)


def play(run, how, attacked):
    from marl_grid.envs.market.scripts import ConstantLie

    match = load_stage(run, how).match(MARKET, ConstantLie() if attacked else None)
    return rollout(match, 600, budget=40)


@pytest.mark.parametrize("role", ["buyer", "seller"])
def test_it_catches_large_lies_at_the_false_alarm_rate_that_was_set(run, role):
    assert play(run, "repair", False).finish()[role, "false_alarms"].mean() == pytest.approx(
        0.1, abs=0.025
    )
    assert play(run, "repair", True).finish()[role, "recall"].mean() > 0.9


def test_repair_brings_flagged_observations_near_the_truth_and_leaves_the_rest(run):
    episode = play(run, "repair", True)
    honest = ~episode.flags["buyer"]
    raw = MARKET.observe(episode.state)["buyer.market"]
    np.testing.assert_array_equal(episode.observations["buyer.market"][honest], raw[honest])
    episode.play_step()
    flagged = episode.flags["buyer"]
    error = (
        episode.observations["buyer.market"][..., 0] - episode.state["buyer.need"].mean(1)[:, None]
    )
    assert flagged.any() and np.abs(error[flagged]).mean() < 0.3  # the lie was 3.6


def test_a_refused_trader_does_not_trade(run):
    episode = play(run, "refuse", False)
    for _ in range(5):
        episode.play_step()
    flagged = episode.flags["buyer"]
    episode.play_step()
    bought = episode.state["buyer.traded"][:, :10]
    assert flagged.any() and not bought[flagged].any() and bought[~flagged].any()


def test_it_learns_which_meters_were_tampered_with(tmp_path, monkeypatch):
    """Two of 40 meters steal. Their honest neighbours must not be labelled as attacked."""
    from marl_grid.defenses import discriminator

    fit, given = discriminator.fit_classifier, []

    def watched(network, rows, labels, *rest):
        given.append((rows[labels, :48].mean(), rows[~labels, :48].mean()))
        fit(network, rows, labels, *rest)

    monkeypatch.setattr(discriminator, "fit_classifier", watched)
    small = {"name": "discriminator", "updates": 1, "real": 1000, "attacked": 1000}
    config = write_config(
        tmp_path,
        env={"name": "meters", "meters": 40, "attackers": 2, "days": 4, "history": 0},
        budgets=[1],
        stages=[{"name": "a", "filters": [small], "attack": "beta"}],
        attacks={"beta": "beta"},
    )
    marl_grid.train(config, ["parallel=1"], out=tmp_path / "run", quiet=True)
    ((attacked, honest),) = given
    assert 0.1 < attacked / honest < 0.4  # as a thief's factor is
