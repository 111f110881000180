"""A saved policy in a user's own loop."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marl_grid.core.chain import Rollout
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.filter import FilterChain
from marl_grid.core.imports import trusting
from marl_grid.core.settings import dotted, user_path
from marl_grid.core.view import SimulationEnv
from marl_grid.networks.architectures import margins
from marl_grid.networks.player import NetworkPlayer
from marl_grid.policies.lineup import Lineup
from marl_grid.policies.packing import hosted
from marl_grid.policies.storage import is_saved, load_lineup, load_stage, read_packed, saved_stages


class Policy:
    """One role's player, behind the filters that it was saved with."""

    def __init__(self, lineup: Lineup, role: str) -> None:
        self.lineup, self.role = lineup, role
        self._rollout: Rollout | None = None

    def act(self, env: SimulationEnv | ArrayLike) -> Any:
        """The actions of this role's agents in `env` now, by agent name. Call it in every step.

        A policy without filters also takes an agent's observation, or an array of them.
        """
        if not isinstance(env, SimulationEnv):
            return self._act_on_vectors(env)
        if not env.agents:
            raise InputError("no episode is running: call reset() first")
        rollout, step = env.rollout, env.rollout.step
        if rollout is not self._rollout:
            if self.lineup.env["name"] in env.simulation.catalog.hosts:
                if self.role not in env.simulation.defenders:
                    raise InputError(f"only a defender's policy can move to '{env}'")
                self.lineup = hosted(self.lineup, {"name": str(env)}, env.simulation.defenders)
            self.lineup.check_fit(env.simulation, str(env), "the policy")
            settings = dotted(env.simulation.settings.model_dump(mode="json"))
            for key, value in self.lineup.operator.items():
                if settings.get(key) != value:
                    raise InputError(f"this defense includes {key}={value}: make the env with that")
            self._player = self.lineup.match(env.simulation).players[self.role]
            self._filters = FilterChain(self.lineup.filters, env.simulation.knowledge)
            self._rollout, self._step, self._state = rollout, -1, dict[str, Any]()
        if step != self._step:
            if (self.lineup.filters or self._state) and step != self._step + 1:
                raise InputError("this policy must see every step: call act() in each")
            self._seen, *_ = self._filters.commit(
                rollout.sent | self._state, rollout.filter_draws()
            )
            self._step = step
            if env.simulation.acts_on and self.role in env.simulation.defenders:
                names = (*env.simulation.acts_on, f"{self.role}.acts")
                rollout.observations = rollout.observations | {n: self._seen[n] for n in names}
        decision = self._player.decide(self._seen, rollout.player_draws(self.role))
        actions, self._state = decision.actions[0], dict(decision.state)
        if env.simulation.roles[self.role].graded:
            actions = (actions > 0.5).astype(np.int64)
        acts = self._seen[f"{self.role}.acts"][0]
        return {
            name: action if acting else None
            for name, action, acting in zip(env.names[self.role], actions, acts, strict=True)
        }

    def _act_on_vectors(self, vectors: ArrayLike) -> Any:
        player = self.lineup.players[self.role]
        if (
            self.lineup.filters
            or not isinstance(player, NetworkPlayer)
            or player.architecture.memory
        ):
            raise InputError("this policy needs more than one agent's observation: call act(env)")
        features, width = np.array(vectors), player.layout.width
        if features.shape[-1:] != (width,) or not np.isfinite(features).all():
            raise InputError(f"expected the environment, or observations of {width} finite numbers")
        rows = features.reshape(-1, width).astype(np.float32)
        if player.threshold is None:
            actions = player.decode(player.best(rows))
        else:
            actions = (margins(player.network, rows) > player.threshold).astype(np.int64)
        return actions.reshape(features.shape[:-1] + actions.shape[1:])[()]


def load_policy(
    run: str | Path,
    role: str,
    *,
    stage: str | None = None,
    trial: int | None = None,
    trust: bool = False,
) -> Policy:
    """The policy of `role` from a run's folder, or from one stage's or checkpoint's folder.

    By default it comes from the one stage that trained the role. Name a defense's stage to get
    the role behind that defense.
    """
    with trusting(trust):
        lineup = _lineup(user_path(run), role, stage, trial)
    if role not in lineup.players:
        raise InputError(f"{run}: that stage has no '{role}'. {suggest(role, lineup.players)}")
    return Policy(lineup, role)


def _lineup(run: Path, role: str, stage: str | None, trial: int | None) -> Lineup:
    if is_saved(run):
        return load_lineup(run)
    if stage is not None:
        return load_stage(run, stage, trial)
    saved = {name: read_packed(path) for name, path in saved_stages(run, trial).items()}
    learned = {
        name: [role for role in head.learned if "script" not in body["players"].get(role, ())]
        for name, (head, body, _) in saved.items()
        if head.ranked
    }
    trained = [name for name, roles in learned.items() if role in roles]
    if len(trained) > 1:
        raise InputError(f"{run}: several stages trained '{role}'. Set stage= to one of {trained}")
    if not trained:
        roles = sorted({name for roles in learned.values() for name in roles})
        raise InputError(f"{run}: no stage trained '{role}'. {suggest(role, roles)}")
    return load_stage(run, trained[0], trial)
