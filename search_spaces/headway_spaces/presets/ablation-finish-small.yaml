# The timing of the final drop in momentum with narrow layers, 5,000 samples and 6,000 updates.
name: ablation-finish-small
benchmark: {name: curves, layers: [100, 50, 25, 6], cases: 5000}
optimizer: nag
mu_max: 0.99
epsilon: [0.01, 0.003, 0.001]
updates: 6000
batch_size: 50
momentum_schedule: {name: sutskever, period: 2}
finish: [0, 20, 200, 1000, 3000]
