# Table 2 with narrow layers, 5,000 samples and 6,000 updates.
name: table2-small
benchmark:
  - {name: curves, layers: [64, 32, 6], cases: 5000}
  - {name: mnist-autoencoder, layers: [64, 32, 16], cases: 5000}
  - {name: faces, layers: [64, 32, 16], cases: 5000}
optimizer: nag
mu_max: [0.99, 0.995, 0.999]
epsilon: [0.01, 0.003, 0.001, 0.0001]
updates: 6000
batch_size: 50
momentum_schedule: {name: sutskever, period: 2}
finish: 200
diagnostics: {before_finish: true}
