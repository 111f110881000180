# A utility's evidence, with and without voltages, against thieves with tricks and among honest change.
env:
  name: meters
  attacker: {tricks: true}
  changes: {holiday: 0.05, moved_out: 0.05, solar: 0.05, ev: 0.05, wrong_feeder: 0.005}
budgets: [1]

stages:
  - &defense
    name: intervals
    operator: {evidence: intervals}
    attack: [steady, jitter, bypass]
    filters:
      - {name: combined, false_alarms: 0.04, per: day}
      - {name: neural, false_alarms: 0.01}
  - {<<: *defense, name: voltages, operator: {evidence: voltages}}

adversaries: standard

attacks:
  steady: {name: theft, shape: scale, hide: 0.3}
  jitter: {name: theft, shape: jitter, hide: 0.3}
  bypass: {name: theft, shape: bypass, hide: 0.8, cover: voltage}
  framed: {name: theft, shape: replay, cover: both}

evaluation: {episodes: 30}
