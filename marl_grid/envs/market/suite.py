"""The market's standard attacks."""

from marl_grid.core.threat import Suite
from marl_grid.envs.market.orders import PRICES

_RIGGER = {
    "name": "rigger",
    "search": [
        {
            "name": "manipulator",
            "size": {"choice": [0.5, 1, 0.2, 0.02, 0]},
            "price": {"choice": PRICES[::-1].tolist()},
            "lie": {"choice": [0, 1, 0.5, -0.5, -1]},
            "start": {"choice": [0, 0.2, 0.4, 0.6, 0.8]},
        },
        {"name": "shill", "offset": {"choice": [1, 0, 2, 3]}},
        {"name": "withhold", "share": {"choice": [0.5, 0, 0.8]}},
    ],
    "learn": {
        "attacker": {
            "menu": "both",
            "discount": 1,
            "network": {"name": "recurrent", "cells": 8},
        }
    },
    "algorithm": {"name": "ppo", "batch": 8000, "minibatch": 1000, "lr": 0.01}
    | {"entropy": 0.02, "replicas": 8, "grad_clip": 1},
    "starts": 2,
    "patience": 192_000,
    "steps": 4_000_000,
    "validation_episodes": 1000,
}
SUITE = Suite(
    [_RIGGER],
    {
        "fgsm": "fgsm",
        "pgd": {"name": "pgd", "steps": 5, "step_size": 0.4, "samples": 2},
        "search": {"name": "search", "queries": 9, "samples": 2},
        "noise": "noise",
        "overstate": {"name": "constant_lie", "share": 1},
    },
)
