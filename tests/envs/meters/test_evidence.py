"""The filters that weigh all of a meter's days."""

from dataclasses import replace

import numpy as np
import pytest
from toys import scripted

from marl_grid import InputError
from marl_grid.core.chain import Episodes, Rollout
from marl_grid.core.player import Scripted
from marl_grid.envs import make_simulation
from marl_grid.envs.meters.evidence.filters import Combined, IntervalBalance, PeerChange, Voltage
from marl_grid.envs.meters.scripts import Theft
from marl_grid.training.fitting import fit_filters

FLEET = {"name": "meters", "meters": 60, "feeder_size": 30, "days": 12, "evidence": "voltages"}


def played(screen, theft, episodes=4, **more):
    simulation = make_simulation(FLEET | {"attacker": {"tricks": True, "veterans": 0}} | more)
    match = scripted(simulation).match(simulation)
    match = match.played_by("attacker", Scripted(theft, simulation, "attacker"))
    if not screen.weights:
        (screen,) = fit_filters([screen], match, [match], None, [1], 0, {})
    rollout = Rollout(
        replace(match, filters=[screen]), Episodes(0, "test", np.arange(episodes), [1])
    )
    rollout.finish()
    return simulation, rollout.state


@pytest.mark.parametrize(
    ("kind", "theft"),
    [
        (PeerChange, {"hide": 0.8}),
        (IntervalBalance, {"hide": 0.3}),
        (IntervalBalance, {"hide": 0.5, "cover": "neighbour"}),
        (Voltage, {"hide": 0.5, "cover": "voltage"}),
        (Combined, {"shape": "bypass", "hide": 0.8, "cover": "voltage"}),
    ],
)
def test_thieves_rise_above_their_neighbours(kind, theft):
    _, state = played(kind(name="own", false_alarms=None), Theft(**theft))
    last, honest = state["suspicion"][:, -1], ~state["tampered"].any(axis=1)
    # A visit to a framed neighbour exposes the theft too.
    exposed = (last * ~honest).reshape(len(last), 2, -1).max(axis=2)
    assert np.median(exposed) > np.quantile(last[honest], 0.9)


@pytest.mark.slow
def test_false_alarms_are_a_share_of_meters_over_the_whole_episode(monkeypatch):
    monkeypatch.setattr("marl_grid.envs.meters.evidence.filters.THRESHOLD_DECISIONS", 10_000)
    screen = IntervalBalance(name="own", false_alarms=0.1)
    _, state = played(screen, Theft(hide=0.3), 20, evidence="intervals")
    ever = (state["suspicion"] > 0.5).any(axis=1)[~state["tampered"].any(axis=1)]
    assert 0.06 < ever.mean() < 0.14


def test_an_episode_is_judged_alike_in_any_batch():
    screen, changes = Combined(name="own", false_alarms=None), {"wrong_feeder": 0.05}
    one, three = (played(screen, Theft(), n, changes=changes)[1]["suspicion"][0] for n in (1, 3))
    np.testing.assert_allclose(one, three, atol=1e-3)


def test_a_filter_names_the_evidence_that_it_lacks():
    with pytest.raises(InputError, match=r"needs operator: \{evidence: voltages"):
        Voltage(name="voltage").check(make_simulation(FLEET | {"evidence": "intervals"}), {})
