"""Filters that suit any domain."""

FILTERS = {
    "discriminator": "marl_grid.defenses.discriminator:Discriminator",
    "smoothing": "marl_grid.defenses.smoothing:Smoothing",
    "guard": "marl_grid.defenses.guard:Guard",
}
