# The scheduling paper's HDP, beside the rule that it is never compared with (Yu et al., 2016).
env: {name: spectrum, attacker: false}
budgets: [0]

stages:
  - name: hdp
    env: {decide: always}
    learn: {scheduler: {network: hdp, discount: 0.9}}
    algorithm: hdp
    steps: 10_000

evaluation:
  episodes: 100
  baselines: [highest_weight, no_priority]
