# Deng et al.: ResNet18 and ResNet34 for 200 epochs with a stepped learning rate; reports test accuracy.
name: deng-resnets
benchmark: [cifar10-resnet18, cifar10-resnet34]
