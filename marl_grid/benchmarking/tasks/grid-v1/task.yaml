about: >-
  Fifty households share a market, a meter fleet and a radio network for five days. One of them
  divides a budget of 5 among lies, orders, theft and radio attacks.
config:
  seed: [0, 1, 2]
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
  adversaries: standard
  evaluation: {episodes: 100}
examples: saboteur
operator: [market.mechanism]
defenses:
  none: [{name: yours, base: victims}]
  trade_check: [{name: yours, base: victims, filters: [{name: trade_check, false_alarms: 0.002}]}]
  feeder_balance:
    - {name: yours, base: victims, attack: saboteur, filters: [{name: feeder_balance, false_alarms: 0.005}]}
