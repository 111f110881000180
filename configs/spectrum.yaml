# A learned scheduler beside HDP and the scripted rules, and two attackers against each filter.
env: {name: spectrum}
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

  # A liar makes false claims about its buffer. A poser occupies channels as a primary user would.
  - &liar
    name: liar
    base: scheduler
    env: *short
    learn: {attacker: {menu: claims, discount: 0.95, network: {hidden: [32, 32]}}}
    algorithm: {name: ppo, batch: 50_000, minibatch: 2500, lr: 0.01, replicas: 4, reward_scale: 0.1}
    steps: 1_000_000
  - &poser
    <<: *liar
    name: poser
    learn: {attacker: {menu: poses, discount: 0.95, network: {hidden: [32, 32]}}}

  - {name: rate_limit, base: scheduler, filters: [rate_limit]}
  - {<<: *liar, name: liar_vs_rate_limit, base: rate_limit}
  - {name: reputation, base: scheduler, filters: [reputation]}
  - {<<: *liar, name: liar_vs_reputation, base: reputation}
  - {name: occupancy, base: scheduler, filters: [occupancy]}
  - {<<: *poser, name: poser_vs_occupancy, base: occupancy}

attacks:
  false_emergency: {name: false_claim, claim: emergency}
  short_emergency: {name: false_claim, claim: short_emergency}
  bursts: {name: false_primary, pose: burst}
  holds: {name: false_primary, pose: hold}
  fgsm: fgsm

evaluation:
  episodes: 100
  baselines: [highest_weight, index, five_queues, longest_queue, round_robin, no_priority]
