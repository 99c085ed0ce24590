# Initialization with narrow layers, 5,000 samples and 6,000 updates.
name: ablation-init-small
benchmark: {name: curves, layers: [100, 50, 25, 6], cases: 5000}
optimizer: [sgd, nag]
mu_max: 0.99
init: [sparse, glorot, torch]
init_scale: [1, 4]
epsilon: [0.05, 0.01, 0.003]
updates: 6000
batch_size: 50
momentum_schedule: {name: sutskever, period: 2}
finish: 200
