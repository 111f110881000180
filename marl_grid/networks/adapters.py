"""Users' policies, whichever library made them, as modules from rows to actions or scores.

Libraries are recognised by their methods, so that none has to be installed.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from marl_grid.core.objects import snapshot
from marl_grid.core.simulation import ActionSpace


def adapted(policy: Any, actions: ActionSpace) -> Callable[[Tensor], Any]:
    """It never changes the user's object."""
    if not isinstance(policy, nn.Module):
        return lambda rows: _answer(policy, rows.detach().numpy())
    own = snapshot(policy).cpu().eval().requires_grad_(False)
    if hasattr(own, "forward_inference"):
        return lambda rows: _rllib(own, rows, actions)
    if hasattr(own, "predict") and hasattr(own, "squash_output"):
        return lambda rows: _stable_baselines(own, rows, actions)
    return own


def _answer(policy: Any, rows: Any) -> Any:
    if callable(policy):
        return policy(rows)
    if "deterministic" in signature(policy.predict).parameters:  # as in Stable-Baselines3
        return policy.predict(rows, deterministic=True)[0]
    return policy.predict(rows)


def _stable_baselines(policy: Any, rows: Tensor, actions: ActionSpace) -> Tensor:
    """What `predict` computes, short of the choice that has no gradient."""
    if isinstance(actions, Box):
        return _bounded(policy._predict(rows, deterministic=True), actions, policy.squash_output)
    if hasattr(policy, "q_net"):
        return policy.q_net(rows)
    axes = policy.get_distribution(rows).distribution
    return torch.cat([axis.logits for axis in (axes if isinstance(axes, list) else [axes])], dim=1)


def _rllib(module: Any, rows: Tensor, actions: ActionSpace) -> Tensor:
    if module.is_stateful():
        raise ValueError("a recurrent RLModule needs a state, and a policy gets only observations")
    batch = {"obs": rows}
    if hasattr(module, "compute_q_values") and not hasattr(module, "pi"):  # DQN, and not SAC
        return module.compute_q_values(batch)["qf_preds"]
    # Unless a module has its own inference, that is `_forward` with the gradients switched off.
    usual = module._forward_inference.__qualname__.startswith("TorchRLModule.")
    outputs = module._forward(batch) if usual else module.forward_inference(batch)
    chosen = outputs["actions"] if "actions" in outputs else outputs["action_dist_inputs"]
    if not isinstance(actions, Box):
        return chosen
    if "actions" not in outputs:
        distribution = module.get_inference_action_dist_cls().from_logits(chosen)
        chosen = distribution.to_deterministic().sample()
    return _bounded(chosen, actions, normalized=True)  # as `normalize_actions` has it by default


def _bounded(chosen: Tensor, space: Box, normalized: bool) -> Tensor:
    low, high = (torch.from_numpy(end.astype(np.float32)) for end in (space.low, space.high))
    chosen = chosen.reshape(len(chosen), *space.shape)
    return (low + (chosen + 1) / 2 * (high - low) if normalized else chosen).clamp(low, high)
