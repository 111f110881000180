# Every kind of stage of the meter fleet in seconds. Its results mean little.
env: {name: meters, meters: 40, feeder_size: 10, days: 5, history: 7, attacker_homes: 0.3}
budgets: [0, 1]

stages:
  - &detector
    name: one_day
    env: {attackers: 20, inspections: 1}
    budgets: [1]
    attack: beta
    learn:
      detector: {discount: 0, network: profile, reads: [detector.day], false_alarms: 0.05}
    algorithm: {name: dqn, batch: 4000, updates: 30, minibatch: 128, lr: 0.003}
    steps: 20_000
  - <<: *detector
    name: substitute
    substitute: true
    env: {attackers: 20, train_on: attacker}
    learn: {detector: {discount: 0, reads: [detector.day]}}
  - name: multiplier
    base: substitute
    env: {attackers: 20, inspections: 1, train_on: attacker, attacker: {aim: evasion}}
    learn: {attacker: {menu: multipliers, reads: [attacker.beta_day], discount: 0}}
    algorithm: {name: dqn, batch: 2000, updates: 20, minibatch: 128}
    steps: 6000
  - <<: *detector
    name: hardened
    attack: [beta, multiplier, fgsm]
    learn: {detector: {discount: 0, start: one_day, false_alarms: 0.05}}
    steps: 12_000
  - name: chain
    attack: beta
    filters:
      - {name: trained, stage: one_day, false_alarms: 0.02}
      - {name: own_history, false_alarms: 0.01}
      - {name: feeder_balance, false_alarms: 0.02}
  - name: evader
    base: chain
    learn: {attacker: {menu: reports}}
    algorithm: {name: ppo, batch: 1000, minibatch: 250, lr: 0.01, replicas: 4}
    steps: 5000

attacks:
  beta: beta
  replay: {name: theft, shape: replay}
  fgsm: {name: fgsm, substitute: substitute}

evaluation: {episodes: 20}
