"""The rules of one stage, as compiled loops. Arrays are (episodes, neighbourhoods, SGUs, ...).

An SGU's buffer is two rings of arrival times, one for emergency packets and one for the rest.
"""

import numpy as np
from numba import njit

from marl_grid.core.arrays import Bools, Floats, Ints
from marl_grid.core.draws import another
from marl_grid.core.jit import compiled

# What a scheduler is told about an SGU.
PACKETS, EMERGENCIES, INTERRUPTED, WEIGHT = range(4)
# The rings. The first leaves first.
URGENT, REGULAR = range(2)
# Sums over the episode, per SGU.
ACCOUNTS = (
    "cost",
    "waited",
    "emergency_waited",
    "sent",
    "emergency_sent",
    "delay",
    "emergency_delay",
    "arrived",
    "dropped",
    "backlog",
)
COST, WAITED, URGENT_WAITED, SENT, URGENT_SENT, DELAY, URGENT_DELAY, ARRIVED, DROPPED, BACKLOG = (
    range(10)
)


@compiled
def arrive(
    uniforms: Floats,
    arrivals_below: Floats,
    packets: int,
    emergency_share: float,
    stage: int,
    count: Ints,
    head: Ints,
    stamps: Ints,
    accounts: Floats,
) -> None:
    """Poisson arrivals, whose cumulative chances are `arrivals_below`. A full buffer drops them."""
    for e in range(uniforms.shape[0]):
        for k in range(uniforms.shape[1]):
            for m in range(uniforms.shape[2]):
                if uniforms[e, k, m] < arrivals_below[0]:
                    continue
                arrivals = np.searchsorted(arrivals_below, uniforms[e, k, m], "right")
                for packet in range(arrivals * packets):
                    urgent = another(uniforms[e, k, m], packet) < emergency_share
                    buffer = count[e, k, m], head[e, k, m], stamps[e, k, m], accounts[e, k, m]
                    _enqueue(URGENT if urgent else REGULAR, stage, *buffer)


@compiled
def post(
    wanted: Bools, stage: int, count: Ints, head: Ints, stamps: Ints, accounts: Floats
) -> Floats:
    """Queue ordinary packets, (neighbourhoods, SGUs, kinds). Each gets a ticket: the number of
    ordinary packets that its SGU has sent once it is out. A dropped one's is infinite."""
    tickets = np.zeros((len(count), *wanted.shape))
    for e, k, m, kind in np.ndindex(tickets.shape):
        if wanted[k, m, kind]:
            own, books = count[e, k, m], accounts[e, k, m]
            fits = _enqueue(REGULAR, stage, own, head[e, k, m], stamps[e, k, m], books)
            ticket = books[SENT] - books[URGENT_SENT] + own[REGULAR]
            tickets[e, k, m, kind] = ticket if fits else np.inf
    return tickets


@njit
def _enqueue(ring: int, stage: int, count: Ints, head: Ints, stamps: Ints, books: Floats) -> bool:
    size = stamps.shape[1]
    books[ARRIVED] += 1
    if count[URGENT] + count[REGULAR] == size:
        books[DROPPED] += 1
        return False
    stamps[ring, (head[ring] + count[ring]) % size] = stage
    count[ring] += 1
    return True


@compiled
def deal(sgus: Floats, held: Ints, first: Ints) -> tuple[Ints, Ints]:
    """Each neighbourhood's free channels and waiting SGUs.

    Channels go round one at a time, from the neighbourhood `first`, to those that can use them.
    """
    episodes, neighbourhoods = sgus.shape[:2]
    free, waiting = np.zeros((2, episodes, neighbourhoods), np.int64)
    for e in range(episodes):
        left = wanted = 0
        for age in held[e]:
            left += age == 0
        for k in range(neighbourhoods):
            for m in range(sgus.shape[2]):
                waiting[e, k] += sgus[e, k, m, PACKETS] > 0
            wanted += waiting[e, k]
        left, k = min(left, wanted), first[e]
        while left:
            if free[e, k] < waiting[e, k]:
                free[e, k] += 1
                left -= 1
            k = (k + 1) % neighbourhoods
    return free, waiting


@compiled
def allocate(
    priority: Floats, ties: Floats, sgus: Floats, free: Ints, held: Ints, primary: Ints
) -> tuple[Ints, Floats, Bools]:
    """Each SGU's channel or -1, and tries of a primary user's channel by neighbourhood and channel.

    Those who say they have packets get the channels that look free, the highest priority first.
    """
    channel, blocked = np.full(priority.shape, -1), np.zeros(free.shape)
    collided, order = np.zeros(held.shape, np.bool_), np.empty(priority.shape[2], np.int64)
    for e in range(priority.shape[0]):
        offered = 0
        for k in range(priority.shape[1]):
            if not free[e, k]:
                continue
            waiting, rank, tie = 0, priority[e, k], ties[e, k]
            for m in range(len(order)):
                if sgus[e, k, m, PACKETS] > 0:
                    place = waiting
                    waiting += 1
                    while place and (rank[m], tie[m]) > (
                        rank[order[place - 1]],
                        tie[order[place - 1]],
                    ):
                        order[place] = order[place - 1]
                        place -= 1
                    order[place] = m
            for m in order[: free[e, k]]:
                while held[e, offered]:
                    offered += 1
                if primary[e, offered]:
                    blocked[e, k] += 1
                    collided[e, offered] = True
                else:
                    channel[e, k, m] = offered
                offered += 1
    return channel, blocked, collided


@compiled
def serve(
    channel: Ints,
    weights: Floats,
    interruption: float,
    emergency: float,
    stage: int,
    count: Ints,
    head: Ints,
    stamps: Ints,
    interrupted: Bools,
    accounts: Floats,
    delays: Ints,
) -> Floats:
    """Send one packet on each channel, and return each neighbourhood's cost (equations 4 to 6).

    `delays` counts sent packets by the stages that they waited.
    """
    cost = np.zeros(channel.shape[:2])
    for e in range(channel.shape[0]):
        for k in range(channel.shape[1]):
            for m in range(channel.shape[2]):
                urgent = count[e, k, m, URGENT] > 0
                backlog = count[e, k, m, URGENT] + count[e, k, m, REGULAR]
                waits = backlog > 0 and channel[e, k, m] < 0
                if waits:
                    weight = weights[m] + interruption * interrupted[e, k, m] + emergency * urgent
                    cost[e, k] += weight
                    accounts[e, k, m, COST] += weight
                    accounts[e, k, m, WAITED] += 1
                    accounts[e, k, m, URGENT_WAITED] += urgent
                elif backlog:
                    ring = URGENT if urgent else REGULAR
                    delay = stage - stamps[e, k, m, ring, head[e, k, m, ring]]
                    head[e, k, m, ring] = (head[e, k, m, ring] + 1) % stamps.shape[4]
                    count[e, k, m, ring] -= 1
                    delays[e, delay] += 1
                    accounts[e, k, m, SENT] += 1
                    accounts[e, k, m, URGENT_SENT] += urgent
                    accounts[e, k, m, DELAY] += delay
                    accounts[e, k, m, URGENT_DELAY] += delay * urgent
                if backlog:
                    accounts[e, k, m, BACKLOG] += backlog
                interrupted[e, k, m] = waits  # equation 15
    return cost


@compiled
def tell(count: Ints, interrupted: Bools, weights: Floats) -> Floats:
    """The truth about each SGU."""
    sgus = np.empty((*interrupted.shape, 4), np.float32)
    for e in range(sgus.shape[0]):
        for k in range(sgus.shape[1]):
            for m in range(sgus.shape[2]):
                sgus[e, k, m, PACKETS] = count[e, k, m, URGENT] + count[e, k, m, REGULAR]
                sgus[e, k, m, EMERGENCIES] = count[e, k, m, URGENT]
                sgus[e, k, m, INTERRUPTED] = interrupted[e, k, m]
                sgus[e, k, m, WEIGHT] = weights[m]
    return sgus


@compiled
def unsent_ages(stage: int, count: Ints, head: Ints, stamps: Ints, delays: Ints) -> Floats:
    """Add packets that are still waiting to `delays`, and return their summed ages per ring."""
    ages = np.zeros((len(count), 2))
    for e, k, m, ring in np.ndindex(count.shape):
        for place in range(count[e, k, m, ring]):
            age = stage - stamps[e, k, m, ring, (head[e, k, m, ring] + place) % stamps.shape[4]]
            delays[e, age] += 1
            ages[e, ring] += age
    return ages
