"""A digest of what a user's object holds now: its code, its settings and its weights."""

import hashlib
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from logging import Logger
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from marl_grid.core.imports import is_local

_PLAIN = type(None), int, float, complex, str, bytes, np.generic
# Using these changes them, and leaves the object as it was.
_PASSING = random.Random, np.random.Generator, np.random.RandomState, Logger
_METHODS = FunctionType, staticmethod, classmethod, property, cached_property


def content_digest(thing: object) -> str:
    """Unlike that of a pickle, it is the same in every process."""
    digest, waiting = hashlib.sha256(), [thing]
    seen: dict[int, tuple[int, object]] = {}  # holding each keeps its id from being used again
    while waiting:
        part = waiting.pop()
        if isinstance(part, _PLAIN):
            digest.update(f"{part!r},".encode())
        elif isinstance(part, np.ndarray) and not part.dtype.hasobject:
            digest.update(f"{part.dtype}{part.shape}".encode() + part.tobytes())
        elif isinstance(part, tuple):  # whether equal ones are one object is an accident
            waiting += [*part, len(part)]
        elif id(part) in seen:
            waiting.append(seen[id(part)][0])
        else:
            seen[id(part)] = len(seen), part
            waiting.append(tuple(_parts(part)))
    return digest.hexdigest()[:32]


def is_torch(thing: object, kind: str) -> bool:
    """Whether it is a `Tensor` or a `Module`, without the seconds that importing torch takes."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(thing, getattr(torch.nn if kind == "Module" else torch, kind)))


def _parts(thing: Any) -> Iterator[object]:
    if isinstance(thing, list):
        yield from thing
    elif type(thing) is dict:
        yield from thing.items()
    elif isinstance(thing, set | frozenset):
        yield from sorted(map(content_digest, thing))
    elif isinstance(thing, type):
        yield from _class_parts(thing)
    elif isinstance(thing, FunctionType):
        yield from _function_parts(thing)
    elif isinstance(thing, CodeType):
        yield from (thing.co_code, thing.co_names, thing.co_consts)
    elif isinstance(thing, MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, _METHODS):
        yield from (getattr(thing, name, None) for name in ("__func__", "fget", "func"))
    elif isinstance(thing, ModuleType):
        yield thing.__name__
    elif is_torch(thing, "Tensor"):
        values = thing.detach().cpu().to_dense()
        yield (values.double() if values.is_floating_point() else values).numpy()
    elif is_torch(thing, "Module"):
        yield from (type(thing), dict(thing.state_dict()))
        # A library's helpers, such as its optimizer or its last distribution, aren't the policy.
        yield from ((n, v) for n, v in vars(thing).items() if n != "training" and _is_setting(v))
    elif not isinstance(thing, _PASSING):
        yield type(thing)
        try:
            reduced = thing.__reduce_ex__(4)
        except Exception:  # a lock, a file or a session, which has nothing to show
            return
        pieces = [reduced] if isinstance(reduced, str) else reduced[1:]
        yield from (tuple(piece) if isinstance(piece, Iterator) else piece for piece in pieces)


def _is_own(module: str | None) -> bool:
    return module == "__main__" or module not in sys.modules or is_local(str(module))


def _is_setting(value: object) -> bool:
    data = isinstance(value, (*_PLAIN, np.ndarray, list, tuple, Mapping))
    return data or is_torch(value, "Tensor") or callable(value) or _is_own(type(value).__module__)


def _class_parts(kind: type) -> Iterator[object]:
    yield kind.__qualname__
    if not _is_own(kind.__module__):
        return
    yield kind.__bases__
    for name, value in vars(kind).items():
        # What Python and pydantic keep there is filled in as the class is used.
        own = not name.startswith(("__", "_abc_"))
        if own or (isinstance(value, _METHODS) and not name.startswith("__annotate")):
            yield name, value
    if issubclass(kind, BaseModel):
        for name, field in (kind.model_fields | kind.__private_attributes__).items():
            yield name, field.default, field.default_factory


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield function.__qualname__
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
    if not _is_own(function.__globals__.get("__name__")):
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names, scopes = dict.fromkeys(_names(function.__code__)), [function.__globals__]
    for scope in scopes:  # with those of the user's modules, for `helpers.WEIGHTS`
        for value in (scope[name] for name in names if name in scope):
            yield value
            own = isinstance(value, ModuleType) and _is_own(value.__name__)
            if own and not any(vars(value) is known for known in scopes):
                scopes.append(vars(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
