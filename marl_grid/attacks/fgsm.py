"""The fast gradient sign method, confined to a threat surface."""

import numpy as np
import torch

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.perturbation import Perturbation, Surface
from marl_grid.core.player import Player
from marl_grid.networks.player import NetworkPlayer


class FGSM(Perturbation):
    """Pushes each lever to the limit, towards the action that the attacker wants or else away
    from the victims' best. It knows a network and the observations, but not the filters."""

    needs_network = True

    def __call__(
        self,
        observations: Arrays,
        surface: Surface,
        limits: tuple[Floats, Floats],
        victim: Player,
        draws: Draws,
    ) -> Floats:
        assert isinstance(victim, NetworkPlayer)
        low, high = limits
        layout, acting = victim.layout, observations[f"{victim.role}.acts"]
        acting = acting & (low < high).any(axis=2)
        features = torch.from_numpy(layout.rows(observations, acting))
        outputs = victim.network(features.requires_grad_())
        if surface.wanted is None:
            aim = -victim.head.log_prob(outputs, torch.from_numpy(victim.head.best(outputs)))
        else:
            # As a margin, because the probability of a sure verdict has no gradient left.
            aim = outputs[:, surface.wanted] - outputs.mean(dim=1)
        (gradient,) = torch.autograd.grad(aim.sum(), features)

        directions = np.zeros((low.shape[2], layout.width))
        for name in surface.moves.keys() & layout.fields.keys():
            directions[:, layout.columns[name]] = surface.moves[name] / layout.fields[name].scale
        slope = np.zeros((*acting.shape, low.shape[2]))
        slope[acting] = gradient.numpy() @ directions.T
        if low.shape[1] == 1:
            slope = slope.sum(axis=1, keepdims=True)
        return np.where(slope > 0, high, np.where(slope < 0, low, 0.0))
