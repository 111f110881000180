"""Digests of settings, data files and users' code. Equal keys mean the same work."""

import ast
import hashlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import resolve_name as absolute_name
from pathlib import Path
from symtable import symtable
from typing import Any

from marl_grid.core.contents import content_digest
from marl_grid.core.imports import import_path, is_ours, local_file
from marl_grid.core.objects import held, is_policy, policy_in

DIGEST = "sha256:"  # before a file's, where that stands for its path
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_IMPORTS = ast.Import, ast.ImportFrom
_taken: ContextVar[dict[str, str] | None] = ContextVar("taken", default=None)


def key_of(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def installation_digest() -> str:
    """This package's source, and the version of every library."""
    libraries = sorted(
        {own.name for folder in sys.path for own in Path(folder).glob("*.dist-info")}
    )
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return key_of([hashlib.sha256(file.read_bytes()).hexdigest() for file in files], libraries)


def leaves(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The single values in nested mappings and lists, by their dotted keys."""
    if not isinstance(node, dict | list | tuple):
        yield key, node
        return
    for name, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from leaves(child, f"{key}.{name}".lstrip("."))


def file_digests(settings: Any) -> dict[str, str]:
    """The SHA-256 of each file that these settings name, by its path."""
    return {
        str(value): _file_digest(Path(value)) for _, value in leaves(settings) if _is_file(value)
    }


def replaced(node: Any, change: Callable[[str], str]) -> Any:
    """Nested settings, with each text among their values changed."""
    if isinstance(node, dict):
        return {key: replaced(value, change) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [replaced(item, change) for item in node]
    return change(node) if isinstance(node, str) else node


def without_paths(settings: Any, digests: Mapping[str, str]) -> Any:
    """Settings with each file's digest in place of its path, which may hold an account number."""

    def hidden(text: str) -> str:
        secret = text in digests or Path(text).is_absolute()
        return DIGEST + digests.get(text, key_of(text)) if secret else text

    return replaced(settings, hidden)


def code_digests(settings: Any) -> dict[str, str]:
    """The present source of each imported `module:name` that these settings name."""
    names = {
        value
        for key, value in leaves(settings)
        if key.rpartition(".")[2] in ("name", "path") and isinstance(value, str) and ":" in value
    }
    return {name: digest for name in sorted(names) if (digest := code_digest(name))}


def code_digest(name: str) -> str | None:
    """With the weights, for a policy or an object that was given."""
    module, _, attribute = name.partition(":")
    if (found := held(name)) is not None:
        return _contents(name, found)
    if module not in sys.modules or is_ours(module):
        return None
    try:
        found = import_path(name, name)
        source = _code_digest(_Same(found), module, attribute.partition(".")[0])
        if isinstance(found, type) and not is_policy(found):
            return source or _live_digest(found, module)
        return key_of(source, _contents(name, found))
    except AttributeError, ValueError:  # it has been removed or isn't trusted, so nothing runs it
        return None


@contextmanager
def steady_digests() -> Iterator[None]:
    """Digest each object once in the block, since even a policy that counts its calls changes."""
    with _taken.set({}):
        yield


def edited(then: Mapping[str, str]) -> list[str]:
    """In words, the components in use whose source has changed since these digests were taken."""
    return [
        f"The code of {name}"
        for name, digest in then.items()
        if code_digest(name) not in (None, digest)
    ]


def _contents(name: str, found: Any) -> str:
    if (taken := _taken.get()) is None:
        taken = {}
    if name not in taken:
        taken[name] = content_digest(policy_in(found) if is_policy(found) else found)
    return taken[name]


class _Same:
    """Lets any object be a cache's key, by its identity."""

    def __init__(self, found: object) -> None:
        self.found = found

    def __hash__(self) -> int:
        return id(self.found)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.found is self.found


def _is_file(value: object) -> bool:
    # Another environment's arguments are plain text, paths included.
    named = isinstance(value, Path) or (isinstance(value, str) and "." in value)
    return named and os.path.isfile(str(value))  # noqa: PTH113


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _read_digest(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _read_digest(path: Path, *stamps: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _code_digest(found: _Same, module: str, name: str) -> str | None:
    """Cached by the object, so that it stays that of the code that runs until that is reloaded."""
    try:
        file = Path(inspect.getfile(sys.modules[module]))
        return key_of(list(_statements(module, file, {name}, {module})))
    except OSError, TypeError, SyntaxError, ImportError:
        return None


def _live_digest(found: Any, module: str) -> str:
    """A notebook has no file, but it keeps the text of each function. A cell may replace a helper
    or a constant at any time, so this follows the names that they read now."""
    parts, texts = [found], list[object]()
    for part in parts:
        reads: Iterable[Any] = ()
        if inspect.isclass(part):
            reads = (v for k in part.__mro__ if k.__module__ == module for v in vars(k).values())
        elif inspect.isfunction(part):
            texts.append(_function_source(part))
            reads = inspect.getclosurevars(part).globals.values()
            texts += [value for value in reads if isinstance(value, int | float | str | tuple)]
        own = (v for v in reads if callable(v) and getattr(v, "__module__", None) == module)
        parts += [value for value in own if not any(value is known for known in parts)]
    return key_of(texts)


def _function_source(function: Any) -> object:
    with suppress(OSError):
        return inspect.getsource(function)
    return function.__code__.co_code


def _statements(module: str, file: Path, wanted: set[str], seen: set[str]) -> Iterator[str]:
    """What these names (or all) rest on in a module, and the user's own modules that it imports.

    Comments, layout and statements that nothing here needs are left out, so that adding a second
    filter to a file, or changing what a script runs, doesn't outdate the first.
    """
    body = ast.parse(file.read_bytes()).body
    imported = {name for s in body if isinstance(s, _IMPORTS) for name in _bound(s)}
    kept, used = [] if wanted else body, {*wanted, "*"}
    while more := [
        s for s in body if s not in kept and (_bound(s) | _changed(s) - imported) & used
    ]:
        kept += more
        used.update(*map(_read, more))
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for statement in (s for s in body if s in kept):
        if not isinstance(statement, _IMPORTS):
            yield ast.unparse(statement)
        for node in (node for node in ast.walk(statement) if isinstance(node, _IMPORTS)):
            origin = "." * getattr(node, "level", 0) + (getattr(node, "module", "") or "")
            for alias in node.names:
                if wanted and node is statement and _alias(alias) not in used:
                    continue
                yield f"{_alias(alias)}={origin}:{alias.name}"
                base = origin and absolute_name(origin, package)
                for other in (base, f"{base}.{alias.name}".lstrip(".")):
                    if other not in seen and (found := local_file(other)):
                        seen.add(other)
                        yield from _statements(other, found, set(), seen)


def _alias(alias: ast.alias) -> str:
    return (alias.asname or alias.name).partition(".")[0]


def _bound(node: ast.AST) -> set[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.alias():
            return {_alias(node)}
        case (
            ast.Name(ctx=ast.Store())
            | ast.Attribute(ctx=ast.Store())
            | ast.Subscript(ctx=ast.Store())
        ):
            return _names(node)
    return set().union(*map(_bound, ast.iter_child_nodes(node)))


def _changed(statement: ast.stmt) -> set[str]:
    """As `TABLE.update(…)` changes `TABLE`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner))):
            return _names(owner)
    return set()


def _read(statement: ast.stmt) -> set[str]:
    """Without a function's own variables, whose names a script may have too."""
    if not isinstance(statement, _DEFINITIONS):
        return _names(statement)
    tables, names = [symtable(ast.unparse(statement), "", "exec")], set()
    for table in tables:
        tables += table.get_children()
        classes = table.get_type() == "class"  # `limit = limit` there reads the module's
        names |= {
            s.get_name()
            for s in table.get_symbols()
            if s.is_global() or (classes and s.is_referenced())
        }
    return names


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
