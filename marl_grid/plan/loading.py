"""Reading a config from YAML, with dotted overrides."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from marl_grid.core.errors import InputError, suggest
from marl_grid.core.keys import leaves
from marl_grid.core.settings import parse, plain, user_path
from marl_grid.envs import simulation_class
from marl_grid.plan.config import STANDARD, Config
from marl_grid.plan.presets import presets

type Source = str | Path | dict[str, Any] | Config  # text is a YAML file's path or a preset's name
CONFIG = "config.yaml"  # in a run's folder
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1_000_000, 20, 100_000
_NAMED = "stages", "adversaries"  # lists whose items have names


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # PyYAML would let the last of two equal keys win in silence.
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


# YAML 1.1 takes 1e-3 and 2e6 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def load_config(source: Source, overrides: Sequence[str] = ()) -> Config:
    if isinstance(source, dict | Config):
        return configure(source, overrides, "config")
    if not isinstance(source, str | Path):
        raise InputError("a config is a YAML file's path, a preset's name, a dict or a Config")
    path = user_path(source)
    if not path.is_file():
        if str(source) not in presets():
            raise InputError(f"{source}: no such file or preset. {suggest(source, presets())}")
        path = presets()[str(source)]
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{source}: a config may have at most {MAX_BYTES:,} bytes")
    try:
        tree = _read_yaml(path.read_bytes(), str(source))
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{source}: should be a mapping with the keys env and stages")
    return configure(tree, overrides, str(source))


def configure(given: dict[str, Any] | Config, overrides: Sequence[str], source: str) -> Config:
    keys, tree = override_keys(overrides), plain(given)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not (key and equals):
            raise InputError(f"'{override}': an override is written KEY=VALUE, such as seed=3")
        if not text.strip():  # often an unset shell variable
            raise InputError(f"{key}: has no value. To clear a key, write {key}=null")
        assign(tree, key, text if text == "," else _read_yaml(text, key))
    config = parse_config(tree, source)
    for key in keys:
        if config.sweep and key in config.sweep.keys:
            raise InputError(f"{key}: is set by the sweep. Change or clear sweep instead.")
    return config


def override_keys(overrides: Sequence[str]) -> list[str]:
    if isinstance(overrides, str):
        raise InputError(f"overrides should be a list, such as [{overrides!r}]")
    return [override.partition("=")[0] for override in overrides]


def parse_config(tree: dict[str, Any], source: str) -> Config:
    try:
        return parse(Config, tree)
    except InputError as error:
        key, env = str(error).partition(": unknown key")[0], tree.get("env")
        with suppress(InputError):
            domain = simulation_class(env.get("name") if isinstance(env, dict) else env)
            if key in domain.settings_class.model_fields:
                error = InputError(f"{key}: unknown key. Did you mean 'env.{key}'?")
        raise InputError(f"{source}: {_name_stage(str(error), tree)}") from None


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def changes(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each key that differs. Stages and recipes go by their names."""
    was, now = (
        dict(leaves(tree | {key: {own["name"]: own for own in tree[key]} for key in _NAMED}))
        for tree in (old.model_dump(mode="json"), new.model_dump(mode="json"))
    )
    return {key: pair for key in was | now if (pair := (was.get(key), now.get(key)))[0] != pair[1]}


def _read_yaml(text: str | bytes, where: str) -> Any:
    try:
        tree = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{where}: is not YAML in UTF-8 ({str(error).splitlines()[0]})") from None
    except RecursionError:
        raise InputError(f"{where}: is nested more than {MAX_DEPTH} deep") from None
    values = 0

    def unshare(node: Any, depth: int) -> Any:
        """Copy what aliases share, so that an override changes one place only."""
        nonlocal values
        values += 1
        if depth > MAX_DEPTH or values > MAX_VALUES:
            raise InputError(f"{where}: has over {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if isinstance(node, dict):
            return {key: unshare(value, depth + 1) for key, value in node.items()}
        return [unshare(item, depth + 1) for item in node] if isinstance(node, list) else node

    return unshare(tree, 0)


def assign(tree: Any, key: str, value: Any) -> None:
    *path, last = key.split(".")
    if path[:1] == ["sweep"] and len(path) > 2:  # a sweep's own keys have dots in them
        path, last = path[:2], ".".join([*path[2:], last])
    node = tree
    for part in path:
        place = _place(node, part, key)
        child = node[place] if isinstance(node, list) else node.get(place)
        if child is None:
            child = {}
        elif isinstance(child, str):  # a component given by its name alone
            child = {"name": child}
        elif not isinstance(child, dict | list):
            raise InputError(f"{key}: '{part}' is a single value, and has no keys")
        if node is tree and part == "adversaries" and "name" in child:
            child = [child]
        node[place] = child
        node = child
    # The standard suite's attacks aren't known yet.
    suite = STANDARD in str(tree.get("adversaries"))
    if path == ["attacks"] and value is None and last not in node and not suite:
        raise InputError(f"{key}: there is no such attack to remove. {suggest(last, node)}")
    if len(path) == 1 and path[0] in _NAMED and isinstance(value, dict) and isinstance(node, list):
        with suppress(InputError):
            node[_place(node, last, key)] = value
            return
        node.append({"name": last} | value)
        return
    node[_place(node, last, key)] = value


def _place(node: Any, part: str, key: str) -> Any:
    """In a list, an item goes by its name or its index."""
    if isinstance(node, dict):
        return part
    names = [str(item.get("name") if isinstance(item, dict) else item) for item in node]
    if part.isdecimal() and int(part) < len(node):
        return int(part)
    if part not in names:
        raise InputError(f"{key}: the list has no item '{part}'. {suggest(part, names)}")
    return names.index(part)


def _name_stage(message: str, tree: dict[str, Any]) -> str:
    """Turn `stages.2.steps` into `stages.attacker.steps`, as users write it."""

    def name(match: re.Match[str]) -> str:
        stage = tree["stages"][int(match[1])]
        return f"stages.{stage.get('name', match[1])}" if isinstance(stage, dict) else match[0]

    message = re.sub(r"^seed\.\d+", "seed", message)
    return re.sub(r"^stages\.(\d+)", name, message)
