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
  # Hardening and the league need evaders to learn from.
  - name: sparring
    base: one_day
    ranked: false
    <<: &evader
      env: {<<: *balanced, fine: 0}
      learn: {attacker: {menu: reports, discount: 0.8}}
      algorithm: {name: ppo, batch: 20_000, minibatch: 1000, lr: 0.005, entropy: 0.005, replicas: 4}
      steps: 600_000

  # The paper's defense: one day, trained once on the attacks of its time.
  - <<: *detector
    name: published
    attack: [beta, fgsm, sparring]
    learn: {detector: {discount: 0, start: one_day, false_alarms: 0.05}}
  - {<<: *evader, name: second_sparring, base: published, ranked: false}

  - <<: *detector
    name: history
    budgets: [0.3, 0.6, 1]
    attack: [beta, fgsm, second_sparring, scale, window, cap, replay, repeat]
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

  - name: chain
    attack: league-attacker
    filters:
      - {name: trained, stage: history, false_alarms: 0.015}
      - {name: own_history, false_alarms: 0.005}
      - {name: feeder_balance, false_alarms: 0.03}

adversaries: standard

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
