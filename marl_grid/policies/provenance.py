"""Where a lineup was made, and how that differs from where it plays."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from marl_grid.core.errors import InputError, suggest
from marl_grid.core.keys import DIGEST, file_digests, key_of, without_paths
from marl_grid.core.settings import dotted, merged, nested
from marl_grid.envs import make_simulation


@dataclass(frozen=True)
class Origin:
    key: str = ""  # of the stage that made it. Format 1 has none.
    budgets: tuple[float, float] = (0.0, 0.0)  # the least and the most that it played at
    code: dict[str, str] = field(default_factory=dict)  # import path -> digest, as it ran
    # The settings under which each defending role learned, and each stage fitted its filters.
    trained_in: dict[str, dict[str, Any]] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # digests of those that its components read


class Environment:
    """A simulation, with the settings that made it."""

    def __init__(self, spec: Mapping[str, Any], known: dict[str, Environment]) -> None:
        self.name, self.simulation, self._known = spec.get("name"), make_simulation(spec), known
        settings = self.simulation.settings
        self.settings = {"name": self.name, **settings.model_dump(mode="json")}
        self.files = file_digests(settings.model_dump())
        self.public = without_paths(self.settings, self.files)  # what policies and reports hold
        # Without defaults, so that a release that adds a setting changes no key.
        chosen = settings.model_dump(mode="json", exclude_defaults=True)
        self.chosen = without_paths({"name": self.name, **chosen}, self.files)
        self.checked: set[str] = set()  # users' components that have passed their checks in it

    @classmethod
    def of(cls, spec: Mapping[str, Any], known: dict[str, Environment]) -> Environment:
        """`known` holds those that were made before, since making one may read a large file."""
        if (key := key_of(spec)) not in known:
            made = cls(spec, known)
            known[key] = known.setdefault(key_of(made.settings), made)
        return known[key]

    def other(self, spec: Mapping[str, Any]) -> Environment:
        return Environment.of(spec, self._known)

    def changed(self, changes: Mapping[str, Any]) -> Environment:
        return self.other(merged(self.settings, dict(changes))) if changes else self

    def operated(self, operator: Mapping[str, Any]) -> Environment:
        """Under a defense's own settings, which go by dotted keys."""
        allowed = self.simulation.settings.operator_keys
        for key in operator:
            if not _among(key, allowed):
                raise InputError(f"'{key}' isn't the operator's to set. {suggest(key, allowed)}")
        return self.changed(nested(operator))

    def differences(self, *others: Mapping[str, Any]) -> dict[str, str]:
        """The keys in which those `public` settings make another system, with their values."""
        now, chosen = dotted(self.public), dotted(self.chosen)
        found: dict[str, set[str]] = defaultdict(set)
        for then in map(dotted, others):
            if then["name"] != self.name:
                found["name"].add(then["name"])
                continue
            for key in then | chosen:
                value = then.get(key)
                if value != now.get(key) and not _among(
                    key, self.simulation.settings.training_only
                ):
                    found[key].add("other data" if DIGEST in str(value) else str(value))
        return {key: " and ".join(sorted(values)) for key, values in found.items()}


def _among(key: str, keys: Sequence[str]) -> bool:
    return f"{key}.".startswith(tuple(f"{own}." for own in keys))
