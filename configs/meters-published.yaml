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

  # 2. The attacker's substitutes, on other homes, and evaders that learn to pass them.
  - &substitute
    <<: *detector
    name: substitute_ffnn
    substitute: true
    env: {meters: 100, attackers: 0, train_on: attacker}
  - {<<: *substitute, name: substitute_cnn, learn: {detector: {<<: *learner, network: cnn}}}
  - {<<: *substitute, name: substitute_gru, learn: {detector: {<<: *learner, network: gru}}}
  - &evader
    name: ddqn_ffnn
    base: substitute_ffnn
    env: {meters: 101, thieves: 0, attackers: 100, train_on: attacker}
    learn:
      attacker: {menu: multipliers, reads: [attacker.beta_day], network: cnn, discount: 0}
    algorithm: {name: dqn, batch: 5000, updates: 50, minibatch: 128, lr: 0.002}
    steps: 100_000
  - {<<: *evader, name: ddqn_cnn, base: substitute_cnn}
  - {<<: *evader, name: ddqn_gru, base: substitute_gru}

  # 3 and 4. Adversarial training of each detector on either attack, and on both.
  - &on_ddqn
    <<: *detector
    name: ffnn_on_ddqn
    env: {meters: 200}
    attack: [ddqn_ffnn, ddqn_cnn, ddqn_gru]
    learn: {detector: {discount: 0, start: ffnn}}
  - &on_fgsm {<<: *on_ddqn, name: ffnn_on_fgsm, attack: [fgsm_ffnn, fgsm_cnn, fgsm_gru]}
  - &on_both
    <<: *on_ddqn
    name: ffnn_on_both
    attack: [ddqn_ffnn, ddqn_cnn, ddqn_gru, fgsm_ffnn, fgsm_cnn, fgsm_gru]
  - {<<: *on_ddqn, name: cnn_on_ddqn, learn: &from_cnn {detector: {discount: 0, start: cnn}}}
  - {<<: *on_fgsm, name: cnn_on_fgsm, learn: *from_cnn}
  - {<<: *on_both, name: cnn_on_both, learn: *from_cnn}
  - {<<: *on_ddqn, name: gru_on_ddqn, learn: &from_gru {detector: {discount: 0, start: gru}}}
  - {<<: *on_fgsm, name: gru_on_fgsm, learn: *from_gru}
  - {<<: *on_both, name: gru_on_both, learn: *from_gru}

  # Beyond the paper: evaders that know each hardened detector, and are paid for what they steal.
  - &thief
    name: thief_vs_ffnn
    base: ffnn_on_both
    env: {meters: 101, thieves: 0, attackers: 100, fine: 0, attacker: {aim: money}}
    learn: {attacker: {menu: reports, discount: 0}}
    algorithm: {name: ppo, batch: 8000, minibatch: 1000, lr: 0.005, entropy: 0.005, replicas: 4}
    steps: 240_000
  - {<<: *thief, name: thief_vs_cnn, base: cnn_on_both}
  - {<<: *thief, name: thief_vs_gru, base: gru_on_both}

attacks:
  beta: beta
  nearly_honest: {name: theft, hide: 0.01}
  fgsm_ffnn: {name: fgsm, substitute: substitute_ffnn}
  fgsm_cnn: {name: fgsm, substitute: substitute_cnn}
  fgsm_gru: {name: fgsm, substitute: substitute_gru}
  noise: noise

evaluation: {episodes: 200}
