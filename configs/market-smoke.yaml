# Every kind of stage in seconds, to check an installation. Its results mean little.
env: {name: market, buyers: 4, sellers: 4}
budgets: [0, 5]

stages:
  - name: victims
    learn: {buyer: {discount: 0.5}, seller: {discount: 0.5}}
    algorithm: {name: dqn, batch: 4000, updates: 30, minibatch: 128, lr: 0.003}
    steps: 40_000
  - &rigger
    name: rigger
    base: victims
    learn: {attacker: {menu: both}}
    algorithm: {name: ppo, batch: 2000, lr: 0.003, replicas: 4}
    steps: 12_000
  - name: defended
    base: victims
    filters:
      - plausibility
      - {name: discriminator, real: 2000, attacked: 2000, updates: 100}
    attack: fgsm
  - {<<: *rigger, name: rigger_vs_defended, base: defended}
  - {name: robust, base: victims, filters: [robust_aggregate]}

attacks:
  fgsm: {name: fgsm, surface: lie}
  noise: {name: noise, surface: lie}
  overstate: {name: constant_lie, share: 1}
  large_order: {name: constant_order, size: 1}

evaluation:
  episodes: 100
  baselines: [truthful]
