# The radio network's filters and a league, against attackers that both lie and pose.
seed: [0, 1, 2]
env: {name: spectrum, stages: 500, reactive: true}
budgets: [0.3]

stages:
  - name: scheduler
    learn: {scheduler: {network: scorer, discount: 0.95}}
    algorithm: &method
      {name: ppo, batch: 100_000, minibatch: 2000, epochs: 1, lr: 0.005, reward_scale: 0.02, replicas: 4}
    steps: 1_200_000
  # The league needs an attacker to begin with.
  - name: sparring
    base: scheduler
    ranked: false
    <<: &attacker
      learn: {attacker: {menu: both, discount: 0.95, network: {hidden: [32, 32]}}}
      algorithm: {name: ppo, batch: 50_000, minibatch: 2500, lr: 0.01, replicas: 4, reward_scale: 0.1}
      steps: 1_200_000

  - {name: filters, base: scheduler, filters: &all [rate_limit, reputation, occupancy]}
  - name: league
    league:
      rounds: 1
      defenders: filters
      attackers: [sparring, bursts]
      attacker: *attacker
      defender:
        filters: *all
        learn: {scheduler: {start: scheduler, discount: 0.95}}
        algorithm: *method
        steps: 600_000
      episodes: 100

adversaries: standard

evaluation: {episodes: 150, baselines: [highest_weight]}
