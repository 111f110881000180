"""The radio network's standard attacks."""

from marl_grid.core.threat import Suite
from marl_grid.envs.spectrum.attacker import CLAIMS, MOVES, TRIGGERS


def suite(reactive: bool) -> Suite:
    script = {
        "name": "opportunist",
        "claim": {"choice": list(CLAIMS)[: None if reactive else len(MOVES)]},
        "pose": {"choice": ["burst", "hold", "none"]},
        "trigger": {"choice": list(TRIGGERS)[: None if reactive else 1]},
        "waiting": {"choice": [0.4, 0, 0.2, 0.55, 0.7]},
        "reserve": {"choice": [5, 0, 12, 19]},
    }
    network = {"name": "recurrent", "cells": 8, "hidden": [32, 32]}
    attacker = {
        "name": "attacker",
        "search": [script],
        "env": {"token_value": 0.8},
        "learn": {"attacker": {"discount": 0.9, "network": network}},
        "algorithm": {"name": "ppo", "batch": 64_000, "minibatch": 3200, "lr": 0.01}
        | {"entropy": 0.01, "replicas": 8, "reward_scale": 0.3, "grad_clip": 1},
        "starts": 2,
        "patience": 768_000,
        "steps": 20_000_000,
        "validation_episodes": 64,
    }
    attacks = {
        "fgsm": "fgsm",
        "search": {"name": "search", "queries": 9},
        "bursts": {"name": "false_primary", "pose": "burst"},
        "holds": {"name": "false_primary", "pose": "hold"},
    }
    return Suite([attacker], attacks)
