"""Anybody's PettingZoo parallel environment, as a simulation."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv

from marl_grid.core.arrays import Array, Arrays, Bools, Floats, Metrics, Ratio
from marl_grid.core.chain import BATCH_AGENTS
from marl_grid.core.draws import Draws
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.features import Field
from marl_grid.core.knowledge import OPERATOR
from marl_grid.core.objects import resolve
from marl_grid.core.presentation import Plays, Presentation
from marl_grid.core.settings import Settings
from marl_grid.core.simulation import MASK, ActionSpace, Data, Role, Simulation, Split
from marl_grid.core.threat import Surface, Threat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COPIES = 64  # of the environment, stepped side by side
_LONGEST = 1000  # steps, where neither the settings nor the environment give a limit
_MOST_LEVERS = 4096
_MEANING = (
    "The budget is how far a perturbation may move each number that victims see, and the share of "
    "steps in which an attacker's role chooses its own actions."
)


class ForeignSettings(Settings):
    path: str  # module:function, which makes the environment
    args: dict[str, Any] = {}
    horizon: int | None = pydantic.Field(None, ge=1, le=100_000)  # by default, its max_cycles
    roles: dict[str, str] = {}  # agent -> role, where that isn't its name without the number
    attacker: str | None = None
    victim: str | None = None  # by default, the last role that isn't the attacker


class Foreign(Simulation):
    settings_class = ForeignSettings
    settings: ForeignSettings

    def __init__(self, settings: ForeignSettings) -> None:
        self.settings, self._idle = settings, list[ParallelEnv]()
        env = self._make()
        if not getattr(env, "possible_agents", None):
            raise InputError(f"env.path: {settings.path} must list its agents in possible_agents")
        limit = getattr(env.unwrapped, "max_cycles", None)
        self.horizon = settings.horizon or int(limit or _LONGEST)
        for agent in settings.roles.keys() - set(map(str, env.possible_agents)):
            hint = suggest(agent, map(str, env.possible_agents))
            raise InputError(f"env.roles: unknown agent '{agent}'. {hint}")
        self.names: dict[str, list[Any]] = {}
        for agent in env.possible_agents:
            role = settings.roles.get(str(agent)) or re.sub(r"[\W_]*\d+$", "", str(agent))
            self.names.setdefault(re.sub(r"\W", "_", role) or "agent", []).append(agent)
        self.roles, self.fields, self.spaces = {}, {}, {}
        first, infos = env.reset(seed=0)
        for role, agents in self.names.items():
            seen, actions = self.spaces[role] = _spaces(env, role, agents)
            bounds = float(seen.low.min()), float(seen.high.max())
            own = {f"{role}.observation": Field(*bounds, shape=(seen.low.size,), exposed=True)}
            if any(_unpack(first.get(a), infos.get(a))[1] is not None for a in agents):
                if not isinstance(actions, Discrete):
                    raise InputError(f"env.path: '{role}' has an action mask, but isn't Discrete")
                own[role + MASK] = Field(0, 1, shape=(int(actions.n),))
            self.fields |= own
            self.roles[role] = Role(len(agents), _from_zero(actions), tuple(own))
        for key in ("attacker", "victim"):
            if (role := getattr(settings, key)) and role not in self.roles:
                raise InputError(f"env.{key}: no role '{role}'. {suggest(role, self.roles)}")
        others = [role for role in self.roles if role != settings.attacker]
        if not others or (settings.victim and settings.victim == settings.attacker):
            raise InputError("env.attacker: some other role must be its victim")
        victim, surfaces = settings.victim or others[-1], {}
        if (width := self.fields[name := f"{victim}.observation"].width) <= _MOST_LEVERS:
            surfaces["observations"] = Surface(victim, {name: np.eye(width)}, self._limits)
        self.threat = Threat(
            victim,
            settings.attacker,
            surfaces,
            budgets=(0.0, 0.05, 0.2),
            usual_budget=1.0,
            budget_meaning=_MEANING,
        )
        self.known_by = {f"{role}.observation": [OPERATOR] for role in others}
        self.data = Data(f"The environment is {settings.path}.")
        self.presentation = Presentation((victim, "utility"), draw_episode=self._draw)
        self._idle.append(env)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}  # a worker makes its own

    @property
    def footprint(self) -> int:
        return max(super().footprint, BATCH_AGENTS // _COPIES)

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        count = len(budget)
        state: Arrays = {"envs": np.empty(count, object), "budget": budget}
        state["steps"] = np.zeros(count, np.int64)
        for role, spec in self.roles.items():
            state[f"{role}.return"] = np.zeros((count, spec.count))
            for name in spec.reads:
                state[name] = np.zeros((count, spec.count, self.fields[name].width), np.float32)
            for name in ("alive", "terminated"):
                state[f"{role}.{name}"] = np.zeros((count, spec.count), bool)
        for e, seed in enumerate(draws.integers(2**31).tolist()):
            state["envs"][e] = env = self._idle.pop() if self._idle else self._make()
            self._take(state, e, *env.reset(seed=seed))
        return state

    def observe(self, state: Arrays) -> Arrays:
        seen = {name: state[name].copy() for name in self.fields}
        seen |= {f"{role}.acts": state[f"{role}.alive"].copy() for role in self.roles}
        if attacker := self.threat.attacker:
            # It earns the budget in turns each step, and takes one as soon as it has one.
            earned = np.floor((state["steps"] + [[0], [1]]) * state["budget"] + 1e-9)
            seen[f"{attacker}.acts"] &= (earned[1] > earned[0])[:, None]
        return seen

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        rewards = {role: np.zeros(acting[role].shape) for role in self.roles}
        chosen = {
            role: self._moves(state, role, actions[role], acting[role], draws)
            for role in self.roles
        }
        for e, env in enumerate(state["envs"]):
            if env is None:
                continue
            moves = {
                agent: chosen[role][e][n]
                for role, agents in self.names.items()
                for n, agent in enumerate(agents)
                if state[f"{role}.alive"][e, n]
            }
            seen, earned, terminated, _, infos = env.step(moves)
            for role, agents in self.names.items():
                rewards[role][e] = [earned.get(agent, 0.0) for agent in agents]
                if any(terminated.values()):
                    state[f"{role}.terminated"][e] |= [bool(terminated.get(a)) for a in agents]
            state["steps"][e] += 1
            self._take(state, e, seen, infos)
        for role, earned in rewards.items():
            state[f"{role}.return"] += earned
        return rewards

    def _moves(self, state: Arrays, role: str, actions: Array, acting: Bools, draws: Draws) -> Any:
        """A role's actions as the environment takes them."""
        space, mask = self.spaces[role][1], state.get(role + MASK)
        if mask is not None or role == self.threat.attacker:  # every living agent has to move
            idle = self.roles[role].random(draws.stream("idle", role), mask)
            actions = np.where(acting.T, actions.T, idle.T).T
        if mask is not None:
            allowed = np.take_along_axis(mask, actions[..., None], axis=2)[..., 0] > 0
            for e, n in np.argwhere(acting & ~allowed):
                raise InputError(f"{self.names[role][n]}: its mask forbids action {actions[e, n]}")
        own = actions + (0 if isinstance(space, Box) else space.start)
        return own.tolist() if isinstance(space, Discrete) else own.astype(space.dtype)

    def over(self, state: Arrays) -> bool:
        return all(env is None for env in state["envs"])

    def truncated(self, state: Arrays, role: str) -> Bools:
        return ~state[f"{role}.terminated"]

    def metrics(self, state: Arrays) -> Metrics:
        returns = {role: state[f"{role}.return"] for role in self.roles}
        return {
            **{(r, "utility"): Ratio.per_episode(own.mean(axis=1)) for r, own in returns.items()},
            ("all", "return"): Ratio.per_episode(np.hstack(list(returns.values())).sum(axis=1)),
            ("all", "steps"): Ratio.per_episode(1.0 * state["steps"]),
        }

    def _draw(self, figure: Figure, plays: Plays) -> None:
        figure.set_size_inches(7, 3.2)
        axes = figure.subplots()
        for label, states in plays.items():
            axes.plot(
                [state[f"{self.threat.victim}.return"].mean() for state in states], label=label
            )
        axes.set(xlabel="step", ylabel=f"return so far, per {self.threat.victim}")
        axes.legend()

    def _make(self) -> ParallelEnv:
        path = self.settings.path
        make = resolve(path, "env.path")
        try:
            env = make(**self.settings.args)
        except TypeError as error:
            raise InputError(f"env.args: {path} can't be called with these: {error}") from None
        if not isinstance(env, ParallelEnv):
            raise InputError(f"env.path: {path} makes no PettingZoo ParallelEnv")
        return env

    def _take(
        self, state: Arrays, e: int, seen: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> None:
        """Note what an environment shows, and put it by once its episode is over."""
        env = state["envs"][e]
        alive = set(env.agents) if state["steps"][e] < self.horizon else set()
        for role, agents in self.names.items():
            for n, agent in enumerate(agents):
                state[f"{role}.alive"][e, n] = agent in alive
                if agent not in seen:
                    continue
                values, mask = _unpack(seen[agent], infos.get(agent))
                state[f"{role}.observation"][e, n] = np.ravel(values)
                if role + MASK in state:  # an agent that has no legal move may make any
                    state[role + MASK][e, n] = np.not_equal(mask, 0) if np.any(mask) else 1
                elif mask is not None:
                    raise InputError(f"env.path: {agent} has an action mask, but none at reset")
        if not alive:
            self._idle.append(env)
            state["envs"][e] = None

    def _limits(self, state: Arrays) -> tuple[Floats, Floats]:
        seen, space = state[f"{self.threat.victim}.observation"], self.spaces[self.threat.victim][0]
        reach = state["budget"][:, None, None] * state[f"{self.threat.victim}.alive"][..., None]
        low, high = (np.clip(end.ravel() - seen, -reach, reach) for end in (space.low, space.high))
        return np.minimum(low, 0), np.maximum(high, 0)


def _unpack(seen: Any, info: Any) -> tuple[Any, Any]:
    """An observation and its action mask or None, in either of PettingZoo's two conventions."""
    if isinstance(seen, dict):
        return seen["observation"], seen.get("action_mask")
    return seen, (info or {}).get("action_mask")


def _spaces(env: ParallelEnv, role: str, agents: list[Any]) -> tuple[Box, Any]:
    seen, actions = env.observation_space(agents[0]), env.action_space(agents[0])
    for agent in agents:
        if (env.observation_space(agent), env.action_space(agent)) != (seen, actions):
            raise InputError(
                f"env.roles: {agents[0]} and {agent} have different spaces, so they can't share "
                f"the role '{role}'. Give one its own, as in env.roles.{agent}=other"
            )
    if isinstance(seen, Dict) and set(seen.keys()) == {"observation", "action_mask"}:
        seen = seen["observation"]
    if not isinstance(seen, Box):
        raise InputError(f"env.path: {agents[0]} observes a {type(seen).__name__}, not a Box")
    bounded = isinstance(actions, Box) and actions.is_bounded() and actions.low.dtype.kind == "f"
    if not (bounded or isinstance(actions, Discrete | MultiDiscrete)):
        raise InputError(
            f"env.path: the actions of {agents[0]} are {actions}. They must be Discrete, "
            "MultiDiscrete or a bounded Box of floats."
        )
    return seen, actions


def _from_zero(space: ActionSpace) -> ActionSpace:
    if isinstance(space, Box):
        return Box(space.low.astype(np.float32), space.high.astype(np.float32))
    return MultiDiscrete(space.nvec) if isinstance(space, MultiDiscrete) else Discrete(int(space.n))
