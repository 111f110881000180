"""Perturbations of observations, for any domain."""

PERTURBATIONS = {
    "fgsm": "marl_grid.attacks.gradients:FGSM",
    "pgd": "marl_grid.attacks.gradients:PGD",
    "mad": "marl_grid.attacks.gradients:MAD",
    "search": "marl_grid.attacks.search:Search",
    "timed": "marl_grid.attacks.timing:Timed",
    "noise": "marl_grid.attacks.noise:Noise",
}
