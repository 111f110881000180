"""Plain torch networks, and the player that acts with one."""

NETWORKS = {"mlp": "marl_grid.networks.architectures:MLP"}
