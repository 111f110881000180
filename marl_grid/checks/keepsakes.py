"""What a component keeps outside of `state`, and so why it gives other results a second time."""

import pickle
import random
from contextlib import suppress
from functools import cached_property
from inspect import getattr_static, isfunction, isroutine
from types import ModuleType
from typing import Any

import numpy as np

from marl_grid.core.imports import is_ours

_GENERATORS = np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random


class Keepsakes:
    """What a component holds now outside of `state`: on itself, on its class and in globals."""

    def __init__(self, component: object) -> None:
        self._component = component
        self._before = {name: _digest(value) for name, value in _held(component).items()}

    def changed(self) -> dict[str, Any]:
        held = _held(self._component)
        return {name: own for name, own in held.items() if _digest(own) != self._before.get(name)}

    def gathered(self) -> list[str]:
        """Where it has put data since. A count of calls is none."""
        return [n for n, own in self.changed().items() if not isinstance(own, (int, *_GENERATORS))]

    def cause(self) -> str:
        """The cause and the remedy, going by what has changed since."""
        changed = self.changed()
        for name in (name for name, own in changed.items() if isinstance(own, _GENERATORS)):
            return f"It takes random numbers from {name}. Take them from `draws`"
        for name in changed:
            return f"It carries {name} from one call to the next. Keep all that changes in `state`"
        return (
            "Take all random numbers from `draws`, not from numpy, torch or `random`, and keep all "
            "that changes in `state`, not on `self`, on the class or in a global"
        )


def _held(component: object) -> dict[str, Any]:
    own = vars(component) | (getattr(component, "__pydantic_private__", None) or {})
    held: dict[str, Any] = {"`np.random`": np.random.get_bit_generator()} | {
        f"`self.{name}`": value
        for name, value in own.items()
        if not isinstance(getattr_static(type(component), name, None), cached_property)
    }
    for kind in type(component).__mro__:
        if is_ours(kind.__module__):
            break
        for name, value in vars(kind).items():
            if isfunction(value):
                used = value.__globals__.keys() & set(value.__code__.co_names)
                held |= {f"the global `{n}`": value.__globals__[n] for n in sorted(used)}
            elif not name.startswith(("__", "_abc")):
                held[f"`{kind.__name__}.{name}`"] = value
    code = type | ModuleType
    return {n: v for n, v in held.items() if not (isinstance(v, code) or isroutine(v))}


def _digest(value: object) -> int | None:
    with suppress(Exception):  # anything may fail to pickle, and is then not named
        return hash(pickle.dumps(value))
    return None
