"""python examples/write_images.py;  headway run examples/resnet.yaml --plugin examples/resnet.py"""

import timm
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from headway import Task, benchmark


@benchmark(goals={"accuracy": "maximize"})
def resnet(data_dir, image_size: int = 64) -> Task:
    """Fine-tunes a pretrained ResNet18 on images/train and images/val, with timm's random crops and flips."""
    train = ImageFolder(data_dir / "images/train", timm.data.create_transform(image_size, True, scale=(0.5, 1)))
    val = ImageFolder(data_dir / "images/val", timm.data.create_transform(image_size))
    return Task(
        model=lambda: timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(train.classes)),
        loss=nn.CrossEntropyLoss(),
        train=DataLoader(train, batch_size=16, shuffle=True, num_workers=2),
        val=DataLoader(val, batch_size=16),
        measures={"accuracy": lambda logits, labels: (logits.argmax(1) == labels).float().mean()},
    )
