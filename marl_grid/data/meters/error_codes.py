"""Blank the numbers that meters write when they have no reading."""

import numpy as np

from marl_grid.data.table.columns import Block

# The ends of binary counters, and rows of nines. The decimal mark may stand anywhere in them.
_CODES = [
    *(2**bits - less for bits in (15, 16, 24, 31, 32) for less in (0, 1, 2)),
    *(10**digits - 1 for digits in range(3, 13)),
]
SUSPECT = 20  # times a file's median, from which such digits may be a code
IMPOSSIBLE = 100_000  # times its median, from which any number is


def some_values(blocks: list[Block]) -> np.ndarray:
    """The sizes of a sample from all over a file, without zeros and what may be codes."""
    blocks = blocks[:: len(blocks) // 9 + 1]
    some = (block.columns(slice(None, None, block.shape[1] // 8 + 1)) for block in blocks)
    sample = np.abs(np.concatenate([[], *(v.ravel()[:: v.size // 3001 + 1] for v in some)]))
    return sample[(sample > 0) & ~(_is_code(sample) & (sample > 30))]


def blank_error_codes(blocks: list[Block], sample: np.ndarray, volts: bool) -> int:
    """Returns how many there were."""
    usual, count = np.median(sample) if len(sample) else 1, 0
    suspect = 1.5 * usual if volts else max(SUSPECT * usual, 30)
    for block in blocks:
        size = np.abs(block.numbers)
        if (bad := size > suspect).any():
            high, impossible = size[bad], size[bad] > IMPOSSIBLE * max(usual, 0.1)
            # Among other readings of its size, 99.9 is a coincidence.
            real = high[~_is_code(high) & ~impossible].max(initial=0)
            bad[bad] = impossible | (_is_code(high) & (high > 2 * real))
        if volts:  # a phase that isn't connected, or a power cut
            bad |= block.numbers <= usual / 100
        if bad.any():
            count += block.count(bad)
            block.numbers = np.where(bad, np.nan, block.numbers)
    return count


def _is_code(sizes: np.ndarray) -> np.ndarray:
    return np.isin(np.round(sizes[:, None] * 10.0 ** np.arange(5), 1), _CODES).any(axis=1)
