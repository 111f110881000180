"""Attack and defend learning agents in a smart grid."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marl_grid.benchmarking.commands import benchmark
    from marl_grid.checks.commands import check_filter, check_simulation
    from marl_grid.core.arrays import Ratio
    from marl_grid.core.errors import InputError, TrainingError
    from marl_grid.core.features import Field
    from marl_grid.core.filter import Filter, Filtered
    from marl_grid.core.perturbation import Perturbation
    from marl_grid.core.player import Script
    from marl_grid.core.settings import Settings
    from marl_grid.core.simulation import Role, Simulation
    from marl_grid.core.threat import Surface, Threat
    from marl_grid.data.meters import read_meters
    from marl_grid.defenses.differentiable import DifferentiableFilter
    from marl_grid.detection.commands import detect
    from marl_grid.envs import parallel_env
    from marl_grid.envs.market.clearing import clear_auction
    from marl_grid.plan.config import Config
    from marl_grid.policies.policy import load_policy
    from marl_grid.policies.single_agent import SingleAgentEnv
    from marl_grid.power.files import read_feeder
    from marl_grid.reproduction.commands import reproduce
    from marl_grid.runs.commands import evaluate, resume, run, train

# Imported on first use: torch and Ray take seconds, and an environment needs neither.
_HOMES = {
    "Config": "plan.config",
    "DifferentiableFilter": "defenses.differentiable",
    "Field": "core.features",
    "Filter": "core.filter",
    "Filtered": "core.filter",
    "InputError": "core.errors",
    "Perturbation": "core.perturbation",
    "Ratio": "core.arrays",
    "Role": "core.simulation",
    "Script": "core.player",
    "Settings": "core.settings",
    "Simulation": "core.simulation",
    "SingleAgentEnv": "policies.single_agent",
    "Surface": "core.threat",
    "Threat": "core.threat",
    "TrainingError": "core.errors",
    "benchmark": "benchmarking.commands",
    "check_filter": "checks.commands",
    "check_simulation": "checks.commands",
    "clear_auction": "envs.market.clearing",
    "detect": "detection.commands",
    "evaluate": "runs.commands",
    "load_policy": "policies.policy",
    "parallel_env": "envs",
    "read_feeder": "power.files",
    "read_meters": "data.meters",
    "reproduce": "reproduction.commands",
    "resume": "runs.commands",
    "run": "runs.commands",
    "train": "runs.commands",
}
__all__ = [
    "Config",
    "DifferentiableFilter",
    "Field",
    "Filter",
    "Filtered",
    "InputError",
    "Perturbation",
    "Ratio",
    "Role",
    "Script",
    "Settings",
    "Simulation",
    "SingleAgentEnv",
    "Surface",
    "Threat",
    "TrainingError",
    "benchmark",
    "check_filter",
    "check_simulation",
    "clear_auction",
    "detect",
    "evaluate",
    "load_policy",
    "parallel_env",
    "read_feeder",
    "read_meters",
    "reproduce",
    "resume",
    "run",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'marl_grid' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"marl_grid.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
