# Table 3 with narrow layers, 5,000 samples and 12,000 updates.
name: table3-small
benchmark: {name: curves, layers: [100, 50, 25, 6], cases: 5000}
optimizer: nag
mu_max: 0.999
init_scale: [0.25, 0.5, 1, 2, 4]
epsilon: [0.005, 0.001, 0.0003]
updates: 12000
batch_size: 100
momentum_schedule: {name: sutskever, period: 4}
finish: 300
