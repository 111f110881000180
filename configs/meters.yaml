# Theft detectors, their hardening and a chain of filters, each against an evader of its own.
env: {name: meters}
budgets: [0.3, 1]

stages:
  - {name: spot_checks, players: {detector: spot_checks}}

  # Detectors learn on a fleet in which every other meter steals.
  - &detector
    name: one_day
    env: &balanced {meters: 200, attackers: 100, inspections: 1}
    budgets: [1]
    attack: beta
    learn:
      detector: &learner
        {discount: 0, network: profile, reads: [detector.day, detector.missing], false_alarms: 0.05}
    algorithm: {name: dqn, batch: 20_000, updates: 100, minibatch: 512, lr: 0.003}
    steps: 1_000_000
  - name: boosting_one_day
    env: *balanced
    budgets: [1]
    attack: beta
    filters: [{name: boosting, reads: [detector.day, detector.missing]}]

  - {<<: *detector, name: history, learn: {detector: {<<: *learner, reads: null}}}
  - {name: boosting_history, env: *balanced, budgets: [1], attack: beta, filters: [boosting]}

  # Hardening needs an evader to learn from. The worst is one that no fine deters.
  - name: sparring
    base: history
    ranked: false
    env: {<<: *balanced, fine: 0}
    learn: {attacker: {menu: reports, discount: 0.8}}
    algorithm: {name: ppo, batch: 20_000, minibatch: 1000, lr: 0.005, entropy: 0.005, replicas: 4}
    steps: 800_000
  - <<: *detector
    name: hardened
    budgets: [0.3, 0.6, 1]
    attack: [beta, fgsm, sparring, scale, window, jitter, noisy_mean, cap, replay, repeat]
    learn: {detector: {discount: 0, start: history, false_alarms: 0.05}}

  - name: chain
    attack: sparring
    filters:
      - {name: trained, stage: hardened, false_alarms: 0.015}
      - {name: own_history, false_alarms: 0.005}
      - {name: feeder_balance, false_alarms: 0.03}

adversaries: [{name: standard, against: [one_day, history, hardened, chain]}]

attacks:
  beta: beta
  scale: {name: theft, shape: scale}
  steady: {name: theft, shape: scale, hide: 0.3}
  window: {name: theft, shape: window}
  jitter: {name: theft, shape: jitter}
  noisy_mean: {name: theft, shape: noisy_mean}
  mean: {name: theft, shape: mean}
  reverse: {name: theft, shape: reverse}
  cap: {name: theft, shape: cap}
  replay: {name: theft, shape: replay}
  repeat: {name: theft, shape: repeat}
  drift: drift
  fgsm: fgsm

evaluation: {episodes: 30}
