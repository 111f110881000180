"""What training records: the decisions that were really taken, and where time ran out."""

import numpy as np
import pytest
from toys import scripted

from marl_grid.envs import make_simulation
from marl_grid.networks.architectures import make_architecture
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.catalog import make_attack, make_filter
from marl_grid.training.algorithm import build_algorithm
from marl_grid.training.job import Job
from marl_grid.training.methods import HDP, PPO

MARKET = make_simulation({"name": "market", "buyers": 3, "sellers": 3})


def algorithm_for(simulation, name, attack=None, network="mlp", method=None):
    """`name` learns: a role, or a guard before the buyers' network."""
    role, lineup = "buyer" if name == "guard" else name, scripted(simulation)
    spec = {"name": network} if isinstance(network, str) else network
    architecture = make_architecture(spec, simulation.catalog.networks, "")
    lineup.players[role] = NetworkPlayer.untrained(simulation, role, architecture, None, 0)
    if name == "guard":
        guard = make_filter({"name": "guard"}, type(simulation), "").seated(simulation, {}, 0)
        guard.load({"usual/buyer.market": np.ones((1, 2))})
        lineup.filters.append(guard)
    match = lineup.match(simulation, attack and make_attack(attack, simulation, ""))
    return build_algorithm(Job([match], {name: 0.9}, method or PPO(batch=120), 1, [1], 0))


def sampled(simulation, name, **options):
    return algorithm_for(simulation, name, **options).sample(0.0).transitions[name]


@pytest.mark.parametrize("name", ["buyer", "guard"])
def test_an_attacks_probes_leave_no_trace(name):
    probed, calm = (
        sampled(MARKET, name, attack={"name": "toys:Prober", "probes": n}) for n in (2, 0)
    )
    assert len(calm) > 100
    np.testing.assert_equal(vars(probed), vars(calm))


@pytest.mark.parametrize("name", ["buyer", "guard"])
def test_a_victim_learns_under_an_attack_that_rehearses(name):
    found = sampled(MARKET, name, attack={"name": "timed", "attack": "fgsm"})
    assert len(found.columns["features"]) == len(found.rewards) > 100


@pytest.mark.parametrize(
    ("env", "role", "network", "marked"),
    [
        ({"name": "spectrum", "stages": 30, "decide": "always"}, "scheduler", "scorer", True),
        ({"name": "spectrum", "stages": 30}, "attacker", "mlp", True),
        ({"name": "market"}, "buyer", "mlp", False),
    ],
)
def test_a_time_limit_that_agents_cannot_see_is_marked(env, role, network, marked):
    found = sampled(make_simulation(env), role, network=network)
    last = np.flatnonzero(found.following < 0).tolist()
    assert last and sorted(found.truncated) == (last if marked else [])


@pytest.mark.parametrize(
    ("network", "method"), [({"name": "scorer", "dropout": 0.5}, PPO(batch=60)), ("hdp", HDP())]
)
def test_a_critic_learns_in_training_mode(network, method):
    radio = make_simulation({"name": "spectrum", "stages": 30, "decide": "always"})
    algorithm = algorithm_for(radio, "scheduler", network=network, method=method)
    learner = algorithm.learner_group._learner
    assert learner.learn(algorithm.sample(0.0).transitions, 0.0, 0).losses
    assert all(layer.training for layer in learner.module["scheduler"].modules())
