"""The CIFAR-10 residual networks of Deng et al. (2024)."""

from headway_workers.benchmarks import base
from headway_workers.benchmarks.base import Benchmark, Metric
from headway_workers.configs import ModelProfile
from headway_workers.datasets import cifar10
from headway_workers.options import Option

# The number of residual blocks in each stage, by benchmark name.
RESNET_BLOCK_COUNTS = {"cifar10-resnet18": (2, 2, 2, 2), "cifar10-resnet34": (3, 4, 6, 3)}


def _build_profile(block_counts: tuple[int, ...], width: int) -> ModelProfile:
    convolutions = [(3 * 9, width, 32 * 32)]  # (fan-in, output channels, output pixels)
    in_channels = width
    for stage, block_count in enumerate(block_counts):
        channels, pixel_count = width << stage, (32 >> stage) ** 2
        fan_ins = [in_channels * 9] + [channels * 9] * (2 * block_count - 1)
        if stage:
            fan_ins.append(in_channels)  # the 1 x 1 shortcut
        convolutions += [(fan_in, channels, pixel_count) for fan_in in fan_ins]
        in_channels = channels
    return ModelProfile(
        parameter_count=sum((fan_in + 2) * channels for fan_in, channels, _ in convolutions) + 10 * (in_channels + 1),
        flops=2 * sum(fan_in * channels * pixel_count for fan_in, channels, pixel_count in convolutions),
        activation_count=sum(channels * pixel_count for _, channels, pixel_count in convolutions),
        sample_bytes=3 * 32 * 32,
    )


def _define_resnet(depth: int) -> Benchmark:
    name = f"cifar10-resnet{depth}"
    return Benchmark(
        name=name,
        summary=f"ResNet{depth} on CIFAR-10, with crops and flips",
        options=(Option("width", int, 64, "channels of the first stage", ge=1, le=1024), base.SAMPLE_LIMIT_OPTION),
        metrics=(Metric("loss", "train"), *base.CLASSIFIER_METRICS),
        defaults={
            "optimizer": ["sgd", "shb", "shb-dw", "adam"],
            "mu_max": [0.9, 0.99],
            "epsilon": 0.1,
            "epsilon_schedule": {"name": "step", "at_epochs": [60, 120, 180]},
            "epochs": 200,
            "batch_size": 256,
        },
        couples_samples=lambda options: True,
        get_profile=lambda options: _build_profile(RESNET_BLOCK_COUNTS[name], options["width"]),
        describe_dataset=base.limit_train_samples(cifar10.describe_dataset),
        builder="headway_workers.tasks.resnets:build_resnet_task",
    )


BENCHMARKS = (_define_resnet(18), _define_resnet(34))
