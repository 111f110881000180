"""The fast gradient sign method, confined to a threat surface."""

import numpy as np
import torch

from marl_grid.core.arrays import Arrays, Floats
from marl_grid.core.draws import Draws
from marl_grid.core.perturbation import Perturbation, Surface
from marl_grid.core.player import Player
from marl_grid.networks.player import NetworkPlayer


class FGSM(Perturbation):
    """Pushes each lever to the limit in the direction that makes the victims' best actions less
    likely. It knows their network and observations, but not the filters."""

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
        if not (low.any() or high.any()):
            return low
        layout, acting = victim.layout, observations[f"{victim.role}.acts"]
        features = torch.from_numpy(layout.read(observations, acting.shape[1])[acting])
        outputs = victim.network(features.requires_grad_())
        best = torch.from_numpy(victim.head.best(outputs))
        cross_entropy = -victim.head.log_prob(outputs, best).sum()
        (gradient,) = torch.autograd.grad(cross_entropy, features)

        directions = np.zeros((low.shape[2], layout.width))
        for name in surface.moves.keys() & layout.fields.keys():
            directions[:, layout.columns[name]] = surface.moves[name] / layout.fields[name].scale
        slope = np.zeros((*acting.shape, low.shape[2]))
        slope[acting] = gradient.numpy() @ directions.T
        if low.shape[1] == 1:
            slope = slope.sum(axis=1, keepdims=True)
        return np.where(slope > 0, high, np.where(slope < 0, low, 0.0))
