"""Checked settings, and components that a config names."""

import os
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError, PydanticSerializationError

from marl_grid.core.arrays import Array, Arrays, read_only
from marl_grid.core.contents import content_digest
from marl_grid.core.errors import InputError, suggest
from marl_grid.core.imports import is_ours
from marl_grid.core.objects import name_of, resolve, snapshot

# A component in a config: its name, or a mapping of `name` and its settings. In Python, a class
# or an object may stand for the name.
Spec = Annotated[
    dict[str, Any],
    BeforeValidator(lambda spec: {"name": spec} if isinstance(spec, str) else plain(spec)),
]


def user_path(path: str | Path) -> Path:
    # Unlike Path.expanduser, this leaves an unknown user's `~name` for the caller's own error.
    return Path(os.path.expanduser(path))  # noqa: PTH111


# Absolute, so that a run's config finds the file from any folder.
File = Annotated[Path, AfterValidator(lambda path: user_path(path).absolute())]
T = TypeVar("T")
# A list, which may be written as its only item.
Several = Annotated[
    list[T],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str | Path | int | float) else given or []
    ),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    # Of an environment's settings, by dotted key: those that a defense may choose, and those that
    # only shape training, as a learning rate does, and leave the system as it is.
    operator_keys: ClassVar[tuple[str, ...]] = ()
    training_only: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _refuse_slips(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            if key not in cls.model_fields:
                context = {"key": key, "hint": suggest(key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
            # YAML reads yes and off as booleans, which pydantic would take for 1 and 0.
            items = value if isinstance(value, list) else [value]
            if any(isinstance(item, bool) for item in items) and not _takes_booleans(
                cls.model_fields[key].annotation
            ):
                raise PydanticCustomError("boolean", "can't be true or false", {"key": key})
        return given


def _takes_booleans(annotation: Any) -> bool:
    return annotation in (bool, Any) or any(map(_takes_booleans, get_args(annotation)))


class Component(Settings):
    """Something that a config picks by name or import path. Its fields are its settings."""

    name: str = ""

    @property
    def is_users(self) -> bool:
        """The chain checks what users' components do. Ours are tested, and spared that time."""
        return ":" in self.name or not (self.name or is_ours(type(self).__module__))

    def handed(self, arrays: Mapping[str, Array]) -> Arrays:
        """Observations share memory with the simulation's state, so a write would corrupt it."""
        return read_only(arrays) if self.is_users else dict(arrays)


def parse[S: Settings](kind: type[S], given: object, where: str = "") -> S:
    """Check settings, and name the first wrong one by its dotted key under `where`."""
    try:
        return kind.model_validate(given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        path = [where, *map(str, error["loc"])]
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] in ("unknown_key", "boolean"):
            path.append(str(error["ctx"]["key"]))
        elif error["type"] in ("model_type", "dict_type"):
            message = f"should be a mapping of keys to values, not {error['input']!r:.80}"
        elif error["type"] not in ("missing", "value_error"):
            message = f"{message.removeprefix('Input ')}, not {error['input']!r:.80}"
        key = ".".join(filter(None, path))
        raise InputError(f"{key}: {message}" if key else message) from None


def plain(node: Any) -> Any:
    """A copy of nested settings, with a name and settings in place of each class or object."""
    if isinstance(node, Settings) and not isinstance(node, Component):
        node = {key: getattr(node, key) for key in type(node).model_fields}
    if isinstance(node, list | tuple):
        return list(map(plain, node))
    if not isinstance(node, Mapping):
        return _spec_of(node) if _is_object(node) else node
    own = {key: value if key in ("name", "path") else plain(value) for key, value in node.items()}
    if _is_object(own.get("path")):  # what makes a PettingZoo environment
        own["path"] = name_of(own["path"])
    return _spec_of(own.pop("name")) | own if _is_object(own.get("name")) else own


def _is_object(value: object) -> bool:
    return callable(value) or (hasattr(value, "__dict__") and not isinstance(value, Path | Enum))


def _spec_of(thing: Any) -> dict[str, Any]:
    """An instance that its class can make again from its settings needn't be held."""
    kind, component = type(thing), isinstance(thing, Component)
    if not (component or hasattr(kind, "settings_class")):  # as a simulation has
        return {"name": name_of(thing)}
    settings = settings_of(thing)
    with suppress(Exception):  # it may have a constructor of its own
        if component:
            same = _state(kind(**settings)) == _state(thing)
        else:
            twin, parts = kind(kind.settings_class(**settings)), vars(thing).keys() - {"settings"}
            same = all(
                content_digest(getattr(twin, n)) == content_digest(vars(thing)[n]) for n in parts
            )
        if same:
            ours = component and is_ours(kind.__module__) and thing.name
            return {"name": ours or name_of(kind), **settings}
    return {"name": name_of(thing), **settings}


def _state(component: Component) -> str:
    return content_digest([vars(component) | {"name": ""}, component.__pydantic_private__])


def settings_of(thing: Any) -> dict[str, Any]:
    """Those of a component or a simulation, as a config has them."""
    settings = thing if isinstance(thing, Component) else getattr(thing, "settings", None)
    if not isinstance(settings, Settings):
        return {}
    try:
        return settings.model_dump(mode="json", exclude={"name"})
    except PydanticSerializationError as error:
        raise InputError(
            f"{type(thing).__name__}: has a setting that YAML can't hold ({error}). Keep that in "
            "a private attribute, whose name starts with _."
        ) from None


def instance_named(spec: Mapping[str, Any], where: str) -> Any:
    """A copy of the instance that a spec names, or None if it names a class."""
    if ":" not in spec["name"] or isinstance(found := resolve(spec["name"], where), type):
        return None
    own = settings_of(found) | {"name": spec["name"]}
    for key in (key for key, value in spec.items() if key not in own or own[key] != value):
        raise InputError(
            f"{where}.{key}: can't be set, since {spec['name']} is an object with a state of its "
            "own. Set it on the object, or give its class."
        )
    return snapshot(found)


def find[T](
    name: object, bases: tuple[type[T], ...], known: Mapping[str, str], where: str
) -> type[T]:
    """The class behind a built-in name, or behind a user's such as `my_file:MyFilter`."""
    if not isinstance(name, str):
        raise InputError(f"{where}: needs a name. {suggest('', known)}")
    if name not in known and ":" not in name:
        raise InputError(
            f"{where}: unknown name '{name}'. {suggest(name, known)} "
            "Your own class is written module:Class."
        )
    found = resolve_name(known[name]) if name in known else resolve(name, where)
    if not issubclass(found := found if isinstance(found, type) else type(found), bases):
        kinds = " or ".join(base.__name__ for base in bases)
        raise InputError(f"{where}: '{name}' is not a subclass of {kinds}")
    if missing := getattr(found, "__abstractmethods__", None):
        raise InputError(f"{where}: '{name}' doesn't define {', '.join(sorted(missing))}")
    return found


def build[C: Component](
    spec: Mapping[str, Any], base: type[C], known: Mapping[str, str], where: str
) -> C:
    kind = find(spec.get("name"), (base,), known, where)
    if (given := instance_named(spec, where)) is not None:
        return given.model_copy(update={"name": spec["name"]})
    return parse(kind, dict(spec), where)


def merged(base: Any, changes: Any) -> Any:
    """Nested settings, with those in `changes` in place of the base's."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted keys. A list is one value."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        inner = isinstance(value, dict) and value
        flat |= {f"{key}.{k}": v for k, v in dotted(inner).items()} if inner else {key: value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `dotted`."""
    settings: dict[str, Any] = {}
    for key, value in flat.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = merged(settings, value)
    return settings
