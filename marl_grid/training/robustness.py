"""The state-adversarial regularizer of Zhang et al. (2020), for DQN and PPO."""

from typing import Any

import torch
from torch import Tensor


def robustness_loss(module: Any, method: Any, features: Tensor, outputs: Tensor) -> Tensor:
    """How far the worst nearby observation moves the policy. Only exposed fields are moved."""
    settings, layout = method.robustness, module.player.layout
    reach = torch.zeros_like(features[0])
    for name, field in layout.fields.items():
        reach[layout.columns[name]] = settings.radius * field.exposed
    space, clean = module.observation_space, outputs.detach()
    low, high = (
        (features.new_tensor(end) - features).clamp(-reach, reach)
        for end in (space.low, space.high)
    )
    nudge = low + (high - low) * torch.rand_like(features)
    for _ in range(settings.steps):
        nudge.requires_grad_()
        harm = method.sensitivity(module.head, module.network(features + nudge), clean).sum()
        (slope,) = torch.autograd.grad(harm, nudge)
        nudge = (nudge.detach() + 2 / settings.steps * reach * slope.sign()).clamp(low, high)
    harm = method.sensitivity(module.head, module.network(features + nudge), clean)
    return settings.weight * harm.mean()
