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
  - {name: discriminator, base: victims, filters: [discriminator], attack: fgsm}
  - {name: bound, base: victims, filters: [plausibility]}
  - {name: smoothing, base: victims, filters: [{name: smoothing, copies: 4}]}
  - {<<: *traders, name: regularized, algorithm: {name: dqn, robustness: {}}}
  - {<<: *traders, name: adversarial, attack: [fgsm, noise]}

  # The guard and the league need an attacker to learn against.
  - name: sparring
    base: victims
    ranked: false
    <<: &rigger
      learn: {attacker: {menu: both, discount: 1}}
      algorithm: {name: ppo, batch: 8000, minibatch: 1000, lr: 0.01, entropy: 0.02, replicas: 8}
      steps: 400_000
  - name: guard
    base: victims
    budgets: [0, 5, 10]
    attack: sparring
    filters: [guard]
    learn: {guard: {discount: 0.9}}
    algorithm: {name: ppo, batch: 20_000, minibatch: 1000, lr: 0.005, replicas: 4}
    steps: 800_000
  - name: league
    league:
      rounds: 3
      defenders: [victims, bound]
      attackers: sparring
      attacker: *rigger
      defender:
        budgets: [0, 5, 10]
        filters: [plausibility]
        learn: {buyer: *trader, seller: *trader}
        algorithm: dqn
        steps: 1_000_000

adversaries:
  # It tells no lie, so no filter has anything to remove.
  - {<<: *rigger, name: orders_only, against: victims, learn: {attacker: {menu: orders, discount: 1}}}
  - standard

evaluation: {episodes: 300, baselines: [truthful]}
