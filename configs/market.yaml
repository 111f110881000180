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
  - {name: discriminator, base: victims, filters: [discriminator], attack: fgsm}
  - {name: bound, base: victims, filters: [plausibility]}
  - {name: robust, base: victims, filters: [robust_aggregate]}

adversaries:
  # The suite's rigger lies and places real orders. To be quick, it gets one start and less patience.
  - {name: standard, starts: 1, patience: 128_000, validation_episodes: 500}
  # A liar only misstates its demand.
  - name: liar
    search: [{name: constant_lie, share: {choice: [1, 0.5, -0.5, -1]}}]
    learn: {attacker: {menu: lie, discount: 0.9}}
    algorithm: {name: ppo, batch: 8000, minibatch: 1000, lr: 0.01, entropy: 0.02, replicas: 8}
    patience: 96_000
    steps: 2_000_000

# The paper's attack, and its control. No trader has the power that they need.
attacks:
  fgsm_published: {name: fgsm, surface: published, filters: ignored}
  noise_published: {name: noise, surface: published}
  pgd: null
  search: null

evaluation:
  episodes: 1000
  baselines: [truthful, zic, random]
