"""Scoring equal rows once. Agents that an attack hasn't reached see the same in every replica of a
world, and at each budget."""

from collections.abc import Callable

import numpy as np

from marl_grid.core.arrays import Array, Floats, Ints
from marl_grid.core.jit import compiled


def once_each(score: Callable[[Floats], Array], rows: Floats) -> Array:
    """`score(rows)`, for float32 rows that don't affect each other's scores."""
    firsts, places = _distinct(rows.view(np.uint32))
    if len(firsts) == len(rows):
        return score(rows)
    return score(rows.take(firsts, axis=0)).take(places, axis=0)


@compiled
def _distinct(rows: Ints) -> tuple[Ints, Ints]:
    """Where each distinct row comes first, and each row's place among those."""
    firsts, places, count = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), 0
    table = np.full(4 * len(rows) + 1, -1, np.int32)
    for n, row in enumerate(rows):
        digest = np.uint32(0)
        for column in range(len(row)):
            digest = np.uint32(digest + np.uint32(row[column] * np.uint32(2 * column + 1)))
        slot = digest % len(table)
        for _ in range(8):  # after so many collisions it counts as new, which does no harm
            if table[slot] < 0:
                break
            other, differs = rows[firsts[table[slot]]], False
            for column in range(len(row)):
                differs |= row[column] != other[column]
            if not differs:
                break
            slot = (slot + 1) % len(table)
        else:
            table[slot] = -1
        if table[slot] < 0:
            table[slot], firsts[count] = count, n
            count += 1
        places[n] = table[slot]
    return firsts[:count], places
