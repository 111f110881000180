"""Perturbations of observations, for any domain."""

PERTURBATIONS = {
    "fgsm": "marl_grid.attacks.fgsm:FGSM",
    "noise": "marl_grid.attacks.noise:Noise",
}
