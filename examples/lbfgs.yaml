benchmark: spirals
optimizer: {name: lbfgs, history_size: [5, 20]}
epsilon: [0.3, 1]
batch_size: 2000              # the whole training set
updates: 40
seeds: 3
