# Deng et al.: ResNet18 for 90 epochs at a constant learning rate.
name: deng-resnet18
benchmark: cifar10-resnet18
optimizer: [sgd, shb, shb-dw, {name: adam, epsilon: 1e-4}]
epsilon: 0.01
epsilon_schedule: constant
epochs: 90
