about: >-
  Ten learned buyers and ten learned sellers trade in a double auction, for ten slots. One more buyer
  lies about its demand and places orders to harm the other buyers, with a budget of 10.
config:
  seed: [0, 1, 2]
  env: {name: market, buyers: 10, sellers: 10}
  budgets: [10]
  stages:
    - name: victims
      <<: &traders
        budgets: [0, 5, 10]
        learn:
          buyer: &trader {discount: 0.9, menu: price_and_volume}
          seller: *trader
        algorithm: dqn
        steps: 1_000_000
  adversaries: standard
  evaluation: {episodes: 500}
examples: noise
operator: [mechanism]
defenses:
  none: [{name: yours, base: victims}]
  plausibility: [{name: yours, base: victims, filters: [plausibility]}]
  robust_aggregate: [{name: yours, base: victims, filters: [robust_aggregate]}]
  discriminator: [{name: yours, base: victims, filters: [discriminator], attack: fgsm}]
  smoothing: [{name: yours, base: victims, filters: [{name: smoothing, copies: 4}]}]
  adversarial_training: [{<<: *traders, name: yours, attack: [fgsm, noise]}]
  uniform_price: [{<<: *traders, name: yours, operator: {mechanism: uniform}}]
