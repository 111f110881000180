about: >-
  A learned scheduler shares four radio channels among eight smart grid users (SGUs), for 500 stages.
  One SGU makes false claims and poses as a licensed user, with a budget of 0.3.
config:
  seed: [0, 1, 2]
  env: {name: spectrum, stages: 500, reactive: true}
  budgets: [0.3]
  stages:
    - name: victims
      learn: {scheduler: {network: scorer, discount: 0.95}}
      algorithm:
        {name: ppo, batch: 100_000, minibatch: 2000, epochs: 1, lr: 0.005, reward_scale: 0.02, replicas: 4}
      steps: 2_000_000
  adversaries: standard
  evaluation: {episodes: 150}
examples: search
defenses:
  none: [{name: yours, base: victims}]
  all_filters: [{name: yours, base: victims, filters: [rate_limit, reputation, occupancy]}]
  reputation:
    - {name: yours, base: victims, attack: search, filters: [reputation]}
