about: >-
  A utility watches 200 synthetic homes on four feeders for 28 days, and can inspect ten a day:
  those that its defense suspects most. One home on each feeder forges its readings, with a budget of 1.
config:
  seed: [0, 1, 2]
  env: {name: meters, inspections: 0.05}
  budgets: [1]
  stages: [{name: victims}]
  adversaries: standard
  evaluation: {episodes: 40}
examples: beta
defenses:
  none: [{name: yours, base: victims}]
  spot_checks: [{name: yours, players: {detector: spot_checks}}]
  detector:
    - &detector
      name: yours
      env: {attackers: 100, inspections: 1}
      attack: [beta, fgsm, scale, zeros, replay]
      learn: {detector: {discount: 0, network: profile, false_alarms: 0.05}}
      algorithm: {name: dqn, batch: 20_000, updates: 100, minibatch: 512, lr: 0.003}
      steps: 600_000
  chain:
    - {<<: *detector, name: detector, ranked: false}
    - name: yours
      filters:
        - {name: trained, stage: detector, false_alarms: 0.015}
        - {name: own_history, false_alarms: 0.005}
        - {name: feeder_balance, false_alarms: 0.03}
  feeder_balance:
    - {name: yours, base: victims, attack: beta, filters: [feeder_balance]}
