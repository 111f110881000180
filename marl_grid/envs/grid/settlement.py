"""Who pays whom. The grid company stands between households, the auctioneer and its supplier.

Arrays are (episodes, households), unless they are totals for an episode.
"""

from typing import NamedTuple

import numpy as np

from marl_grid.core.arrays import Arrays, Bools, Floats

# Sums over the episode. `paid` is each household's cash out, of which `charges` is its part of
# common costs. `worth` is what its trades were worth to it, before payment.
HOUSEHOLDS = "paid", "charges", "worth"
TOTALS = "company", "supplier", "auctioneer", "inspectors"


class Slot(NamedTuple):
    used: Floats  # money: households' own load at the tariff
    billed: Floats  # the same, as reported
    owed: Floats  # for energy bought
    hidden: Floats  # share of that energy that the meter doesn't show
    earned: Floats  # for energy sold
    gains: Floats  # from trade, if all were paid
    losses: Floats  # the lines', at the tariff


def settle_slot(books: Arrays, slot: Slot, as_metered: bool) -> None:
    unpaid = slot.owed * slot.hidden * as_metered
    own = slot.billed + slot.owed - unpaid - slot.earned
    imbalance = (slot.used - slot.billed + unpaid).sum(axis=1) + slot.losses
    supplier, auctioneer = (
        slot.used.sum(axis=1) + slot.losses,
        (slot.owed - slot.earned).sum(axis=1),
    )
    books["worth"] += slot.gains + slot.owed - slot.earned
    books["hidden_today"] += slot.used - slot.billed + unpaid
    _transfer(books, own, imbalance * as_metered, supplier=supplier, auctioneer=auctioneer)


def settle_visits(
    books: Arrays, inspected: Bools, caught: Bools, fine: float, cost: float, shared: bool
) -> None:
    """A caught thief pays the fine and what it hid that day, which everybody gets back."""
    own = caught * (fine + books["hidden_today"].clip(min=0))
    visits = cost * inspected.sum(axis=1)
    books["hidden_today"] = np.zeros(own.shape)
    _transfer(books, own, (visits - own.sum(axis=1)) * shared, inspectors=visits)


def _transfer(books: Arrays, own: Floats, common: Floats, **outlays: Floats) -> None:
    charge = common[:, None] / own.shape[1]
    books["charges"] += charge
    books["paid"] += own + charge
    books["company"] += own.sum(axis=1) + common - sum(outlays.values())
    for name, amount in outlays.items():
        books[name] += amount
