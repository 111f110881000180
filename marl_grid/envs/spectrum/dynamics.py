"""A stage of the radio: schedulers rank their SGUs, packets leave, and then new ones arrive."""

import math

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats, Ints
from marl_grid.core.draws import Draws
from marl_grid.core.simulation import Simulation, Split
from marl_grid.envs.spectrum import attacker, queues
from marl_grid.envs.spectrum.settings import SpectrumSettings


class Radio(Simulation):
    acts_on = ("channel.held",)
    settings: SpectrumSettings

    def __init__(self, settings: SpectrumSettings) -> None:
        self.settings, self.horizon = settings, settings.stages
        self.weights = np.array(settings.weights)
        self.arrivals_below = np.cumsum(poisson(settings.rate))[:-1]

    @property
    def footprint(self) -> int:
        sgus = self.settings.sgus * self.settings.neighbourhoods
        return sgus * (1 + self.settings.buffer // 256) + self.settings.stages // 500

    def overload(self, posted: Floats | float = 0.0) -> tuple[str, ...]:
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
            return ()
        return (f"No scheduler can serve this load: {load}. Buffers will fill and drop packets.",)

    def reset(self, draws: Draws, budget: Floats, split: Split) -> Arrays:
        s, episodes = self.settings, len(budget)
        sgus, channels = (episodes, s.neighbourhoods, s.sgus), (episodes, s.channels)
        state: Arrays = {
            "stage": np.zeros(episodes, np.int64),
            "count": np.zeros((*sgus, 2), np.int16),
            "head": np.zeros((*sgus, 2), np.int16),
            "stamps": np.zeros((episodes, s.buffer, *sgus[1:], 2), np.int32),
            "interrupted": np.zeros(sgus, bool),
            "channel": np.full(sgus, -1, np.int16),
            "audit": np.zeros(sgus, np.int8),
            "accounts": np.zeros((*sgus, len(queues.ACCOUNTS)), np.int32),
            "delays": np.zeros((episodes, s.stages + 1), np.int32),
            **{name: np.zeros(sgus[:2]) for name in ("blocked", "cost", "last_cost")},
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

    def step(self, state: Arrays, actions: Arrays, acting: Arrays, draws: Draws) -> Arrays:
        s, told, held = self.settings, state["told"], actions["channel.held"]
        saved = attacker.savings(s, state) if s.token_value else 0.0
        free, _ = queues.deal(told, held, state["first"])
        ties = draws.stream("ties").uniform(*told.shape[1:3])
        channel, blocked, state["collided"] = queues.allocate(
            actions["scheduler"], acting["scheduler"], ties, told, free, held, state["primary"]
        )
        state["audit"] = queues.audit(channel, told, state["count"], ties, s.audit_error)
        state["channel"] = channel
        buffers = (state[name] for name in ("count", "head", "stamps", "interrupted", "accounts"))
        terms = self.weights, s.interruption, s.emergency, int(state["stage"][0])
        waiting, last = queues.serve(channel, *terms, *buffers, state["delays"])
        state["blocked"] += blocked
        state["cost"] += waiting
        state["last_cost"] += last
        cost = waiting + s.interference * blocked
        rewards, moves = {"scheduler": -cost}, None
        if s.attacker:
            rewards["attacker"] = cost.sum(axis=1, keepdims=True) - last[:, :1]
            moves = (actions["attacker"] * acting["attacker"])[:, 0]
        state["stage"] = state["stage"] + 1
        self._begin_stage(state, moves, draws)
        if s.attacker and s.token_value:
            rewards["attacker"] += (attacker.savings(s, state) - saved)[:, None]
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

    def delivered(self, state: Arrays) -> Ints:
        return state["accounts"][..., queues.SENT] - state["accounts"][..., queues.URGENT_SENT]

    def _begin_stage(self, state: Arrays, moves: np.ndarray | None, draws: Draws) -> None:
        s, stage = self.settings, int(state["stage"][0])
        uniforms = draws.stream("primary").uniform(s.channels)
        state["was_primary"], state["was_posed"] = state["primary"] > 0, state["posed"] > 0
        queues.occupy(
            uniforms, s.primary_chance, s.primary_stages, state["primary"], state["posed"]
        )
        if stage < s.stages:
            uniforms = draws.stream("arrivals").uniform(s.neighbourhoods, s.sgus)
            buffers = (state[name] for name in ("count", "head", "stamps", "accounts"))
            queues.arrive(
                uniforms, self.arrivals_below, s.packets, s.emergency_share, stage, *buffers
            )
        state["told"] = told = queues.tell(state["count"], state["interrupted"], self.weights)
        state["first"] = state["stage"] % s.neighbourhoods
        if moves is not None and stage < s.stages:
            attacker.act(s, state, moves, told)
        state["held"] = (state["held"] + 1) * (state["primary"] + state["posed"] > 0)


def poisson(rate: float) -> list[float]:
    """The chances of 0, 1, 2 ... arrivals, as far as they matter."""
    chances = [math.exp(-rate), rate * math.exp(-rate)]
    while 1 - sum(chances) > 1e-12:
        chances.append(chances[-1] * rate / len(chances))
    return chances
