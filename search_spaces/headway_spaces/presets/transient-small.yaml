# The end of the transient phase, with narrow layers, 5,000 samples and 6,000 updates.
name: transient-small
benchmark: {name: curves, layers: [100, 50, 25, 6], cases: 5000}
optimizer: [sgd, nag]
mu_max: [0.9, 0.99]
epsilon: [0.01, 0.001]
diagnostics: {gradient_lags: [1, 10, 100]}
updates: 6000
batch_size: 50
momentum_schedule: {name: sutskever, period: 2}
finish: 200
