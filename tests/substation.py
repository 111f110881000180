"""A breaker that an attacker opens by radio, and a defense that only memory gets past."""

import numpy as np
from gymnasium.spaces import Discrete

from marl_grid import Filter, Filtered, Script
from marl_grid.core.arrays import Ratio
from marl_grid.core.features import Field
from marl_grid.core.simulation import Role, Simulation
from marl_grid.core.threat import Threat

CODES = 4


class Substation(Simulation):
    """A code is broadcast in the first step only. From the third on, a command (1 to CODES) opens
    the breaker for the next step, in which the homes earn nothing."""

    horizon, acts_on = 6, ("command",)
    fields = {
        "broadcast": Field(0, 1, shape=(CODES,), per_agent=False),
        "clock": Field(0, 1, per_agent=False),
    }
    roles = {
        "home": Role(1, Discrete(2), ("clock",)),
        "attacker": Role(1, Discrete(CODES + 1), ("broadcast", "clock"), script="substation:Quiet"),
    }
    known_by = {"broadcast": ["operator"], "command": ["operator"]}
    threat = Threat("home", "attacker", budgets=(1.0,))

    def reset(self, draws, budget, split):
        zero = np.zeros(len(budget))
        return {"code": draws.integers(CODES), "t": zero, "command": zero, "served": zero}

    def observe(self, state):
        t = state["t"][:, None]
        return {
            "broadcast": np.eye(CODES)[state["code"]] * (t == 0),
            "clock": state["t"] / self.horizon,
            "command": state["command"],
            "home.acts": t >= 0,
            "attacker.acts": t >= 0,
        }

    def step(self, state, actions, acting, draws):
        served = (actions["command"] == 0) * (state["t"] > 2) * 1.0
        command = actions["attacker"][:, 0] * (state["t"] >= 2) * 1.0
        state.update(t=state["t"] + 1, command=command, served=state["served"] + served)
        return {"home": served[:, None], "attacker": -served[:, None]}

    def metrics(self, state):
        served = state["served"]
        return {
            ("home", "utility"): Ratio.per_episode(served),
            ("attacker", "utility"): Ratio.per_episode(-served),
        }


class Quiet(Script):
    def act(self, simulation, role, observations, draws):
        return np.zeros((len(observations["step"]), 1), int)


class SessionCode(Filter):
    """Passes only commands that carry the code, and none after a wrong one."""

    def __call__(self, observations, state, draws):
        code = state.get("code", observations["broadcast"].argmax(axis=1) + 1)
        command = observations["command"]
        locked = state.get("locked", False) | (command > 0) & (command != code)
        return Filtered({"command": command * ~locked}, state={"code": code, "locked": locked})


class Deaf(Filter):
    def __call__(self, observations, state, draws):
        return Filtered({"command": 0 * observations["command"]})
