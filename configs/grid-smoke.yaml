# Every kind of stage of the coupled grid in seconds. Its results mean little.
env: {name: grid, households: 12, days: 2, slots: 4, stages: 4, meters: {history: 7}}
budgets: [0, 5]

stages:
  - name: victims
    learn: {buyer: {discount: 0.5}, seller: {discount: 0.5}}
    algorithm: {name: dqn, batch: 4000, updates: 30, minibatch: 128, lr: 0.003}
    steps: 20_000
  - name: scheduled
    base: victims
    learn: {scheduler: {network: scorer, discount: 0.9}}
    algorithm: {name: ppo, batch: 4000, lr: 0.005, reward_scale: 0.02}
    steps: 8000
  - name: defended
    base: scheduled
    filters: [plausibility, rate_limit, occupancy, feeder_balance, trade_check]
  - name: across
    base: defended
    learn: {attacker: {menu: all}}
    algorithm: {name: ppo, batch: 1600, lr: 0.01, replicas: 4}
    steps: 8000

attacks: {saboteur: saboteur, fgsm: fgsm}
evaluation: {episodes: 40}
