import numpy as np
import pytest
import torch
from toys import rollout

from marl_grid.attacks.gradients import FGSM
from marl_grid.attacks.noise import Noise
from marl_grid.envs import make_simulation
from marl_grid.networks.architectures import MLP
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.lineup import Lineup


def second_slot(side, surface):
    simulation = make_simulation(
        {"name": "market", "rules": "published", "attacker": {"side": side}}
    )
    victim = NetworkPlayer.untrained(simulation, side, MLP(activation="tanh"), None, seed=1)
    play = rollout(Lineup({}, {side: victim}).match(simulation), 30, budget=0.4)
    play.play_step()
    return play, victim, simulation.threat.surfaces[surface]


@pytest.mark.parametrize("side", ["buyer", "seller"])
@pytest.mark.parametrize("name", ["lie", "published"])
def test_it_moves_each_lever_up_the_slope_of_the_loss(side, name):
    play, victim, surface = second_slot(side, name)
    limits = surface.limits(play.state)
    levers = FGSM(surface=name)(
        play.observations, surface, limits, play.target(victim.role), play.draws
    )
    network = victim.network.double()

    def logits(setting):
        seen = surface.apply(play.observations, setting, play.simulation.fields)
        return network(torch.tensor(victim.layout.read(seen, 10)).double()).detach()

    best = logits(np.zeros_like(levers)).argmax(dim=2, keepdim=True)
    for lever in range(levers.shape[2]):
        nudge = np.zeros_like(levers)
        nudge[..., lever] = 0.01
        down, up = (
            -logits(n).log_softmax(2).gather(2, best)[..., 0].numpy() for n in (-nudge, nudge)
        )
        slope = (up - down).sum(axis=1, keepdims=True) if name == "lie" else up - down
        assert np.mean(np.isclose(levers[..., lever], 0.4 * np.sign(slope))) > 0.99


@pytest.mark.parametrize(("side", "mask"), [("buyer", [1, 1, 0, 0]), ("seller", [1, 0, 1, 0])])
def test_the_published_surface_is_the_papers_mask(side, mask):
    play, victim, surface = second_slot(side, "published")
    moved = surface.apply(play.observations, surface.limits(play.state)[1], play.simulation.fields)
    change = victim.layout.read(moved, 10) != victim.layout.read(play.observations, 10)
    assert np.all(change == mask)


def test_noise_is_as_large_and_goes_both_ways():
    play, victim, surface = second_slot("buyer", "published")
    levers = Noise(surface="published")(
        play.observations, surface, surface.limits(play.state), victim, play.draws
    )
    np.testing.assert_allclose(np.abs(levers), 0.4)
    assert abs(levers.mean()) < 0.05
