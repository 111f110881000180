"""One agent of a PettingZoo view as a Gymnasium environment, for single-agent libraries."""

from typing import Any

import gymnasium

from marl_grid.core.arrays import Floats
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.view import SimulationEnv
from marl_grid.policies.lineup import Lineup

_MOST_IDLE = 1000  # episodes in a row in which the agent never acts


class SingleAgentEnv(gymnasium.Env[Floats, Any]):
    """The others play their roles' default scripts. A step lasts until the agent's next turn."""

    def __init__(self, env: SimulationEnv, agent: str) -> None:
        if agent not in env.possible_agents:
            raise InputError(f"unknown agent {agent!r}. {suggest(agent, env.possible_agents)}")
        self.env, self.agent = env, agent
        self.observation_space = env.observation_space(agent)
        self.action_space = env.action_space(agent)
        self._scripts = Lineup({}, {}).match(env.simulation).players

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        for attempt in range(_MOST_IDLE):
            observations, infos = self.env.reset(None if attempt else seed, options)
            observation, info = observations[self.agent], infos[self.agent]
            if not info["acts"]:
                observation, *_, info = self.step(None)
            if self.env.agents:
                return observation, info
        raise InputError(f"{self.agent} had no turn in {_MOST_IDLE:,} episodes")

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        total = 0.0
        while True:
            results: Any = self.env.step(self._scripted() | {self.agent: action})
            observation, reward, terminated, truncated, info = (r[self.agent] for r in results)
            total += reward
            if info["acts"] or terminated or truncated:
                return observation, total, terminated, truncated, info

    def _scripted(self) -> dict[str, Any]:
        if not self.env.agents:
            return {}  # and the view says that no episode is running
        rollout, actions = self.env.rollout, dict[str, Any]()
        for role, script in self._scripts.items():
            chosen = script.act(rollout.observations, rollout.player_draws(role))[0]
            actions.update(zip(self.env.names[role], chosen, strict=True))
        return actions
