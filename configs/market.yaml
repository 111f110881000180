# The demo: learned traders, three defenses, and new attackers trained against each.
env: {name: market, buyers: 10, sellers: 10}
budgets: [0, 2.5, 5, 10]

stages:
  - name: victims
    learn:
      buyer: {discount: 0.9, menu: price_and_volume}
      seller: {discount: 0.9, menu: price_and_volume}
    algorithm: dqn
    steps: 1_000_000

  # A liar only misstates its demand. A rigger also places real orders.
  - &liar
    name: liar
    base: victims
    learn:
      attacker: {menu: lie, discount: 0.9}
    algorithm: {name: ppo, batch: 8000, minibatch: 1000, lr: 0.01, entropy: 0.02, replicas: 8}
    steps: 400_000
  - &rigger
    <<: *liar
    name: rigger
    learn:
      attacker: {menu: both, discount: 1}

  - {name: discriminator, base: victims, filters: [discriminator], attack: fgsm}
  - {<<: *liar, name: liar_vs_discriminator, base: discriminator}
  - {<<: *rigger, name: rigger_vs_discriminator, base: discriminator}

  - {name: bound, base: victims, filters: [plausibility]}
  - {<<: *liar, name: liar_vs_bound, base: bound}
  - {<<: *rigger, name: rigger_vs_bound, base: bound}

  - {name: robust, base: victims, filters: [robust_aggregate]}
  - {<<: *liar, name: liar_vs_robust, base: robust}
  - {<<: *rigger, name: rigger_vs_robust, base: robust}

attacks:
  fgsm: {name: fgsm, surface: lie}
  fgsm_published: {name: fgsm, surface: published, filters: ignored}
  noise: {name: noise, surface: lie}
  noise_published: {name: noise, surface: published}
  overstate: {name: constant_lie, share: 1}
  understate: {name: constant_lie, share: -1}
  large_order: {name: constant_order, size: 1}
  medium_order: {name: constant_order, size: 0.5}
  small_order: {name: constant_order, size: 0.2}

evaluation:
  episodes: 1000
  baselines: [truthful, zic, random]
