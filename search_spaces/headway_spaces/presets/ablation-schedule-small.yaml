# The shape of the momentum schedule with narrow layers, 5,000 samples and 6,000 updates.
name: ablation-schedule-small
benchmark: {name: curves, layers: [100, 50, 25, 6], cases: 5000}
optimizer: [nag, cm]
mu_max: 0.99
epsilon: [0.01, 0.003, 0.001]
updates: 6000
batch_size: 50
momentum_schedule: [constant, {name: sutskever, period: 2}, {name: two-stage, switch: 100}, nesterov, linear, cosine]
finish: 200
