# A learned scheduler beside HDP and the scripted rules, and the standard attacks against each filter.
env: {name: spectrum, reactive: true}
budgets: [0.1, 0.3]

stages:
  - name: scheduler
    env: &short {stages: 500}
    learn: {scheduler: {network: scorer, discount: 0.95}}
    algorithm:
      {name: ppo, batch: 100_000, minibatch: 2000, epochs: 1, lr: 0.005, reward_scale: 0.02, replicas: 4}
    steps: 2_000_000
  - name: hdp
    env: {decide: always}
    learn: {scheduler: {network: hdp, discount: 0.9}}
    algorithm: hdp
    steps: 10_000

  - {name: rate_limit, base: scheduler, filters: [rate_limit]}
  - {name: reputation, base: scheduler, filters: [reputation]}
  - {name: occupancy, base: scheduler, filters: [occupancy]}

adversaries:
  - {name: standard, env: *short, starts: 1, against: [scheduler, rate_limit, reputation, occupancy]}

attacks:
  false_emergency: {name: false_claim, claim: emergency}

evaluation:
  episodes: 100
  baselines: [highest_weight, index, five_queues, longest_queue, round_robin, no_priority]
