# The evasion paper's one-day task and its four experiments (El-Toukhy et al., 2023).
env:
  name: meters
  meters: 150 # a third each: benign, malicious (plain β-theft) and evasion samples
  thieves: 50
  attackers: 50
  days: 1
  history: 0
  inspections: 1
  attacker: {aim: evasion}
  held_out: 0.33
  validation: 0.02 # no threshold is set: the detectors take their best action
  attacker_homes: 0.5
budgets: [1]

stages:
  # 1. Three detectors.
  - &detector
    name: ffnn
    env: {meters: 100, attackers: 0}
    learn: {detector: &learner {discount: 0, reads: [detector.day], network: {hidden: [128, 128]}}}
    algorithm: {name: dqn, batch: 10_000, updates: 100, minibatch: 128, lr: 0.002}
    steps: 400_000
  - {<<: *detector, name: cnn, learn: {detector: {<<: *learner, network: cnn}}}
  - {<<: *detector, name: gru, learn: {detector: {<<: *learner, network: gru}}}

  # 2. The attacker's substitute, on other homes, and an evader that learns to pass it.
  - <<: *detector
    name: substitute
    substitute: true
    env: {meters: 100, attackers: 0, train_on: attacker}
    learn: {detector: {<<: *learner, network: cnn}}
  - &evader
    name: ddqn
    base: substitute
    env: {meters: 101, thieves: 0, attackers: 100, train_on: attacker}
    learn:
      attacker: {menu: multipliers, reads: [attacker.beta_day], network: cnn, discount: 0}
    algorithm: {name: dqn, batch: 5000, updates: 50, minibatch: 128, lr: 0.002}
    steps: 100_000

  # 3 and 4. Adversarial training on either attack, and on both.
  - &hardened
    <<: *detector
    name: hardened_ddqn
    env: {meters: 200}
    attack: ddqn
    learn: {detector: {discount: 0, start: cnn}}
  - {<<: *hardened, name: hardened_fgsm, attack: fgsm}
  - {<<: *hardened, name: hardened_both, attack: [ddqn, fgsm]}

  # Beyond the paper: evaders that know each hardened detector, and are paid for what they steal.
  - &thief
    name: thief_vs_hardened_ddqn
    base: hardened_ddqn
    env: {meters: 101, thieves: 0, attackers: 100, fine: 0, attacker: {aim: money}}
    learn: {attacker: {menu: reports, discount: 0}}
    algorithm: {name: ppo, batch: 8000, minibatch: 1000, lr: 0.005, entropy: 0.005, replicas: 4}
    steps: 240_000
  - {<<: *thief, name: thief_vs_hardened_fgsm, base: hardened_fgsm}
  - {<<: *thief, name: thief_vs_hardened_both, base: hardened_both}

attacks:
  beta: beta
  fgsm: {name: fgsm, substitute: substitute}
  noise: noise

evaluation: {episodes: 200}
