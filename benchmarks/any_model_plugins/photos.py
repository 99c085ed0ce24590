"""A task whose loader is the bottleneck: a small network on random crops of JPEG files of ImageNet's typical size."""

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from headway import Task, benchmark


def build_model(class_count):
    layers = [nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32 * 3 * 3, class_count))


def load_images(directory, *image_transforms):
    normalize = transforms.Normalize(torch.tensor(0.5), torch.tensor(0.25))
    return ImageFolder(directory, transforms.Compose([*image_transforms, transforms.ToTensor(), normalize]))


@benchmark
def photos(data_dir) -> Task:
    crop = transforms.RandomResizedCrop(32, scale=(0.5, 1))
    train = load_images(data_dir / "photos/train", crop, transforms.RandomHorizontalFlip())
    val = load_images(data_dir / "photos/val", transforms.Resize(32), transforms.CenterCrop(32))
    return Task(
        model=lambda: build_model(len(train.classes)),
        loss=nn.CrossEntropyLoss(),
        train=DataLoader(train, batch_size=32, shuffle=True),
        val=DataLoader(val, batch_size=32),
    )
