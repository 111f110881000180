"""A filter that is itself a policy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid.core.arrays import Array, Arrays, group, prefixed
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.features import Layout
from marl_grid.core.filter import Examples, Filter, Filtered
from marl_grid.core.knowledge import DEFENDERS
from marl_grid.core.settings import Spec
from marl_grid.core.simulation import MASK, Simulation
from marl_grid.defenses.usual import usual_values
from marl_grid.networks.architectures import load_weights, make_architecture, weights_of
from marl_grid.networks.player import NetworkPlayer

_TRUST = np.array([1, 2 / 3, 1 / 3, 0])
_CHANGE = ".change"


class Guard(Filter):
    """For each agent of a role, it chooses how far to trust what others reported, and blends the
    rest with the honest mean for that step. It sees what the agent sees and how that has changed
    since the last step, and earns the agent's reward."""

    role: str | None = None  # by default, the victim
    network: Spec = {"name": "mlp"}  # its stage's learner sets this
    learns_as = "guard"

    @property
    def owner(self) -> str:  # type: ignore[override]
        return self.role or DEFENDERS

    @property
    def weights(self) -> Arrays:
        own = prefixed("layout", self._player.layout.to_arrays())
        return self._weights | own | prefixed("network", weights_of(self._player.network))

    def seated(self, simulation: Simulation, network: dict[str, Any], seed: int) -> Guard:
        role = self.role or simulation.first_victim
        if role not in simulation.defenders:
            hint = suggest(role, simulation.defenders)
            raise InputError(f"role: '{role}' is no defending role. {hint}")
        twin = self.model_copy(update={"role": role, "network": network})
        fields = simulation.layout(role).fields
        fields.pop(role + MASK, None)  # it is for the role's actions, and not the guard's
        changes = {
            name + _CHANGE: replace(field, low=-np.inf, high=np.inf, centre=0.0)
            for name, field in fields.items()
            if field.exposed and field.per_agent
        }
        twin._build(Layout(fields | changes), seed)
        return twin

    def fit(self, simulation: Simulation, examples: Examples, seed: int) -> Arrays:
        role = self.owner
        honest = examples(
            max(8, -(-20_000 // simulation.decisions(role))), attacked=False, during=role
        )
        honest["step"] = self._step(honest)
        return prefixed("usual", usual_values(honest, simulation.layout(role), role))

    def load(self, weights: Arrays) -> None:
        super().load(prefixed("usual", group("usual", weights)))
        if network := group("network", weights):
            if not self._player:
                self._build(Layout.from_arrays(group("layout", weights)), 0)
            load_weights(self._player.network, network)

    def __call__(self, observations: Arrays, state: Mapping[str, Array], draws: Draws) -> Filtered:
        usual, step = group("usual", self._weights), self._step(observations)
        if step[0] < 0:
            return Filtered({}, state=state)
        state = state if step[0] else {}
        now = {name: observations[name] for name in usual}
        seen = {name + _CHANGE: now[name] - state.get(name, now[name]) for name in now}
        decision = self._player.decide(observations | seen | group("player", dict(state)), draws)
        choice, changes = decision.actions, {}
        for name, means in usual.items():
            mean = means[np.minimum(step, len(means) - 1), None]
            trust = _TRUST[choice].reshape(*choice.shape, *[1] * (now[name].ndim - 2))
            changes[name] = np.where(trust == 1, now[name], mean + trust * (now[name] - mean))
        kept = now | prefixed("player", dict(decision.state))
        return Filtered(changes, {self.owner: choice > 0}, kept, decision)

    def _step(self, observations: Arrays) -> Array:
        """A role may keep a clock of its own, which is negative between its steps."""
        return observations.get(f"{self.role}.step", observations["step"])

    def _build(self, layout: Layout, seed: int) -> None:
        architecture = make_architecture(self.network, {}, "network")
        actions: Discrete[Any] = Discrete(len(_TRUST))
        self._player = NetworkPlayer(self.owner, layout, actions, architecture, seed=seed)
