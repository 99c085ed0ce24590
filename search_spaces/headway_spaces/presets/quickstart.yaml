# A small Curves autoencoder on generated data, which shows the effect of momentum. Takes 1 to 2 minutes.
name: quickstart
benchmark: {name: curves, layers: [64, 32, 6], cases: 5000}
optimizer: [sgd, cm, nag]
mu_max: [0.9, 0.99]
epsilon: [0.03, 0.01, 0.003]
seeds: 3
updates: 3000
batch_size: 50
momentum_schedule: {name: sutskever, period: 10}
finish: 200
