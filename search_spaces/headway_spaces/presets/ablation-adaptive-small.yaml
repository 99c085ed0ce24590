# Adaptive methods with narrow layers, 5,000 samples and 6,000 updates.
name: ablation-adaptive-small
benchmark: {name: curves, layers: [100, 50, 25, 6], cases: 5000}
optimizer:
  - {name: nag, mu_max: [0.9, 0.99], epsilon: [0.05, 0.01, 0.003]}
  - {name: adam, epsilon: [1e-2, 3e-3, 1e-3], mu_max: [0.9, 0.99]}
  - {name: adamw, epsilon: [1e-2, 3e-3, 1e-3]}
  - {name: rmsprop, epsilon: [1e-2, 3e-3, 1e-3], mu_max: [0, 0.9]}
  - {name: adagrad, epsilon: [0.3, 0.1, 0.03, 0.01]}
updates: 6000
batch_size: 50
momentum_schedule: {name: sutskever, period: 2}
finish: 200
