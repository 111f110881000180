"""Filters that suit any domain."""

FILTERS = {"discriminator": "marl_grid.defenses.discriminator:Discriminator"}
