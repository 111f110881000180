"""Plain torch networks, and the player that acts with one."""

NETWORKS = {
    "mlp": "marl_grid.networks.architectures:MLP",
    "recurrent": "marl_grid.networks.recurrent:Recurrent",
    "cnn": "marl_grid.networks.sequences:CNN",
    "gru": "marl_grid.networks.sequences:GRU",
    "lstm": "marl_grid.networks.sequences:LSTM",
    "tcn": "marl_grid.networks.sequences:TCN",
}
