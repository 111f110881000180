"""Filters, scripts and networks get only what their owner knows."""

import numpy as np
import pytest
from toys import rollout

import marl_grid
from marl_grid import Filter, Filtered, InputError, Script
from marl_grid.envs import make_simulation
from marl_grid.networks.architectures import MLP
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.lineup import Lineup

SMALL = {
    "market": {"buyers": 3, "sellers": 3},
    "meters": {"meters": 6, "days": 2, "synthetic": {"homes": 60}},
    "spectrum": {"stages": 4},
    "grid": {"households": 8, "days": 1, "slots": 2, "stages": 2},
}


def small(name):
    return make_simulation({"name": name, **SMALL[name]})


def played(simulation, *filters, **players):
    rollout(Lineup({}, players, [*filters]).match(simulation), 2, 1).finish()


def filter_of(party, rule):
    class Own(Filter):
        owner = party

        def __call__(self, observations, state, draws):
            return Filtered(rule(observations) or {})

    return Own(name="mine:Own")


@pytest.mark.parametrize("name", SMALL)
def test_no_defending_party_gets_the_attackers_observations_or_the_true_use(name):
    simulation, seen = small(name), set()
    owners = "operator", "defenders", *simulation.defenders
    played(simulation, *(filter_of(owner, seen.update) for owner in owners))
    assert {f"{role}.acts" for role in simulation.defenders} < seen
    assert not [n for n in seen if n.startswith(("attacker.", "meter.", "mixture"))]


@pytest.mark.parametrize(
    ("name", "owner", "secret", "known_to"),
    [
        ("market", "operator", "attacker.need", "attacker"),
        ("market", "operator", "buyer.need", "buyer"),
        ("market", "buyer", "seller.value", "seller"),
        ("market", "buyer", "buyer.declared", "operator"),
        ("market", "operator", "mixture_draw", "the simulation"),
        ("meters", "operator", "attacker.day", "attacker"),
        ("meters", "detector", "meter.kwh", "meter"),
        ("spectrum", "operator", "attacker.view", "attacker"),
        ("grid", "operator", "attacker.lie", "attacker"),
    ],
)
def test_reading_a_secret_is_one_clear_error(name, owner, secret, known_to):
    message = f"^mine:Own: reads '{secret}', which is known only to {known_to}. .*'{owner}'"
    with pytest.raises(InputError, match=message):
        played(small(name), filter_of(owner, lambda seen: seen[secret]))


def test_a_filter_that_undoes_the_lie_is_refused_before_any_training(tmp_path):
    with pytest.raises(InputError, match=r"filters\.0: toys:Undo: reads 'attacker\.need'"):
        marl_grid.run("market-smoke", ["stages.robust.filters=[toys:Undo]"], out=tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_a_filter_cannot_belong_to_the_attacker_or_switch_it_off():
    with pytest.raises(InputError, match="its owner must be one of operator, defenders, buyer"):
        played(small("market"), filter_of("attacker", lambda seen: None))
    off = filter_of("operator", lambda seen: {"attacker.acts": np.zeros((2, 1), bool)})
    with pytest.raises(InputError, match=r"changes 'attacker\.acts', which 'operator' doesn't"):
        played(small("market"), off)


def test_only_a_script_that_says_it_is_an_oracle_sees_more_than_its_role():
    class Peeking(Script):
        def act(self, simulation, role, observations, draws):
            return (observations["buyer.need"] > observations["attacker.need"]).astype(int)

    class Oracle(Peeking):
        oracle = True

    played(small("market"), buyer=Oracle(name="mine:Oracle"))
    with pytest.raises(InputError, match=r"mine:Peeking: reads 'attacker\.need'"):
        played(small("market"), buyer=Peeking(name="mine:Peeking"))


def test_a_network_reads_only_what_its_role_knows():
    market = small("market")
    with pytest.raises(InputError, match=r"can't read 'attacker\.need'"):
        NetworkPlayer.untrained(market, "buyer", MLP(), None, 0, ["attacker.need"])
    spy = NetworkPlayer("buyer", market.layout("attacker"), market.roles["buyer"].actions, MLP())
    with pytest.raises(InputError, match=r"'buyer' reads 'attacker\.need'"):
        Lineup({"name": "market"}, {"buyer": spy}).check_fit(market, "market", "a saved policy")
