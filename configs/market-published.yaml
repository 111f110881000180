# The auction paper's rules, network and discriminator, as published (Li et al., 2023).
env: {name: market, buyers: 10, sellers: 10, rules: published}
budgets: [0, 0.25, 0.5, 1] # the paper's text doesn't give its sizes of perturbation

stages:
  - name: victims
    env: {attacker: {side: none}}
    learn:
      buyer: {discount: 0.99, network: {hidden: [20, 512, 256, 128]}}
      seller: {discount: 0.7, network: {hidden: [20, 512, 256, 128]}}
    algorithm:
      name: dqn
      batch: 1 # one episode, then one update for each of its slots
      updates: 10
      minibatch: 32
      replay: 3000
      target_every: 5
      lr: 0.001
      anneal: false
      epsilon_start: 0.99
      epsilon_end: 0
      epsilon_decay: 0.1 # 8,000 of 80,000 slots
    steps: 1_600_000 # 8,000 episodes x 10 slots x 20 traders

  - &discriminator
    name: discriminator
    base: victims
    attack: fgsm_published
    filters:
      - name: discriminator
        flagged: refuse
        false_alarms: null
        real: 20_000
        attacked: 4000
        updates: 2000
  - {<<: *discriminator, name: sellers_discriminator, env: {attacker: {side: seller}}}

attacks:
  fgsm_published: {name: fgsm, surface: published, filters: ignored}
  noise_published: {name: noise, surface: published}
  fgsm: {name: fgsm, surface: lie}

evaluation:
  episodes: 1000
  baselines: [random, truthful]
