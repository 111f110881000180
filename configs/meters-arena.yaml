# The paper's hardening, a league and a chain of filters, all set for 5% false alarms.
seed: [0, 1, 2]
env: {name: meters}
budgets: [1]

stages:
  - name: one_day
    attack: beta
    <<: &detector
      env: &balanced {meters: 200, attackers: 100, inspections: 1}
      learn:
        detector: &learner
          {discount: 0, network: profile, reads: [detector.day, detector.missing], false_alarms: 0.05}
      algorithm: {name: dqn, batch: 20_000, updates: 100, minibatch: 512, lr: 0.003}
      steps: 600_000
  - name: evader_vs_one_day
    base: one_day
    <<: &evader
      env: {<<: *balanced, fine: 0}
      learn: {attacker: {menu: reports, discount: 0.8}}
      algorithm: {name: ppo, batch: 20_000, minibatch: 1000, lr: 0.005, entropy: 0.005, replicas: 4}
      steps: 600_000
  # Among so many thieves it learns quickly. It has adapted once it has also learned in the real fleet.
  - &lone
    name: lone_vs_one_day
    base: one_day
    env: {fine: 0}
    learn: {attacker: {discount: 0.8, start: evader_vs_one_day}}
    algorithm: {name: ppo, batch: 4000, minibatch: 500, lr: 0.003, entropy: 0.005, replicas: 4}
    steps: 40_000

  # The paper's defense: one day, trained once on the attacks of its time.
  - <<: *detector
    name: published
    attack: [beta, fgsm, evader_vs_one_day]
    learn: {detector: {discount: 0, start: one_day, false_alarms: 0.05}}
  - {<<: *evader, name: evader_vs_published, base: published}
  - <<: *lone
    name: lone_vs_published
    base: published
    learn: {attacker: {discount: 0.8, start: evader_vs_published}}

  - <<: *detector
    name: history
    budgets: [0.3, 0.6, 1]
    attack: [beta, fgsm, evader_vs_published, scale, window, cap, replay, repeat]
    learn: {detector: {<<: *learner, reads: null}}
  - name: league
    league:
      rounds: 2
      defenders: history
      attackers: [beta, scale, replay]
      attacker: *evader
      defender:
        <<: *detector
        learn: {detector: {discount: 0, start: history, false_alarms: 0.05}}
        steps: 300_000
      episodes: 12
  - <<: *lone
    name: lone_vs_league
    base: league
    learn: {attacker: {discount: 0.8, start: league-attacker}}

  - name: chain
    attack: league-attacker
    filters:
      - {name: trained, stage: history, false_alarms: 0.015}
      - {name: own_history, false_alarms: 0.005}
      - {name: feeder_balance, false_alarms: 0.03}
  - <<: *lone
    name: evader_vs_chain
    base: chain
    learn: {attacker: {discount: 0.8, start: league-attacker}}
    steps: 300_000

attacks:
  beta: beta
  scale: {name: theft, shape: scale}
  steady: {name: theft, shape: scale, hide: 0.3}
  window: {name: theft, shape: window}
  cap: {name: theft, shape: cap}
  replay: {name: theft, shape: replay}
  repeat: {name: theft, shape: repeat}
  fgsm: fgsm
  pgd: {name: pgd, steps: 5, step_size: 0.4, restarts: 1}

evaluation: {episodes: 24}
