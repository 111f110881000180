from dataclasses import replace

import numpy as np
import pytest
import torch

from marl_grid.core.chain import Episodes, play
from marl_grid.envs import make_simulation
from marl_grid.networks.optimizers import clip_norm
from marl_grid.networks.player import NetworkPlayer
from marl_grid.networks.recurrent import Recurrent
from marl_grid.policies.catalog import make_attack
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.mixture import Mixture
from marl_grid.training.transitions import Transitions

MARKET = make_simulation({"name": "market", "buyers": 3, "sellers": 3})


def buyer(seed=0):
    player = NetworkPlayer.untrained(MARKET, "buyer", Recurrent(cells=4), None, seed)
    with torch.no_grad():  # so that its memory decides much
        player.network.head[0].weight[-4:] *= 30
    return player


def test_a_sequence_gives_what_its_steps_give():
    network, seen = buyer().network, torch.randn(5, 7, buyer().layout.width)
    memory = first = torch.randn(5, 4)
    outputs, last = network.unroll(seen, first)
    for step in range(7):
        rows = torch.cat([seen[:, step], memory], dim=1)
        torch.testing.assert_close(outputs[:, step], network(rows), atol=1e-4, rtol=1e-4)
        memory = network.update(rows)
    torch.testing.assert_close(last, memory)


def test_sequences_follow_each_agent_past_the_steps_that_it_sits_out():
    acting = np.array([[[1, 1]], [[0, 1]], [[1, 1]], [[1, 0]], [[1, 1]]], bool)
    steps = [{"features": np.zeros(now.sum())} for now in acting]
    found = Transitions.from_steps(steps, acting, np.zeros(acting.shape)).sequences(3)
    assert found.tolist() == [[0, 3, 5], [1, 2, 4], [6, -1, -1], [7, -1, -1]]


def test_memory_survives_a_mixture_and_an_attacks_probing():
    episodes = Episodes(0, "test", np.arange(12), [5])
    lineup = Lineup({}, {"buyer": buyer()})

    def utility(own, attack=None):
        return play(own.match(MARKET, attack), episodes)["buyer", "utility"].total

    twins = Lineup.mixed(Mixture([lineup, replace(lineup)]), {})
    pgd = make_attack({"name": "pgd", "steps": 2}, MARKET, "")
    np.testing.assert_allclose(utility(twins), utility(lineup))
    np.testing.assert_allclose(utility(twins, pgd), utility(lineup, pgd))
    forgetful = buyer()
    forgetful.remember = lambda *given: (NetworkPlayer.remember(forgetful, *given)[0], {})
    assert not np.allclose(utility(Lineup({}, {"buyer": forgetful})), utility(lineup))


@pytest.mark.parametrize("most", [0.5, 100])
def test_gradients_are_clipped_as_torch_clips_them(most):
    weights = [torch.nn.Parameter(torch.zeros(shape)) for shape in ((3, 2), (4,))]
    for part in weights:
        part.grad = torch.randn(part.shape)
    own = [part.grad.clone() for part in weights]
    clip_norm(own, most)
    torch.nn.utils.clip_grad_norm_(weights, most)
    torch.testing.assert_close(own, [part.grad for part in weights])
