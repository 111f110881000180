import pytest
import torch

from marl_grid import InputError
from marl_grid.envs import make_simulation
from marl_grid.networks import NETWORKS
from marl_grid.networks.architectures import limited_size, make_architecture
from marl_grid.networks.player import NetworkPlayer


def built(env, role, reads=None, **spec):
    simulation = make_simulation({"name": env})
    architecture = make_architecture(spec, simulation.catalog.networks, "")
    return NetworkPlayer.untrained(simulation, role, architecture, None, 0, reads).network


@pytest.mark.parametrize(
    ("env", "role", "name"),
    [
        ("market", "buyer", "mlp"),
        ("meters", "detector", "profile"),
        ("spectrum", "scheduler", "scorer"),
    ],
)
@pytest.mark.slow
def test_a_huge_network_is_refused_before_it_takes_memory(env, role, name):
    with limited_size(), pytest.raises(InputError, match="100,000,000 is the most"):
        built(env, role, name=name, hidden=[8192] * 16)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_check_measures_every_network_and_leaves_its_weights_alone(name, monkeypatch):
    arguments = "meters", "detector", ["detector.day"]
    plain = built(*arguments, name=name)
    with limited_size():
        torch.testing.assert_close(built(*arguments, name=name).state_dict(), plain.state_dict())
        monkeypatch.setattr("marl_grid.networks.architectures.MOST_WEIGHTS", 10)
        with pytest.raises(InputError, match="weights"):
            built(*arguments, name=name)
