# PPO, 64-64, for the detector of 200 meters: 8 episodes a round, 4 epochs, minibatches of 1,280.
env: {name: meters, meters: 200, attackers: 100, inspections: 1}
budgets: [1]
stages:
  - name: detector
    attack: beta
    learn: {detector: {discount: 0}}
    algorithm: {name: ppo, batch: 44_800, epochs: 4, minibatch: 1280, anneal: false}
    steps: 896_000
attacks: {beta: beta}
