# PPO, 64-64, for the scheduler of 8 SGUs: 128 episodes a round, 4 epochs, minibatches of 1,280.
env: {name: spectrum, stages: 200, decide: always, attacker: false}
budgets: [0]
stages:
  - name: scheduler
    learn: {scheduler: {discount: 0.95}}
    algorithm: {name: ppo, batch: 25_600, epochs: 4, minibatch: 1280, anneal: false}
    steps: 768_000
