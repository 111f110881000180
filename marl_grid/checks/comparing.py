"""Whether two plays of the same episodes came out the same."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marl_grid.core.arrays import Array, Arrays

Trace = Sequence[Arrays]  # what came out in each step, by name


def snapshot(value: Any) -> Any:
    """A copy of the arrays and containers in it, which later writes don't reach."""
    if isinstance(value, Mapping):
        return {name: snapshot(part) for name, part in value.items()}
    if isinstance(value, list | tuple | deque):
        return [snapshot(part) for part in value]
    if hasattr(value, "detach"):  # a tensor
        value = value.detach().cpu().numpy()
    return value.copy() if isinstance(value, np.ndarray) else value


def altered(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first entry that was added, removed or written to since the snapshot."""
    for name in {**before, **now}:
        if name not in before or name not in now or not _equal(before[name], snapshot(now[name])):
            return name
    return None


def difference(first: Trace, second: Trace) -> str | None:
    """In words, where they first differ by more than rounding. What one lacks is skipped."""
    for step, (one, other) in enumerate(zip(first, second, strict=False)):
        for name in one:
            if name in other and not _close(one[name], other[name]):
                return f"{name} in step {step}"
    return None


def rows_of(trace: Trace, rows: Sequence[int]) -> list[Arrays]:
    return [{name: values[list(rows)] for name, values in step.items()} for step in trace]


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return altered(one, other) is None
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_equal, one, other, strict=True))
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one.shape == other.shape and one.tobytes() == other.tobytes()
    return one is other


def _close(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    if "f" not in (one.dtype.kind, other.dtype.kind):
        return one.dtype == object or np.array_equal(one, other)
    # A sum in float32 errs by a share of its largest terms, however small it comes out.
    size = np.abs(one[np.isfinite(one)].astype(float)).max(initial=0.1)
    return np.allclose(one, other, rtol=0, atol=1e-5 * size, equal_nan=True)
