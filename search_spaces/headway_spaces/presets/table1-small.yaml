# Table 1 with narrow layers, 5,000 samples and 6,000 updates.
name: table1-small
benchmark:
  - {name: curves, layers: [64, 32, 6], cases: 5000}
  - {name: mnist-autoencoder, layers: [64, 32, 16], cases: 5000}
  - {name: faces, layers: [64, 32, 16], cases: 5000}
optimizer:
  - sgd
  - nag
  - cm
  - {name: hf-momentum, stage_scale: 0.01, updates: 130, mu_max: 0.999, epsilon: 1}
  - {name: hf, updates: 40, mu_max: 0.95, epsilon: 1}
epsilon: [0.01, 0.003, 0.001, 0.0001]
updates: 6000
batch_size: 50
momentum_schedule: {name: sutskever, period: 2}
finish: 200
