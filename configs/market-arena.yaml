# Every kind of defense of the market, ranked by what an attacker who adapts to it can do.
seed: [0, 1, 2]
env: {name: market, buyers: 10, sellers: 10}
budgets: [5, 10]

stages:
  - &traders
    name: victims
    budgets: [0, 5, 10]
    learn:
      buyer: &trader {discount: 0.9, menu: price_and_volume}
      seller: *trader
    algorithm: dqn
    steps: 1_000_000
  - name: rigger
    base: victims
    <<: &rigger
      learn: {attacker: {menu: both, discount: 1}}
      algorithm: {name: ppo, batch: 8000, minibatch: 1000, lr: 0.01, entropy: 0.02, replicas: 8}
      steps: 400_000
  # It tells no lie, so no filter has anything to remove.
  - {<<: *rigger, name: orders_only, base: victims, learn: {attacker: {menu: orders, discount: 1}}}

  - {name: discriminator, base: victims, filters: [discriminator], attack: fgsm}
  - {<<: *rigger, name: rigger_vs_discriminator, base: discriminator}
  - {name: bound, base: victims, filters: [plausibility]}
  - {<<: *rigger, name: rigger_vs_bound, base: bound}
  - {name: smoothing, base: victims, filters: [{name: smoothing, copies: 4}]}
  - {<<: *rigger, name: rigger_vs_smoothing, base: smoothing}
  - {<<: *traders, name: regularized, algorithm: {name: dqn, robustness: {}}}
  - {<<: *rigger, name: rigger_vs_regularized, base: regularized}
  - {<<: *traders, name: adversarial, attack: [fgsm, noise]}
  - {<<: *rigger, name: rigger_vs_adversarial, base: adversarial}
  - name: guard
    base: victims
    budgets: [0, 5, 10]
    attack: rigger
    filters: [guard]
    learn: {guard: {discount: 0.9}}
    algorithm: {name: ppo, batch: 20_000, minibatch: 1000, lr: 0.005, replicas: 4}
    steps: 800_000
  - {<<: *rigger, name: rigger_vs_guard, base: guard}

  - name: league
    league:
      rounds: 3
      defenders: [victims, bound]
      attackers: [rigger, rigger_vs_bound]
      attacker: *rigger
      defender:
        budgets: [0, 5, 10]
        filters: [plausibility]
        learn: {buyer: *trader, seller: *trader}
        algorithm: dqn
        steps: 1_000_000

attacks:
  fgsm: fgsm
  pgd: {name: pgd, steps: 5, step_size: 0.4, samples: 2}
  search: {name: search, queries: 9, samples: 2}
  noise: noise
  overstate: {name: constant_lie, share: 1}
  medium_order: {name: constant_order, size: 0.5}
  shill: shill
  withhold: withhold

evaluation: {episodes: 300, baselines: [truthful]}
