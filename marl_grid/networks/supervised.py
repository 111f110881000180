"""Fitting a network to labels."""

import numpy as np
import torch
from torch import nn

from marl_grid.core.arrays import Bools, Floats
from marl_grid.core.errors import TrainingError
from marl_grid.networks.architectures import torch_seed
from marl_grid.networks.optimizers import Adam

_MINIBATCH = 256


def fit_classifier(
    network: nn.Module,
    rows: Floats,
    labels: Bools,
    updates: int,
    lr: float,
    rng: np.random.Generator,
) -> None:
    """Train a network with two outputs, the second for a true label."""
    optimizer = Adam(list(network.train().parameters()))
    inputs, classes = torch.from_numpy(rows), torch.from_numpy(labels).long()
    with torch_seed(int(rng.integers(2**63))):
        for _ in range(updates):
            picks = torch.from_numpy(rng.integers(len(inputs), size=_MINIBATCH))
            loss = nn.functional.cross_entropy(network(inputs[picks]), classes[picks])
            gradients = torch.autograd.grad(loss, optimizer.parameters, materialize_grads=True)
            optimizer.descend(gradients, lr)
    network.eval()
    if not loss.isfinite():
        raise TrainingError("a filter's loss is not finite. Try a lower lr.")
