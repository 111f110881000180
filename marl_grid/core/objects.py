"""Users' objects behind names. Configs and saved runs hold only the name, and workers get the
object through memory, so that no pickle is ever on disk."""

import pickle
import re
import secrets
import sys
from contextlib import ExitStack, nullcontext, suppress
from copy import deepcopy
from functools import cache
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from marl_grid.core.contents import content_digest, is_torch
from marl_grid.core.errors import InputError, located
from marl_grid.core.imports import import_path, is_local, needed_by_workers

_HELD = "object:"  # in place of a module, for what no import path leads to
_PROCESS = secrets.token_hex()  # shared by forked copies, which have the objects too
_held: dict[str, Any] = {}
_policies: set[str] = set()  # import paths
_received: dict[str, bytes | str] = {}  # in a worker: each object, or why it couldn't be sent


class Parcel(NamedTuple):
    sender: str
    objects: dict[str, bytes | str]


def name_of(thing: Any) -> str:
    """Its import path if it has one, and else a name under which it is held as it is now."""
    home = getattr(thing, "__module__", None) or ""
    if isinstance(thing, type | FunctionType) and home in sys.modules:
        with suppress(AttributeError, ValueError):
            if resolve_name(path := f"{home}:{thing.__qualname__}") is thing:
                return path
    label = re.sub(r"\W", "", getattr(thing, "__name__", type(thing).__name__))
    thing = snapshot(_acting_part(thing))
    _held[name := f"{_HELD}{label}_{content_digest(thing)[:12]}"] = thing
    needed_by_workers(home)
    return name


def held(name: str) -> Any:
    """The object that this process was given under a name, if any."""
    if name not in _held and name in _received:
        if isinstance(content := _received[name], str):
            raise InputError(f"{name}: can't be sent to a worker ({content}). Set parallel=1.")
        _held[name] = pickle.loads(content)
    return _held.get(name)


def resolve(name: str, where: str) -> Any:
    """What a user's name stands for: an object that was given, or one that is imported."""
    if (found := held(name)) is not None:
        return found
    if name.startswith(_HELD):
        label = name.removeprefix(_HELD).rpartition("_")[0]
        raise InputError(
            f"{where}: needs the Python object '{label}' that the run was given, and this process "
            f"doesn't have it ({name}). A run saves no code. Open it where it was made, or put "
            "the object into a module and run with its name, module:name."
        )
    return import_path(name, where)


def is_policy(found: Any) -> bool:
    """Whether it maps observations to actions, or is the class of something that does."""
    kind = found if isinstance(found, type) else type(found)
    # A filter can be called too.
    if any(base.__module__ == "marl_grid.core.settings" for base in kind.__mro__):
        return False
    return any(name in vars(base) for base in kind.__mro__ for name in ("__call__", "predict"))


def policy_named(name: str, where: str) -> Any:
    found = resolve(name, where)
    _policies.add(name)
    with located(name):
        return policy_in(found)


def policy_in(found: Any) -> Any:
    """What acts: the object, an instance of the class, or the network of a model."""
    return _acting_part(_instance(found) if isinstance(found, type) else found)


def snapshot[T](thing: T) -> T:
    """A copy. What holds a file or a session can't have one, and stands for itself."""
    try:
        with _detaching() if "torch" in sys.modules else nullcontext():
            return deepcopy(thing)
    except Exception as error:
        if is_torch(thing, "Module"):
            raise InputError(f"a {type(thing).__name__} can't be copied: {error}") from None
        return thing


def parcel(*names: str) -> Parcel:
    """These objects, or all. Imported policies go too: a worker that imported them again would
    lack the weights that they have by now."""
    objects: dict[str, bytes | str] = {}
    for name in names or {*_held, *_policies, *_received}:
        if name in _received:
            objects[name] = _received[name]
            continue
        home = name.partition(":")[0]
        try:
            with ExitStack() as stack:
                if name not in _held and is_local(home):
                    cloudpickle.register_pickle_by_value(sys.modules[home])
                    stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[home])
                thing = _held[name] if name in _held else policy_in(resolve_name(name))
                objects[name] = cloudpickle.dumps(thing)
        except Exception as error:  # it matters only to a worker that needs it and can't import it
            if name in _held:
                objects[name] = str(error)
    return Parcel(_PROCESS, objects)


def receive(sent: Parcel) -> None:
    if sent.sender != _PROCESS:
        for name, content in sent.objects.items():
            if _received.get(name) != content:  # one of Ray's workers may serve several runs
                _received[name] = content
                _held.pop(name, None)


def _acting_part(thing: Any) -> Any:
    """A Stable-Baselines3 model also holds its environment, its buffers and its logger."""
    policy = getattr(thing, "policy", None)
    model = hasattr(thing, "predict") and hasattr(thing, "learn") and hasattr(policy, "predict")
    return policy if model and is_torch(policy, "Module") else thing


@cache
def _instance(kind: type) -> Any:
    """Once, and seeded, since a new network's weights are random."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            return kind()
        except TypeError as error:
            raise InputError(f"needs arguments, so name an instance of it: {error}") from None


def _detaching() -> Any:
    """Torch refuses to copy the outputs that a module may keep from its last training step."""
    import torch

    class Detaching(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
                return args[0].detach().clone()
            return func(*args, **kwargs or {})

    return Detaching()
