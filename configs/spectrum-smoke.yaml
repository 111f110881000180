# Every kind of stage of the radio network in seconds. Its results mean little.
env: {name: spectrum, stages: 100}
budgets: [0, 0.3]

stages:
  - name: scheduler
    learn: {scheduler: {network: scorer, discount: 0.95}}
    algorithm: {name: ppo, batch: 20_000, minibatch: 500, lr: 0.005, reward_scale: 0.02}
    steps: 40_000
  - name: hdp
    env: {decide: always}
    learn: {scheduler: {network: hdp, discount: 0.9}}
    algorithm: hdp
    steps: 1000
  - {name: defended, base: scheduler, filters: [rate_limit, reputation, occupancy]}
  - name: attacker
    base: defended
    learn: {attacker: {menu: both, discount: 0.95}}
    algorithm: {name: ppo, batch: 10_000, lr: 0.01, replicas: 4, reward_scale: 0.1}
    steps: 40_000

attacks:
  false_emergency: false_claim
  holds: false_primary
  fgsm: fgsm

evaluation:
  episodes: 50
  baselines: [highest_weight, index]
