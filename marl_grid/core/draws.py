"""Random numbers that depend on a key alone, never on what was drawn before.

An episode therefore sees the same world in any batch, on any worker and under any attack.
"""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numba import njit

from marl_grid.core.arrays import Floats, Ints
from marl_grid.core.jit import compiled


@lru_cache(maxsize=2**15, typed=True)  # every batch asks for each step's streams again
def derive(*labels: object) -> int:
    """A 63-bit seed from labels, the same in every process."""
    digest = blake2b("/".join(map(str, labels)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


class Draws(NamedTuple):
    """One stream of random numbers for each episode of a batch."""

    key: int
    episodes: Ints

    def stream(self, *labels: object) -> Draws:
        """An independent stream. Asking twice for the same labels gives the same numbers."""
        return Draws(derive(self.key, *labels), self.episodes)

    def uniform(self, *shape: int) -> Floats:
        """Uniform on (0, 1), with shape (episodes, *shape)."""
        out = np.empty((len(self.episodes), *shape))
        _fill(self.key, self.episodes, out.reshape(len(out), -1))
        return out

    def integers(self, bound: int, *shape: int) -> Ints:
        """Uniform on 0 to `bound` - 1."""
        return (self.uniform(*shape) * bound).astype(np.int64)

    def normal(self, *shape: int) -> Floats:
        radius = np.sqrt(-2 * np.log(self.stream("radius").uniform(*shape)))
        return radius * np.cos(2 * np.pi * self.uniform(*shape))


_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@njit(inline="always")
def _mix(word: np.uint64) -> np.uint64:
    """SplitMix64's output function."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@njit(inline="always")
def _uniform(counter: np.uint64) -> float:
    return (np.int64(_mix(counter) >> np.uint64(12)) + 0.5) * 2.0**-52


@njit(inline="always")
def another(drawn: float, index: int) -> float:
    """Further uniform numbers from one that was drawn, for compiled loops that need a few more."""
    return _uniform(_mix(np.uint64(drawn * 2.0**52)) + np.uint64(index + 1) * _GAMMA)


@compiled
def _fill(key: int, episodes: Ints, out: Floats) -> None:
    for row in range(out.shape[0]):
        counter = _mix(np.uint64(key) + np.uint64(episodes[row]) * _GAMMA)
        for column in range(out.shape[1]):
            counter += _GAMMA
            out[row, column] = _uniform(counter)
