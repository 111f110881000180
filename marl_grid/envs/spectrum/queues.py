"""The rules of one stage, as compiled loops. Arrays are (episodes, neighbourhoods, SGUs, ...).

An SGU's buffer is two rings of arrival times, one for emergency packets and one for the rest.
`stamps` is (episodes, places, neighbourhoods, SGUs, rings), and an empty ring starts again at place
0, so that the places in use stay in the processor's cache. The loops take no views of arrays, since
counting their references costs more than the rules do.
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
# Sums over the episode, per SGU. The settings' limits keep them within 32 bits.
ACCOUNTS = (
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
WAITED, URGENT_WAITED, SENT, URGENT_SENT, DELAY, URGENT_DELAY, ARRIVED, DROPPED, BACKLOG = range(9)


@compiled
def occupy(uniforms: Floats, chance: float, stages: int, primary: Ints, posed: Ints) -> None:
    """Count down the stages left on each channel. A primary user may follow the last at once."""
    for e, channel in np.ndindex(primary.shape):
        left, comes = primary[e, channel] - 1, uniforms[e, channel] < chance
        primary[e, channel] = left if left > 0 else comes * stages
        posed[e, channel] -= posed[e, channel] > 0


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
    accounts: Ints,
) -> None:
    """Poisson arrivals, whose cumulative chances are `arrivals_below`. A full buffer drops them."""
    for e in range(uniforms.shape[0]):
        for k in range(uniforms.shape[1]):
            for m in range(uniforms.shape[2]):
                drawn, arrivals = uniforms[e, k, m], 0
                while arrivals < len(arrivals_below) and arrivals_below[arrivals] <= drawn:
                    arrivals += 1
                for packet in range(arrivals * packets):
                    ring = URGENT if another(drawn, packet) < emergency_share else REGULAR
                    _enqueue(e, k, m, ring, stage, count, head, stamps, accounts)


@compiled
def post(
    wanted: Bools, stage: int, count: Ints, head: Ints, stamps: Ints, accounts: Ints
) -> Floats:
    """Queue ordinary packets, (neighbourhoods, SGUs, kinds). Each gets a ticket: the number of
    ordinary packets that its SGU has sent once it is out. A dropped one's is infinite."""
    tickets = np.zeros((len(count), *wanted.shape))
    for e, k, m, kind in np.ndindex(tickets.shape):
        if wanted[k, m, kind]:
            fits = _enqueue(e, k, m, REGULAR, stage, count, head, stamps, accounts)
            sent = accounts[e, k, m, SENT] - accounts[e, k, m, URGENT_SENT]
            tickets[e, k, m, kind] = sent + count[e, k, m, REGULAR] if fits else np.inf
    return tickets


@njit
def _enqueue(
    e: int,
    k: int,
    m: int,
    ring: int,
    stage: int,
    count: Ints,
    head: Ints,
    stamps: Ints,
    books: Ints,
) -> bool:
    """Without a branch, numba needn't count references to the arrays, which is far faster."""
    size, place = stamps.shape[1], head[e, k, m, ring] + count[e, k, m, ring]
    fits = count[e, k, m, URGENT] + count[e, k, m, REGULAR] < size
    place -= size * (place >= size)
    stamps[e, place, k, m, ring] += fits * (stage - stamps[e, place, k, m, ring])
    count[e, k, m, ring] += fits
    books[e, k, m, ARRIVED] += 1
    books[e, k, m, DROPPED] += not fits
    return fits


@compiled
def deal(sgus: Floats, held: Ints, first: Ints) -> tuple[Ints, Ints]:
    """Each neighbourhood's free channels and waiting SGUs.

    Channels go round one at a time, from the neighbourhood `first`, to those that can use them.
    """
    episodes, neighbourhoods = sgus.shape[:2]
    free, waiting = np.zeros((2, episodes, neighbourhoods), np.int64)
    for e in range(episodes):
        left = wanted = 0
        for channel in range(held.shape[1]):
            left += held[e, channel] == 0
        for k in range(neighbourhoods):
            own = 0
            for m in range(sgus.shape[2]):
                own += sgus[e, k, m, PACKETS] > 0
            waiting[e, k] = own
            wanted += own
        left, k = min(left, wanted), first[e]
        while left:
            if free[e, k] < waiting[e, k]:
                free[e, k] += 1
                left -= 1
            k = k + 1 if k + 1 < neighbourhoods else 0
    return free, waiting


@compiled
def allocate(
    priority: Floats,
    acting: Bools,
    ties: Floats,
    sgus: Floats,
    free: Ints,
    held: Ints,
    primary: Ints,
) -> tuple[Ints, Floats, Bools]:
    """Each SGU's channel or -1, and tries of a primary user's channel by neighbourhood and channel.

    Those who say they have packets get the channels that look free, the highest priority first.
    """
    channel, blocked = np.full(priority.shape, -1, np.int16), np.zeros(free.shape)
    collided, offered = np.zeros(held.shape, np.bool_), np.empty(held.shape[1], np.int64)
    seats, (rank, tie) = np.empty(ties.shape[2], np.int64), np.empty((2, ties.shape[2]))
    # Without branches on what is random, which the processor would guess wrong.
    for e in range(priority.shape[0]):
        found = taken = 0
        for own in range(held.shape[1]):
            offered[found] = own
            found += held[e, own] == 0
        for k in range(priority.shape[1]):
            waiting = 0
            for m in range(priority.shape[2] if free[e, k] else 0):
                seats[waiting], tie[waiting] = m, ties[e, k, m]
                rank[waiting] = priority[e, k, m] * acting[e, k]
                waiting += sgus[e, k, m, PACKETS] > 0
            for i in range(waiting):
                ahead = 0
                for j in range(waiting):
                    ahead += (rank[j] > rank[i]) | (rank[j] == rank[i]) & (tie[j] > tie[i])
                if ahead >= free[e, k]:
                    continue
                own = offered[taken + ahead]
                if primary[e, own]:
                    blocked[e, k] += 1
                    collided[e, own] = True
                else:
                    channel[e, k, seats[i]] = own
            taken += free[e, k]
    return channel, blocked, collided


@compiled
def audit(channel: Ints, sgus: Floats, count: Ints, ties: Floats, error: float) -> Ints:
    """A delivered packet shows, mostly, whether the emergency that was claimed is real: 1 or -1."""
    found = np.zeros(channel.shape, np.int8)
    for e in range(channel.shape[0]):
        for k in range(channel.shape[1]):
            for m in range(channel.shape[2]):
                if sgus[e, k, m, EMERGENCIES] > 0 and channel[e, k, m] >= 0:
                    # A draw's low digits have no bearing on who won the tie.
                    mistaken = ties[e, k, m] * 2**20 % 1 < error
                    found[e, k, m] = 1 if (count[e, k, m, URGENT] > 0) != mistaken else -1
    return found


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
    accounts: Ints,
    delays: Ints,
) -> tuple[Floats, Floats]:
    """Send one packet on each channel, and return each neighbourhood's cost (equations 4 to 6)
    and its last SGU's part in that.

    `delays` counts sent packets by the stages that they waited.
    """
    cost, last = np.empty((2, *channel.shape[:2]))
    senders = np.empty(channel.shape[2], np.int64)
    for e in range(channel.shape[0]):
        for k in range(channel.shape[1]):
            total, sending = 0.0, 0
            for m in range(channel.shape[2]):
                urgent = count[e, k, m, URGENT] > 0
                backlog = count[e, k, m, URGENT] + count[e, k, m, REGULAR]
                waits = (backlog > 0) & (channel[e, k, m] < 0)
                weight = weights[m] + interruption * interrupted[e, k, m] + emergency * urgent
                total += weight * waits
                accounts[e, k, m, WAITED] += waits
                accounts[e, k, m, URGENT_WAITED] += urgent & waits
                accounts[e, k, m, BACKLOG] += backlog
                interrupted[e, k, m] = waits  # equation 15
                senders[sending] = m
                sending += (backlog > 0) ^ waits
            cost[e, k], last[e, k] = total, weight * waits
            for sender in range(sending):
                m = senders[sender]
                urgent = count[e, k, m, URGENT] > 0
                ring = URGENT if urgent else REGULAR
                place = head[e, k, m, ring]
                delay = stage - stamps[e, place, k, m, ring]
                count[e, k, m, ring] -= 1
                goes_on = (count[e, k, m, ring] > 0) & (place + 1 < stamps.shape[1])
                head[e, k, m, ring] = (place + 1) * goes_on
                delays[e, delay] += 1
                accounts[e, k, m, SENT] += 1
                accounts[e, k, m, URGENT_SENT] += urgent
                accounts[e, k, m, DELAY] += delay
                accounts[e, k, m, URGENT_DELAY] += delay * urgent
    return cost, last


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
            age = stage - stamps[e, (head[e, k, m, ring] + place) % stamps.shape[1], k, m, ring]
            delays[e, age] += 1
            ages[e, ring] += age
    return ages
