# The fuzzy c-means DQN, its ablation and six supervised controls (Sensors 22(21):8543, 2022).
env:
  name: meters
  meters: 202
  thieves: 12 # 5.9%, as in the paper's data
  attackers: 0
  days: 7
  history: 0
  inspections: 1
  held_out: 0.2
  validation: 0.2
budgets: [0]

stages:
  - &dqn
    name: fuzzy_dqn
    learn:
      detector: {discount: 0.1, network: {hidden: [128, 128, 128, 128, 128], dropout: 0.5}}
    algorithm: &method
      name: fuzzy_dqn
      batch: 9898 # 7 episodes
      updates: 350 # an epoch: the paper's 89,500 samples
      minibatch: 256
      replay: 89_500
      lr: 0.001
      anneal: false
    steps: 593_880 # 60 epochs
  - {<<: *dqn, name: plain_dqn, algorithm: {<<: *method, name: dqn}}
  - {name: majority, filters: [majority]}
  - {name: logistic, filters: [{name: logistic, features: raw, false_alarms: null}]}
  - {name: svm, filters: [{name: svm, features: raw, false_alarms: null}]}
  - {name: boosting, filters: [{name: boosting, features: raw, false_alarms: null}]}
  - name: cnn
    filters: [&neural {name: neural, network: cnn, updates: 21_000, lr: 0.001, false_alarms: null}]
  - {name: lstm, filters: [{<<: *neural, network: lstm}]}
  - {name: tcn, filters: [{<<: *neural, network: tcn}]}

evaluation: {episodes: 50}
