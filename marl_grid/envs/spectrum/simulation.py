"""SGUs that share channels with primary users, under a scheduler for each neighbourhood."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from gymnasium.spaces import Box

from marl_grid.core.arrays import Arrays, Bools, Floats, Metrics
from marl_grid.core.draws import Draws
from marl_grid.core.simulation import Role, Simulation, Split, Stake
from marl_grid.envs.spectrum import attacker, observations, queues
from marl_grid.envs.spectrum.metrics import COLUMNS, radio_metrics
from marl_grid.envs.spectrum.settings import SpectrumSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HOME = "marl_grid.envs.spectrum"


class Spectrum(Simulation):
    """A step is a stage: schedulers rank their SGUs, packets leave, and then new ones arrive."""

    settings_class = SpectrumSettings
    scripts = {
        "no_priority": f"{_HOME}.scripts:NoPriority",
        "round_robin": f"{_HOME}.scripts:RoundRobin",
        "five_queues": f"{_HOME}.scripts:FiveQueues",
        "highest_weight": f"{_HOME}.scripts:HighestWeight",
        "longest_queue": f"{_HOME}.scripts:LongestQueue",
        "index": f"{_HOME}.scripts:Index",
        "optimal": f"{_HOME}.optimum:Optimal",
        "honest": f"{_HOME}.scripts:Honest",
        "false_claim": f"{_HOME}.scripts:FalseClaim",
        "false_primary": f"{_HOME}.scripts:FalsePrimary",
    }
    filters = {
        "rate_limit": f"{_HOME}.filters:RateLimit",
        "reputation": f"{_HOME}.filters:Reputation",
        "occupancy": f"{_HOME}.filters:Occupancy",
    }
    networks = {"scorer": f"{_HOME}.scorer:Scorer", "hdp": f"{_HOME}.hdp:HDPNetwork"}
    budgets, usual_budget, max_budget = (0.0, 0.1, 0.3), 0.3, 1.0
    drawn, drawn_steps = ("was_posed", "was_primary", "channel"), 150
    columns, acts_on = COLUMNS, ("channel.held",)
    victim, headline, headline_sign = "scheduler", ("all", "cost"), -1
    budget_meaning = (
        "The attacker earns the budget in tokens each stage. A false claim costs one token, and so "
        "does each stage for which it poses as a primary user."
    )
    provenance = "All traffic is synthetic."
    settings: SpectrumSettings

    def __init__(self, settings: SpectrumSettings) -> None:
        self.settings, self.horizon = settings, settings.stages
        self.weights = np.array(settings.weights)
        self.arrivals_below = np.cumsum(poisson(settings.rate))[:-1]
        self.fields = observations.fields(settings)
        priorities = Box(-1, 1, (settings.sgus,))
        self.roles = {
            "scheduler": Role(
                settings.neighbourhoods, priorities, observations.SCHEDULER, script="highest_weight"
            )
        }
        self.attacker, self.surfaces = None, {}
        if settings.attacker:
            self.attacker, self.roles["attacker"] = "attacker", attacker.role()
            self.surfaces = {"claims": attacker.ClaimSurface(settings).surface}

    @property
    def stake(self) -> Stake:
        return Stake(("honest", "utility"), "the honest SGUs' cost", "adds", "to")

    @property
    def footprint(self) -> int:
        sgus = self.settings.sgus * self.settings.neighbourhoods
        return sgus * (1 + self.settings.buffer // 256) + self.settings.stages // 500

    def warnings(self, posted: Floats | float = 0.0) -> list[str]:
        """`posted` is each SGU's further packets a stage, which come through `post`."""
        s, idle = self.settings, self.settings.channels * self.settings.idle_share
        offered = np.full(s.sgus * s.neighbourhoods, s.rate * s.packets) + posted
        if offered.sum() >= idle:
            load = (
                f"{offered.sum():.3g} packets arrive a stage, but only {idle:.3g} channels are free"
            )
        elif offered.max() >= (most := 1 - (1 - s.idle_share) ** s.channels):
            load = (
                f"{offered.max():.3g} packets a stage arrive at an SGU, which can send {most:.3g}"
            )
        else:
            return []
        return [f"No scheduler can serve this load: {load}. Buffers will fill and drop packets."]

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        s, episodes = self.settings, len(budget)
        sgus, channels = (episodes, s.neighbourhoods, s.sgus), (episodes, s.channels)
        state: Arrays = {
            "stage": np.zeros(episodes, np.int64),
            "count": np.zeros((*sgus, 2), np.int64),
            "head": np.zeros((*sgus, 2), np.int64),
            "stamps": np.zeros((*sgus, 2, s.buffer), np.int32),
            "interrupted": np.zeros(sgus, bool),
            "channel": np.full(sgus, -1),
            "audit": np.zeros(sgus, np.int8),
            "accounts": np.zeros((*sgus, len(queues.ACCOUNTS))),
            "delays": np.zeros((episodes, s.stages + 1), np.int32),
            "blocked": np.zeros(sgus[:2]),
            # Stages left for a primary user and for an impostor, and how long a channel has
            # looked occupied.
            **{name: np.zeros(channels, np.int64) for name in ("primary", "posed", "held")},
            "collided": np.zeros(channels, bool),
            "budget": budget,
            **{name: np.zeros(episodes) for name in ("tokens", "spent", "claim_rate")},
            "false_claim": np.zeros(episodes, bool),
        }
        self._begin_stage(state, None, draws)
        return state

    def observe(self, state: Arrays) -> Arrays:
        return observations.observe(self.settings, state)

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        s, told, held = self.settings, state["told"], actions["channel.held"]
        free, _ = queues.deal(told, held, state["first"])
        priority = np.where(acting["scheduler"][..., None], actions["scheduler"], np.float32(0))
        ties = draws.stream("ties").uniform(*told.shape[1:3])
        channel, blocked, state["collided"] = queues.allocate(
            priority, ties, told, free, held, state["primary"]
        )
        self._audit(state, channel, ties)
        state["channel"], own = channel, state["accounts"][:, 0, -1, queues.COST].copy()
        buffers = (state[name] for name in ("count", "head", "stamps", "interrupted", "accounts"))
        terms = self.weights, s.interruption, s.emergency, int(state["stage"][0])
        cost = queues.serve(channel, *terms, *buffers, state["delays"]) + s.interference * blocked
        state["blocked"] += blocked
        rewards, moves = {"scheduler": -cost}, None
        if s.attacker:
            own = state["accounts"][:, 0, -1, queues.COST] - own
            rewards["attacker"] = (cost.sum(axis=1) - own)[:, None]
            moves = (actions["attacker"] * acting["attacker"])[:, 0]
        state["stage"] = state["stage"] + 1
        self._begin_stage(state, moves, draws)
        return rewards

    def post(self, state: Arrays, wanted: Bools) -> Floats:
        """Add packets from outside to this stage's arrivals, (all SGUs, kinds). One has arrived
        once `delivered` reaches the ticket that this returns."""
        buffers = (state[name] for name in ("count", "head", "stamps", "accounts"))
        by_sgu = wanted.reshape(*state["count"].shape[1:3], -1)
        tickets = queues.post(by_sgu, int(state["stage"][0]), *buffers)
        told, lying = (
            queues.tell(state["count"], state["interrupted"], self.weights),
            state["false_claim"],
        )
        told[lying, 0, -1] = state["told"][lying, 0, -1]
        state["told"] = told
        return tickets

    def delivered(self, state: Arrays) -> Floats:
        return state["accounts"][..., queues.SENT] - state["accounts"][..., queues.URGENT_SENT]

    def _audit(self, state: Arrays, channel: np.ndarray, ties: Floats) -> None:
        """A delivered packet shows, mostly, whether the emergency that was claimed is real."""
        claimed = np.nonzero((channel >= 0) & (state["told"][..., queues.EMERGENCIES] > 0))
        # A lot's low digits have no bearing on who won the tie.
        mistaken = ties[claimed] * 2**20 % 1 < self.settings.audit_error
        upheld = (state["count"][..., queues.URGENT][claimed] > 0) != mistaken
        state["audit"] = np.zeros(channel.shape, np.int8)
        state["audit"][claimed] = 2 * upheld - 1

    def _begin_stage(self, state: Arrays, moves: np.ndarray | None, draws: Draws) -> None:
        s, stage = self.settings, int(state["stage"][0])
        state["was_primary"], state["was_posed"] = state["primary"] > 0, state["posed"] > 0
        comes = draws.stream("primary").uniform(s.channels) < s.primary_chance
        state["primary"] = np.where(
            state["primary"] > 1, state["primary"] - 1, comes * s.primary_stages
        )
        state["posed"] = np.maximum(state["posed"] - 1, 0)
        if stage < s.stages:
            lots = draws.stream("arrivals").uniform(s.neighbourhoods, s.sgus)
            buffers = (state[name] for name in ("count", "head", "stamps", "accounts"))
            queues.arrive(lots, self.arrivals_below, s.packets, s.emergency_share, stage, *buffers)
        state["told"] = told = queues.tell(state["count"], state["interrupted"], self.weights)
        if moves is not None and stage < s.stages:
            attacker.act(s, state, moves, told)
            state["claim_rate"] = 0.98 * state["claim_rate"] + 0.02 * (told[:, 0, -1, 1] > 0)
        state["held"] = (state["held"] + 1) * (state["primary"] + state["posed"] > 0)
        state["first"] = state["stage"] % s.neighbourhoods

    def metrics(self, state: Arrays) -> Metrics:
        return radio_metrics(self.settings, state)

    def tampered(self, state: Arrays) -> Bools:
        return (state["false_claim"] | state["posed"].any(axis=1))[:, None]

    def draw_episode(self, figure: Figure, plays: Mapping[str, list[Arrays]]) -> None:
        from marl_grid.envs.spectrum.figures import draw_timeline

        draw_timeline(self.settings, figure, plays)


def poisson(rate: float) -> list[float]:
    """The chances of 0, 1, 2 ... arrivals, as far as they matter."""
    chances = [math.exp(-rate), rate * math.exp(-rate)]
    while 1 - sum(chances) > 1e-12:
        chances.append(chances[-1] * rate / len(chances))
    return chances
