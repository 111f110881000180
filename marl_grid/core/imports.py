"""Importing users' code by path, and asking first where a saved file names it."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from marl_grid.core.errors import InputError

_ALL = "*"
_trusted: ContextVar[frozenset[str]] = ContextVar("trusted", default=frozenset())
_saved: ContextVar[Path | None] = ContextVar("saved", default=None)
_imported: set[str] = set()  # import paths


@contextmanager
def trusting(everything: bool, *own_words: str) -> Iterator[None]:
    """Within the block, saved files may import the modules that the user's own words name."""
    named = {_ALL} if everything else set(re.findall(r"([\w.]+):\w", " ".join(own_words)))
    # What is read from a saved file is never the user's own word.
    with _trusted.set(_trusted.get() | (set() if _saved.get() else named)):
        yield


@contextmanager
def opening(saved: Path) -> Iterator[None]:
    """Within the block, import paths come from this run or policy, which may be a stranger's."""
    with _saved.set(saved):
        yield


def import_path(name: str, where: str) -> Any:
    """What `module:name` stands for."""
    module = name.partition(":")[0]
    guarded = _saved.get() and not _trusted.get() & {_ALL, module}
    if guarded and module not in sys.modules and not is_ours(module):
        raise _refusal(name)
    # An installed command, unlike `python`, doesn't look in the working folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        advice = ". Call marl_grid from the script that defines it" * (module == "__main__")
        raise InputError(f"{where}: can't import '{name}': {error}{advice}") from None
    if guarded and not _harmless(name, found):
        raise _refusal(name)
    _imported.add(name)
    return found


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "marl_grid"


def is_local(module: str) -> bool:
    """Whether this is an imported module of the user's own, and not an installed one."""
    package = module.partition(".")[0]
    if module not in sys.modules or is_ours(module) or package in sys.stdlib_module_names:
        return False
    return not _installed(Path(getattr(sys.modules[module], "__file__", None) or ""))


def local_file(module: str) -> Path | None:
    """The source of a module of the user's own, which a function may import only when it runs."""
    spec, folders, parts = None, None, module.split(".")
    if not module or is_ours(module) or parts[0] in sys.stdlib_module_names:
        return None
    for part in parts:
        if not (spec := PathFinder.find_spec(part, folders)):
            return None
        folders = list(spec.submodule_search_locations or ())
    file = Path((spec and spec.origin) or "")
    return file if file.suffix == ".py" and not _installed(file) else None


def _installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(file.parts))


def needed_by_workers(module: str) -> None:
    """Note the home of an object that was given without an import path."""
    _imported.add(module)


def user_modules() -> list[str]:
    """The files and folders behind import paths that aren't installed, for workers to get."""
    packages = {re.split("[.:]", name)[0] for name in _imported} - {"__main__"}
    modules = [sys.modules[name] for name in sorted(packages) if is_local(name)]
    return [str(next(iter(getattr(m, "__path__", [m.__file__])))) for m in modules]


def main_components() -> dict[str, Any]:
    """What import paths name in the user's script or notebook, which no worker can import."""
    names = {re.split("[.:]", name)[1] for name in _imported if name.startswith("__main__:")}
    return {name: found for name, found in vars(sys.modules["__main__"]).items() if name in names}


def _harmless(name: str, found: object) -> bool:
    """An environment's path is called, so `os:system` can't pass merely for being imported."""
    families = {kind.__module__.partition(".")[0] for kind in getattr(found, "__mro__", ())}
    if isinstance(found, type) and families & {"marl_grid", "pettingzoo"}:
        return True
    # A network that the user's own module holds has a library's class.
    model = hasattr(found, "state_dict") or hasattr(found, "predict")
    if model and not isinstance(found, type) and is_local(name.partition(":")[0]):
        return True
    return name.endswith(":parallel_env") or is_local(getattr(found, "__module__", None) or "")


def _refusal(name: str) -> InputError:
    return InputError(
        f"{_saved.get()}: would run the code of '{name}'. If you trust where it came from, add "
        "--trust (in Python, trust=True)."
    )
