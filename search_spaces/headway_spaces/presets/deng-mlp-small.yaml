# Deng et al.'s ReLU network with 128 units per layer, for 15 epochs.
name: deng-mlp-small
benchmark: {name: mnist-mlp, layers: [128, 128]}
optimizer: [sgd, shb, {name: shb-dw, decay: 0.996}, adam]
epochs: 15
seeds: 3
eval_every: 234
