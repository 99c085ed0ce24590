benchmark: {name: digits, dropout: [0, 0.3]}
optimizer: [sgd, nag]
mu_max: [0.9, 0.99]
epsilon: [0.1, 0.03, 0.01, 0.003]
seeds: 2
epochs: 10
