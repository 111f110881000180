"""The meter fleet's standard attacks."""

from typing import Any

from marl_grid.core.threat import Suite
from marl_grid.envs.meters.settings import MeterSettings
from marl_grid.envs.meters.theft import COVERS

_SHAPES = "scale", "window", "jitter", "noisy_mean", "cap", "peaks", "replay", "repeat"


def suite(settings: MeterSettings) -> Suite:
    tricks = settings.attacker.tricks
    theft: dict[str, Any] = {"name": "theft", "hide": {"choice": [0.5, 1, 0.9, 0.7, 0.3, 0.15]}}
    theft["shape"] = {"choice": [*_SHAPES, *["bypass"] * tricks]}
    theft["cover"] = {"choice": list(COVERS)[: None if tricks else 1]}
    network = {"name": "recurrent", "cells": 8}
    learning = {"menu": "tricks" if tricks else "reports", "discount": 0.8, "network": network}
    method = {"name": "ppo", "lr": 0.005, "entropy": 0.005, "grad_clip": 1}
    # Where a third of the homes steal, an episode teaches far more. The evader goes on from there.
    many = max((settings.meters - settings.thieves) // 3, settings.attacker_count)
    crowd = {
        "name": "crowd",
        "ranked": False,
        "env": {"fine": 0, "inspections": 1, "attackers": many},
        "learn": {"attacker": learning},
        "algorithm": method | {"batch": 20_000, "minibatch": 1000, "replicas": 4},
        "patience": 160_000,
        "steps": 3_000_000,
        "validation_episodes": 8,
    }
    evader = {
        "name": "evader",
        "env": {"fine": 0},  # the worst evader is one that no fine deters
        "search": [theft, {"name": "drift", "rate": {"choice": [0.02, 0.01, 0.05]}}],
        "learn": {"attacker": learning | {"start": "crowd"}},
        "algorithm": method | {"batch": 3584, "minibatch": 448, "epochs": 4, "replicas": 8},
        "patience": 57_344,
        "steps": 2_000_000,
        "validation_episodes": 24,
    }
    attacks = {
        "beta": "beta",
        "fgsm": "fgsm",
        "pgd": {"name": "pgd", "steps": 5, "step_size": 0.4, "restarts": 1},
        "scale": {"name": "theft", "shape": "scale"},
        "zeros": {"name": "theft", "shape": "scale", "hide": 1},
        "replay": {"name": "theft", "shape": "replay"},
    }
    return Suite([crowd, evader], attacks)
