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
  # The worst evader is one that no fine deters.
  - &evader
    name: evader_vs_one_day
    base: one_day
    env: {<<: *balanced, fine: 0}
    learn: {attacker: {menu: reports, discount: 0.8}}
    algorithm: {name: ppo, batch: 20_000, minibatch: 1000, lr: 0.005, entropy: 0.005, replicas: 4}
    steps: 800_000
  # Among so many thieves it learns quickly. It has adapted once it has also learned in the real fleet.
  - &lone
    name: lone_vs_one_day
    base: one_day
    env: {fine: 0}
    learn: {attacker: {discount: 0.8, start: evader_vs_one_day}}
    algorithm: {name: ppo, batch: 4000, minibatch: 500, lr: 0.003, entropy: 0.005, replicas: 4}
    steps: 40_000
  - name: boosting_one_day
    env: *balanced
    budgets: [1]
    attack: beta
    filters: [{name: boosting, reads: [detector.day, detector.missing]}]

  - {<<: *detector, name: history, learn: {detector: {<<: *learner, reads: null}}}
  - {<<: *evader, name: evader_vs_history, base: history}
  - <<: *lone
    name: lone_vs_history
    base: history
    learn: {attacker: {discount: 0.8, start: evader_vs_history}}
  - {name: boosting_history, env: *balanced, budgets: [1], attack: beta, filters: [boosting]}

  - <<: *detector
    name: hardened
    budgets: [0.3, 0.6, 1]
    attack: [beta, fgsm, evader_vs_history, scale, window, jitter, noisy_mean, cap, replay, repeat]
    learn: {detector: {discount: 0, start: history, false_alarms: 0.05}}
  - {<<: *evader, name: evader_vs_hardened, base: hardened}
  - <<: *lone
    name: lone_vs_hardened
    base: hardened
    learn: {attacker: {discount: 0.8, start: evader_vs_hardened}}

  - name: chain
    attack: evader_vs_hardened
    filters:
      - {name: trained, stage: hardened, false_alarms: 0.015}
      - {name: own_history, false_alarms: 0.005}
      - {name: feeder_balance, false_alarms: 0.03}
  # A feeder's balance depends on how many steal, so this evader learns alone on its feeder.
  - <<: *lone
    name: evader_vs_chain
    base: chain
    learn: {attacker: {discount: 0.8, start: evader_vs_hardened}}
    steps: 600_000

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
