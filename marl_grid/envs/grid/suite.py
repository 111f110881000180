"""The coupled grid's standard attacks."""

from marl_grid.core.threat import Suite

_MEANS = [["theft"], ["orders"], ["radio"], ["lie"], ["theft", "orders"], ["theft", "radio"]]
_ACROSS = {
    "name": "across",
    "search": [
        {"name": "saboteur", "means": {"choice": _MEANS}, "abstains": {"choice": [False, True]}}
    ],
    "learn": {
        "attacker": {
            "menu": "all",
            "discount": 0.95,
            "network": {"name": "recurrent", "cells": 8},
        }
    },
    "algorithm": {"name": "ppo", "batch": 9600, "minibatch": 1200, "epochs": 3, "lr": 0.01}
    | {"entropy": 0.005, "replicas": 8, "grad_clip": 1},
    "starts": 2,
    "patience": 76_800,
    "steps": 2_000_000,
    "validation_episodes": 48,
}
SUITE = Suite([_ACROSS], {"saboteur": "saboteur", "fgsm": "fgsm"})
