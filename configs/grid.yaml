# All layers coupled: an attacker for each and one across them, and a new one against each defense.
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

  - {name: bound, base: victims, filters: [plausibility]}
  - {<<: *attacker, name: across_vs_bound, base: bound}
  - {name: radio_filters, base: victims, filters: [rate_limit, reputation, occupancy]}
  - {<<: *attacker, name: across_vs_radio_filters, base: radio_filters}
  # Every visit costs everybody, so the meters' filters are set for few false alarms.
  - {name: balance, base: victims, filters: [&balance {name: feeder_balance, false_alarms: 0.005}]}
  - {<<: *attacker, name: across_vs_balance, base: balance}
  - {name: trade_check, base: victims, filters: [&check {name: trade_check, false_alarms: 0.002}]}
  - {<<: *attacker, name: across_vs_trade_check, base: trade_check}
  - name: together
    base: victims
    filters: [plausibility, rate_limit, reputation, occupancy, *balance, *check]
  - {<<: *attacker, name: across_vs_together, base: together}

attacks:
  constant_orders: {name: saboteur, means: [orders]}
  constant_theft: {name: saboteur, means: [theft]}
  quiet_theft: {name: saboteur, means: [theft], abstains: true}
  constant_bursts: {name: saboteur, means: [radio]}
  constant_all: saboteur

evaluation: {episodes: 200}
