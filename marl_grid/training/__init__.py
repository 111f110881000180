"""Training on RLlib, from arrays. Only this package imports Ray."""

ALGORITHMS = {
    "dqn": "marl_grid.training.methods:DQN",
    "fuzzy_dqn": "marl_grid.training.methods:FuzzyDQN",
    "hdp": "marl_grid.training.methods:HDP",
    "ppo": "marl_grid.training.methods:PPO",
}
