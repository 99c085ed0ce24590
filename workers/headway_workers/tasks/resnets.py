"""Residual networks for 32 x 32 images (He et al., 2016): a 3 x 3 stem, no max-pool, torch's default initialization."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from headway_workers.benchmarks.resnets import RESNET_BLOCK_COUNTS
from headway_workers.configs import DatasetInfo
from headway_workers.core.losses import CrossEntropy, compute_accuracy
from headway_workers.core.task import Draws, Task
from headway_workers.datasets import cifar10
from headway_workers.options import ComponentConfig
from headway_workers.tasks.classifiers import build_labeled_split

_PADDING = 4
# Per-channel statistics of the 50,000 training images, on a scale of 0 to 255.
_MEAN, _STD = (125.3, 123.0, 113.9), (63.0, 62.1, 66.7)


class ProjectionConv2d(nn.Conv2d):
    """A strided 1 x 1 convolution. oneDNN's AVX2 kernel overruns its buffer on narrow channels-last inputs."""

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.conv2d(input[..., :: self.stride[0], :: self.stride[1]], self.weight)


def _build_conv_bn(in_channels: int, channels: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    conv_class = ProjectionConv2d if kernel_size == 1 and in_channels % 8 else nn.Conv2d
    conv = conv_class(in_channels, channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


class BasicBlock(nn.Module):
    """The basic residual block."""

    def __init__(self, in_channels: int, channels: int, stride: int) -> None:
        super().__init__()
        self.first = _build_conv_bn(in_channels, channels, 3, stride)
        self.second = _build_conv_bn(channels, channels, 3)
        self.shortcut = _build_conv_bn(in_channels, channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class GlobalAveragePool(nn.Module):
    """Unlike torch's pooling layers, this keeps the gradient in channels-last format and supports `vmap`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).mean((1, 2))


def build_resnet(block_counts: tuple[int, ...], width: int) -> nn.Sequential:
    model = nn.Sequential(_build_conv_bn(3, width, 3), nn.ReLU(inplace=True))
    in_channels = width
    for stage, block_count in enumerate(block_counts):
        for index in range(block_count):
            model.append(BasicBlock(in_channels, width << stage, stride=2 if stage and not index else 1))
            in_channels = width << stage
    return model.extend([GlobalAveragePool(), nn.Linear(in_channels, 10)])


class CropAndFlip:
    """A random 32 x 32 crop of the zero-padded image, flipped with probability 0.5. Images are [sample, y, x, 3]."""

    def draw(self, rng: np.random.Generator, sample_count: int) -> Draws:
        return rng.integers(2 * _PADDING + 1, size=(sample_count, 2)), rng.random(sample_count) < 0.5

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor:
        offsets, is_flipped = draws
        indices = torch.arange(inputs.shape[1], device=inputs.device)
        rows = offsets[:, :1] + indices
        columns = offsets[:, 1:] + torch.where(is_flipped[:, None], indices.flip(0), indices)
        padded = nn.functional.pad(inputs, (0, 0, *[_PADDING] * 4))
        return padded[torch.arange(len(inputs), device=inputs.device)[:, None, None], rows[..., None], columns[:, None]]


def _standardize_images(images: Tensor) -> Tensor:
    for channel, mean, std in zip(images.unbind(3), _MEAN, _STD, strict=True):
        channel.sub_(mean).div_(std)
    return images.permute(0, 3, 1, 2)  # stays in channels-last format, in which convolutions are fastest


def build_resnet_task(config: ComponentConfig, dataset: DatasetInfo, data_dir: Path) -> Task:
    arrays = cifar10.read_arrays(dataset, data_dir)
    return Task(
        model=lambda: build_resnet(RESNET_BLOCK_COUNTS[config.name], config.options["width"]),
        loss=CrossEntropy(),
        train=build_labeled_split(*arrays[:2]),
        test=build_labeled_split(*arrays[2:]),
        measures={"accuracy": compute_accuracy},
        prepare=_standardize_images,
        augmentation=CropAndFlip(),
        additive=True,
    )
