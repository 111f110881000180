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

  - &attacker
    name: across
    base: victims
    learn: {attacker: {menu: all, discount: 0.95}}
    algorithm: {name: ppo, batch: 9600, minibatch: 1200, epochs: 3, lr: 0.01, entropy: 0.005, replicas: 8}
    steps: 240_000
  - {<<: *attacker, name: in_market, learn: {attacker: {menu: market, discount: 0.95}}}
  - {<<: *attacker, name: in_meters, learn: {attacker: {menu: meters, discount: 0.95}}, steps: 100_000}
  - {<<: *attacker, name: in_radio, learn: {attacker: {menu: radio, discount: 0.95}}, steps: 190_000}

attacks:
  constant_orders: {name: saboteur, means: [orders]}
  constant_theft: {name: saboteur, means: [theft]}
  constant_bursts: {name: saboteur, means: [radio]}
  constant_all: saboteur

evaluation: {episodes: 200}
