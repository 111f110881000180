# The paper's Double DQN, 4-20-512-256-128-100: one update of 32 per policy and market step.
env: {name: market, buyers: 20, sellers: 20, rules: published, attacker: {side: none}}
threads: 1
stages:
  - name: victims
    learn:
      buyer: {discount: 0.99, network: {hidden: [20, 512, 256, 128]}}
      seller: {discount: 0.7, network: {hidden: [20, 512, 256, 128]}}
    algorithm:
      name: dqn
      batch: 2000 # 5 episodes, or 50 market steps
      updates: 50
      minibatch: 32
      replay: 3000
      target_every: 5
      lr: 0.001
      anneal: false
    steps: 150_000
