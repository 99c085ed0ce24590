benchmark: {name: spirals, width: [16, 64]}
optimizer: nag
mu_max: [0.5, 0.9, 0.99]
epsilon: [0.3, 0.1, 0.03, 0.01]
seeds: 3
epochs: 40
