# The Curves row of Table 1 with narrow layers, 5,000 samples and 12,000 updates.
name: table1-curves-small
benchmark: {name: curves, layers: [100, 50, 25, 6], cases: 5000}
optimizer:
  - {name: sgd, epsilon: [0.2, 0.1, 0.05, 0.01]}
  - nag
  - cm
  - {name: hf-momentum, stage_scale: 0.01, updates: 130, mu_max: 0.999, epsilon: 1}
  - {name: hf, updates: 80, mu_max: 0.95, epsilon: 1}
epsilon: [0.05, 0.01, 0.005, 0.001]
updates: 12000
batch_size: 100
momentum_schedule: {name: sutskever, period: 4}
finish: 300
