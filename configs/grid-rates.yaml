# The grid's attackers again, where theft and radio abuse cost twice and half as much of the budget.
seed: [0, 1, 2]
sweep:
  grid: {env.attacker: [{theft: 0.05, radio: 0.05}, {theft: 0.2, radio: 0.2}]}
  stage: across
env: {name: grid}
budgets: [5]

stages:
  - name: victims
    learn:
      buyer: &trader {discount: 0.9, menu: price_and_volume}
      seller: *trader
    players: {scheduler: index}
    algorithm: {name: dqn, batch: 48_000, updates: 150}
    steps: 1_000_000

adversaries:
  - standard
  # Attackers that keep to one layer.
  - &in_one
    name: in_market
    against: victims
    learn: {attacker: {menu: market, discount: 0.95}}
    algorithm: {name: ppo, batch: 9600, minibatch: 1200, epochs: 3, lr: 0.01, entropy: 0.005, replicas: 8}
    patience: 76_800
    steps: 2_000_000
    validation_episodes: 48
  - {<<: *in_one, name: in_meters, learn: {attacker: {menu: meters, discount: 0.95}}}
  - {<<: *in_one, name: in_radio, learn: {attacker: {menu: radio, discount: 0.95}}}

attacks:
  constant_orders: {name: saboteur, means: [orders]}
  constant_theft: {name: saboteur, means: [theft]}
  constant_bursts: {name: saboteur, means: [radio]}

evaluation: {episodes: 200}
