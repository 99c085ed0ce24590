# Deng et al.'s 90-epoch ResNet18 at an eighth of the width, on 4,000 samples for 9 epochs.
name: deng-resnet18-small
benchmark: {name: cifar10-resnet18, width: 8, cases: 4000}
optimizer: [sgd, shb, {name: shb-dw, decay: 0.97}, {name: adam, epsilon: 1e-4}]
epsilon: 0.01
epsilon_schedule: constant
epochs: 9
batch_size: 64
