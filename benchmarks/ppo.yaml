# PPO, 64-64: 1,280 market steps a round, 4 epochs, minibatches of 1,280.
env: {name: market, buyers: 20, sellers: 20, attacker: {side: none}}
threads: 1
stages:
  - name: victims
    learn:
      buyer: {network: {hidden: [64, 64]}}
      seller: {network: {hidden: [64, 64]}}
    algorithm: {name: ppo, batch: 51_200, epochs: 4, minibatch: 1280, lr: 0.001, anneal: false}
    steps: 1_792_000
