"""A small domain and some components, as a user would add them by import path."""

import os
import time
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
import yaml
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv

from marl_grid import DifferentiableFilter, Filter, Filtered, Perturbation, Script
from marl_grid.core.arrays import Ratio
from marl_grid.core.chain import Episodes, Rollout
from marl_grid.core.features import Field
from marl_grid.core.settings import Settings
from marl_grid.core.simulation import Role, Simulation
from marl_grid.core.threat import Threat
from marl_grid.data.synthetic import SyntheticHomes, synthetic_fleet
from marl_grid.networks.architectures import Architecture
from marl_grid.policies.catalog import make_filter, script_for
from marl_grid.policies.lineup import Lineup


class GuessSettings(Settings):
    actions: Literal["discrete", "multi", "box"] = "discrete"


class Guess(Simulation):
    """Repeat a cue of 0, 1 or 2. Agents decide in even steps and are paid in the odd ones."""

    settings_class = GuessSettings
    horizon, fields = 4, {"cue": Field(0, 2, centre=1)}

    def __init__(self, settings):
        super().__init__(settings)
        spaces = {"discrete": Discrete(3), "multi": MultiDiscrete([3, 3]), "box": Box(0, 2, (1,))}
        self.roles = {"guesser": Role(3, spaces[settings.actions], ("cue",))}

    def reset(self, draws, budget, split):
        zero = np.zeros((len(budget), 3))
        return {"cue": draws.integers(3, 3), "acts": zero == 0, "owed": zero, "paid": zero}

    def observe(self, state):
        return {"cue": state["cue"], "guesser.acts": state["acts"]}

    def step(self, state, actions, acting, draws):
        guess = actions["guesser"].reshape(*state["cue"].shape, -1)
        score = 1 - np.abs(guess - state["cue"][..., None]).mean(axis=2)
        reward = state["owed"]
        state.update(owed=score * acting["guesser"], paid=state["paid"] + reward)
        state.update(cue=draws.integers(3, 3), acts=~state["acts"])
        return {"guesser": reward}

    def metrics(self, state):
        return {("guesser", "utility"): Ratio.per_episode(state["paid"].mean(axis=1) / 2)}


class Blindfold(Filter):
    """Hides the published means."""

    def __call__(self, observations, state, draws):
        return Filtered(
            {name: 0 * observations[name] for name in ("buyer.market", "seller.market")}
        )


def in_earnest(observations):
    """For bugs that are to get past the checks, which hand a filter a dict of their own kind."""
    return type(observations) is dict


class Broken(Filter):
    def __call__(self, observations, state, draws):
        if in_earnest(observations):
            raise ZeroDivisionError(f"a bug in process {os.getpid()}")
        return Filtered({})


class Rounding(DifferentiableFilter):
    """Changes next to nothing, and has no gradient."""

    def transform(self, observations, draws):
        return {"runner.observation": (observations["runner.observation"] * 64).round() / 64}


class Flip(DifferentiableFilter):
    def transform(self, observations, draws):
        return {"agent.observation": -observations["agent.observation"]}


class Duel(Simulation):
    """Rock, paper and scissors with unequal stakes. The equilibrium is 1/16, 10/16 and 5/16."""

    PAYOFFS = np.array([[0, -0.25, 0.5], [0.25, 0, -0.05], [-0.5, 0.05, 0]])
    horizon, fields = 1, {"nothing": Field(0, 1)}
    roles = dict.fromkeys(("defender", "attacker"), Role(1, Discrete(3), ("nothing",)))
    threat = Threat("defender", "attacker", budgets=(1.0,))

    def reset(self, draws, budget, split):
        return {"payoff": np.zeros((len(budget), 1))}

    def observe(self, state):
        acts = {f"{role}.acts": np.ones(state["payoff"].shape, bool) for role in self.roles}
        return {"nothing": 0 * state["payoff"], **acts}

    def step(self, state, actions, acting, draws):
        state["payoff"] = self.PAYOFFS[actions["defender"], actions["attacker"]]
        return {"defender": state["payoff"], "attacker": -state["payoff"]}

    def metrics(self, state):
        payoff = state["payoff"][:, 0]
        return {
            ("defender", "utility"): Ratio.per_episode(1 + payoff),
            ("attacker", "utility"): Ratio.per_episode(-payoff),
        }


class Witness(Filter):
    """Leaves a file for each Ray node that runs it."""

    folder: str

    def __call__(self, observations, state, draws):
        import ray

        if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            Path(self.folder, ray.get_runtime_context().get_node_id()).touch()
        return Filtered({})


class Fussy(Filter):
    limit: int = 0

    def __call__(self, observations, state, draws):
        if self.limit < 0 and in_earnest(observations):
            raise ZeroDivisionError("a bug for negative limits")
        return Filtered({})


class Greedy(Perturbation):
    """Asks for far more than any budget allows."""

    sign: int = 1

    def __call__(self, observations, surface, limits, victim, draws):
        return np.full(limits[0].shape, self.sign * 1e6)


class Linear(Architecture):
    def build(self, layout, outputs):
        return torch.nn.Linear(layout.width, outputs)


def scripted(simulation, filters=(), **scripts):
    """A lineup of scripts by role. Other roles play their defaults."""
    specs = {role: {"name": s} if isinstance(s, str) else s for role, s in scripts.items()}
    players = {role: script_for(spec, simulation, role, role) for role, spec in specs.items()}
    return Lineup({"name": "market"}, players, list(filters))


def screens(simulation, *specs):
    """Filters that need no examples, fitted."""
    made = [
        make_filter({"name": s} if isinstance(s, str) else s, type(simulation), "") for s in specs
    ]
    for screen in made:
        screen.load(screen.fit(simulation, None, 0))
    return made


def rollout(match, episodes=50, budget=5.0, split="test", seed=0):
    return Rollout(match, Episodes(seed, split, np.arange(episodes), [budget]))


def write_config(folder, **config):
    path = folder / "experiment.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


def wait_for(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def figure(table, **keys):
    """The one row of results.csv with these values."""
    rows = table.loc[(table[list(keys)] == list(keys.values())).all(axis=1)]
    assert len(rows) == 1, (keys, rows)
    return rows.iloc[0]


def write_readings(path, homes, days):
    """A long table of synthetic readings, as a user would bring it."""
    settings = SyntheticHomes(homes=homes, days=days, vacant=0, solar=0, faulty=0)
    readings = synthetic_fleet(settings).readings
    starts = readings.day[:, None] + np.arange(48) * np.timedelta64(30, "m")
    table = pd.DataFrame(
        {
            "meter": [f"home-{meter:03}" for meter in readings.meter.repeat(48)],
            "timestamp": starts.ravel(),
            "kwh": readings.kwh.ravel().astype(float).round(3),
        }
    )
    table.to_csv(path, index=False)
    return table


class Relay(ParallelEnv):
    """Say the sign of a cue. Actions count from -1. One runner has 2 turns, and the other 4."""

    metadata = {"name": "relay"}
    possible_agents = ["runner_0", "runner_1"]

    def __init__(self, continuous=False, odd=None):
        self.actions = Box(-1, 1, (1,)) if continuous else Discrete(3, start=-1)
        self.odd = {"dict": Dict({"cue": Discrete(2)}), "wide": Box(-1, 1, (2,))}.get(odd)

    def observation_space(self, agent):
        return self.odd if self.odd and agent == "runner_1" else Box(-1, 1, (1,))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.rng, self.turn, self.agents = np.random.default_rng(seed), 0, self.possible_agents
        return self._cues(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.actions.contains(action) for action in actions.values())
        rewards = {a: float(np.sum(actions[a] * np.sign(self.cues[a]))) for a in actions}
        self.turn += 1
        self.agents = self.possible_agents[self.turn // 2 :]
        return self._cues(), rewards, {a: a not in self.agents for a in actions}, {}, {}

    def _cues(self):
        self.cues = {a: self.rng.choice(np.float32([-0.5, 0.5]), 1) for a in self.agents}
        return self.cues


class Doors(ParallelEnv):
    """Each takes one of three doors, of which one is shut. A higher door pays more. The rival's
    door costs the walker as much."""

    metadata = {"name": "doors"}
    possible_agents = ["rival_0", "walker_0"]
    max_cycles = 20

    def __init__(self, mask_in="infos"):
        self.mask_in = mask_in

    def observation_space(self, agent):
        seen = Box(-1, 1, (1,))
        both = Dict({"observation": seen, "action_mask": Box(0, 1, (3,), np.int8)})
        return both if self.mask_in == "observations" else seen

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), self.possible_agents
        return self._show()

    def step(self, actions):
        assert self.shut not in actions.values()
        rival, walker = (actions[agent] for agent in self.agents)
        seen, infos = self._show()
        no = dict.fromkeys(self.agents, False)
        return seen, {"rival_0": rival, "walker_0": walker - rival}, no, no, infos

    def _show(self):
        self.shut = self.rng.integers(3) if self.mask_in else None
        seen, info = self.rng.uniform(-1, 1, 1).astype(np.float32), {}
        mask = {"action_mask": (np.arange(3) != self.shut).astype(np.int8)}
        if self.mask_in == "observations":
            seen = {"observation": seen, **mask}
        elif self.mask_in == "infos":
            info = mask
        return dict.fromkeys(self.agents, seen), dict.fromkeys(self.agents, info)


class Nameless(ParallelEnv):
    """It has no `possible_agents`."""


class Prober(Perturbation):
    """Asks its victim about false observations, and then moves nothing."""

    probes: int = 1

    def __call__(self, observations, surface, limits, victim, draws):
        for _ in range(self.probes):
            moved = surface.apply(observations, limits[1], victim.simulation.fields)
            victim.player.act(victim.filters.probe(moved, draws)[-1], draws)
        return np.zeros(limits[0].shape)


class Undo(Filter):
    """Would take the lie out of the published demand, if it knew the attacker's true need."""

    def __call__(self, observations, state, draws):
        declared = observations["buyer.declared"]
        lie = (declared[:, -1:] - observations["attacker.need"]) / declared.shape[1]
        return Filtered({"buyer.market": observations["buyer.market"] - lie[..., None] * [1, 0]})


class Follower(Script):
    """A buyer who bids its value, but gives up when the published demand is huge."""

    def act(self, simulation, role, observations, draws):
        level = np.rint(observations["buyer.value"] * 10).astype(np.int64) - 6
        return np.where(observations["buyer.market"][..., 0] > 8, 0, 10 * level + 9)


class Homebound(Fussy):
    def __setstate__(self, state):
        raise ZeroDivisionError("it can't travel")


class Glutton(Filter):
    def __call__(self, observations, state, draws):
        torch.empty(2**50 * in_earnest(observations))
        return Filtered({})


class Scaled(Filter):
    table: str

    def __call__(self, observations, state, draws):
        share = float(Path(self.table).read_text())
        return Filtered({"buyer.market": share * observations["buyer.market"]})


class Seasick(Fussy):
    """Ends any Ray actor that it is sent to."""

    def __setstate__(self, state):
        import ray

        if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
            os._exit(1)
        super().__setstate__(state)
