# Deng et al.'s 200-epoch ResNets at an eighth of the width, on 2,000 samples for 10 epochs.
name: deng-resnets-small
benchmark:
  - {name: cifar10-resnet18, width: 8, cases: 2000}
  - {name: cifar10-resnet34, width: 8, cases: 2000}
optimizer: [sgd, shb, {name: shb-dw, decay: 0.9}, adam]
epochs: 10
epsilon_schedule: {name: step, at_epochs: [3, 6, 9]}
batch_size: 64
