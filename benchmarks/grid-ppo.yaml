# PPO, 64-64, for the traders among 50 households: 32 episodes a round, 4 epochs, minibatches of 1,280.
env: {name: grid}
budgets: [0]
stages:
  - name: victims
    learn: {buyer: null, seller: null}
    algorithm: {name: ppo, batch: 38_400, epochs: 4, minibatch: 1280, anneal: false}
    steps: 384_000
