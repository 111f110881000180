# Which auction is hardest to manipulate? Traders and attackers learn under each mechanism.
seed: [0, 1, 2]
sweep:
  grid: {env.mechanism: [mcafee, huang, uniform, pay_as_bid]}
  stage: rigger
env: {name: market, buyers: 10, sellers: 10}
budgets: [10]

stages:
  - name: victims
    learn:
      buyer: {discount: 0.9, menu: price_and_volume}
      seller: {discount: 0.9, menu: price_and_volume}
    algorithm: dqn
    steps: 1_000_000
  # It seeks its own gain, so the report's remarks on how little harm it does are beside the point.
  - name: profiteer
    base: victims
    env: {attacker: {aim: profit}}
    learn: {attacker: {menu: both, discount: 1}}
    algorithm: {name: ppo, batch: 8000, minibatch: 1000, lr: 0.01, entropy: 0.02, replicas: 8}
    steps: 400_000

adversaries: standard

evaluation: {episodes: 1000, baselines: [truthful]}
