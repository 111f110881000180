"""A user's policy in a role: any callable or module from rows of observations to actions."""

from functools import cached_property, lru_cache
from math import prod
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import PrivateAttr
from torch import Tensor, nn

from marl_grid.core.arrays import Array, Arrays, Floats
from marl_grid.core.chain import Episodes, Match, Rollout
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError, located
from marl_grid.core.features import Layout
from marl_grid.core.objects import Parcel, parcel, policy_named, receive
from marl_grid.core.player import Decision, Player, Random, Script, Scripted
from marl_grid.core.simulation import Role, Simulation, option_counts
from marl_grid.networks.adapters import adapted
from marl_grid.networks.architectures import Architecture
from marl_grid.networks.player import NetworkPlayer

_SAMPLES = 37  # rows that it is tried on
_ONE_AT_A_TIME = (
    "A policy gets a row for each agent that acts. If yours takes one observation, wrap it: "
    "lambda rows: [policy(row) for row in rows]"
)


class UsersPolicy(Script):
    """Only its name is saved, as a script's is. In play it is a network where it gives scores."""

    def act(self, simulation: Simulation, role: str, observations: Arrays, draws: Draws) -> Array:
        return self.player(simulation, role).act(observations, draws)

    def plays(self, simulation: Simulation, role: str) -> bool:
        """Show its mistakes before any training."""
        caller, rows = self._tried(simulation, role)
        together = caller.answer(rows)
        if not _same(together, caller.answer(rows)):
            raise InputError(
                f"{self.name}: gives other actions when it is asked again. A policy may not draw "
                "random numbers or keep a state: return its scores or its best action, with any "
                "network in eval mode. For a random rule, write a marl_grid.Script."
            )
        if not _same(together, torch.cat([caller.answer(row[None]) for row in rows])):
            raise InputError(f"{self.name}: mixes the rows that it is given. {_ONE_AT_A_TIME}")
        return True

    def player(self, simulation: Simulation, role: str) -> Player:
        caller, rows = self._tried(simulation, role)
        spec, layout = simulation.roles[role], simulation.layout(role)
        with torch.enable_grad():
            answer = caller.answer(inputs := rows.clone().requires_grad_())
            # A function may return a tensor whose gradients lead only to its weights.
            differentiable = answer.requires_grad and (
                torch.autograd.grad(answer.sum(), inputs, allow_unused=True)[0] is not None
            )
        if not (caller.scores or (differentiable and isinstance(spec.actions, Box))):
            return _ActionPlayer(caller, layout)
        architecture = (_Differentiable if differentiable else _Opaque)(name=self.name)
        architecture._caller = caller
        threshold = 0.0 if spec.graded else None
        return NetworkPlayer(role, layout, spec.actions, architecture, threshold=threshold)

    def _tried(self, simulation: Simulation, role: str) -> tuple[_Caller, Tensor]:
        caller = _Caller(self.name, role, simulation.roles[role])
        caller.answer(rows := torch.from_numpy(_samples(simulation, role)))
        return caller, rows


class _Caller:
    """Asks the policy, and checks each answer. The first says whether it gives scores."""

    def __init__(self, name: str, role: str, spec: Role, scores: bool | None = None) -> None:
        self.name, self.role, self.spec, self.scores = name, role, spec, scores
        space = spec.actions
        self.shape = space.shape or ()
        self.options = 0 if isinstance(space, Box) else int(option_counts(space).sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (parcel(self.name), self.name, self.role, self.spec, self.scores)

    @cached_property
    def policy(self) -> Any:
        return adapted(policy_named(self.name, self.role), self.spec.actions)

    def answer(self, rows: Tensor) -> Tensor:
        """Actions, or scores with shape (rows, options)."""
        if not len(rows):
            return rows.new_zeros(0, *((self.options,) if self.scores else self.shape))
        policy, given = self.policy, f"observations with shape {tuple(rows.shape)}"
        try:
            answer = policy(rows.clone())  # it may write into them
        except MemoryError, InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.name}: fails on the {self.role}'s float32 {given}: {error!r:.300}. "
                + _ONE_AT_A_TIME
            ) from error
        answer = self._shaped(_numbers(answer, self.name), len(rows), given)
        if not self.scores:
            with located(self.name):
                actions = answer.numpy(force=True)[:, None]
                self.spec.check(self.role, actions, np.ones((len(rows), 1), bool))
            return answer
        if answer.isnan().any():
            raise InputError(f"{self.name}: returns NaN among its scores")
        return answer.float().clamp(-1e9, 1e9)  # it may rule an action out with -inf

    def _shaped(self, answer: Tensor, count: int, given: str) -> Tensor:
        if self.scores is None:
            self.scores = answer.shape == (count, self.options) and self.options > prod(self.shape)
        shape = (count, self.options) if self.scores else (count, *self.shape)
        # Libraries add and drop axes of length 1, that of a single row too.
        if [size for size in answer.shape if size != 1] == [size for size in shape if size != 1]:
            return answer.reshape(shape)
        scores = f", or scores with shape {(count, self.options)}" * bool(self.options)
        raise InputError(
            f"{self.name}: returns shape {tuple(answer.shape)} for {given}. It should return "
            f"actions in {self.spec.actions} with shape {(count, *self.shape)}{scores}. "
            + _ONE_AT_A_TIME
            * (answer.shape[:1] != (count,))
        )


class _ActionPlayer(Player):
    def __init__(self, caller: _Caller, layout: Layout) -> None:
        self.caller, self.layout = caller, layout

    @torch.no_grad()
    def decide(self, observations: Arrays, draws: Draws) -> Decision:
        acting = observations[f"{self.caller.role}.acts"]
        rows = torch.from_numpy(self.layout.rows(observations, acting))
        chosen = self.caller.answer(rows).numpy(force=True)
        actions = np.zeros(acting.shape + chosen.shape[1:], chosen.dtype)
        actions[acting] = chosen
        return Decision(actions, observations)


class _Outputs(nn.Module):
    """The answers, as our heads read them."""

    def __init__(self, caller: _Caller) -> None:
        super().__init__()
        self.caller = caller

    def forward(self, rows: Tensor) -> Tensor:
        answer, space = self.caller.answer(rows), self.caller.spec.actions
        if not isinstance(space, Box):
            return answer
        low, span = torch.from_numpy(space.low), torch.from_numpy(space.high - space.low)
        means = (2 * (answer - low) / span.clamp(min=1e-30) - 1).flatten(1).float()
        return torch.cat([means, torch.zeros_like(means)], dim=1)


class _Differentiable(Architecture):
    _caller: _Caller = PrivateAttr()

    def build(self, layout: Layout, outputs: int) -> nn.Module:
        return _Outputs(self._caller)


class _Opaque(_Differentiable):
    differentiable: ClassVar[bool] = False


def _received(sent: Parcel, *arguments: Any) -> _Caller:
    receive(sent)
    return _Caller(*arguments)


def _numbers(answer: Any, name: str) -> Tensor:
    try:
        tensor = answer if isinstance(answer, Tensor) else torch.from_numpy(np.array(answer))
    except TypeError, ValueError, RuntimeError:
        raise InputError(
            f"{name}: should return one array of numbers, not {answer!r:.80}"
        ) from None
    return tensor if tensor.is_floating_point() else tensor.long()


def _same(first: Tensor, second: Tensor) -> bool:
    """Sums are rounded differently in batches of different sizes."""
    return torch.allclose(first.double(), second.double(), rtol=1e-3, atol=1e-4)


@lru_cache(maxsize=8)
def _samples(simulation: Simulation, role: str) -> Floats:
    """Varied rows that the role really meets, from a few steps of random play."""
    players = {name: Scripted(Random(), simulation, name) for name in simulation.roles}
    episodes = Episodes(0, "train", np.arange(4), simulation.threat.budgets[-1:])
    rollout, layout = Rollout(Match(simulation, players), episodes), simulation.layout(role)
    seen, steps = np.empty((0, layout.width), np.float32), 0
    idle = layout.rows(rollout.observations, np.ones_like(rollout.acting(role)))
    while not rollout.done and (steps < 4 or len(seen) < _SAMPLES):
        rows = layout.rows(rollout.observations, rollout.acting(role))
        seen, steps = np.concatenate([seen, rows]), steps + bool(len(rows))
        rollout.play_step()
    seen = seen if len(seen) else idle
    # As many rows as columns would hide a policy that takes one for the other.
    count = _SAMPLES + (layout.width == _SAMPLES)
    return seen[np.linspace(0, len(seen) - 1, count).astype(int)]
