# A 64-64 detector on the raw day, 200 meters: 2.6 gradient rows a step, as in the preset.
env: {name: meters, meters: 200, attackers: 100, inspections: 1}
budgets: [1]
stages:
  - name: detector
    attack: beta
    learn: {detector: {discount: 0, reads: [detector.day]}}
    algorithm: {name: dqn, batch: 22_400, updates: 112, minibatch: 512, anneal: false}
    steps: 2_240_000
attacks: {beta: beta}
