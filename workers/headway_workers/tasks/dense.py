"""Helpers for the fully connected tasks."""

from collections.abc import Callable, Container, Sequence
from itertools import pairwise

from torch import Tensor, nn


def build_dense_network(
    widths: Sequence[int], activation: Callable[[], nn.Module], linear: Container[int] = ()
) -> nn.Sequential:
    """Build an MLP. The last layer, and layers whose 1-based index is in `linear`, have no activation."""
    model = nn.Sequential()
    for index, (fan_in, fan_out) in enumerate(pairwise(widths), 1):
        model.append(nn.Linear(fan_in, fan_out))
        if index < len(widths) - 1 and index not in linear:
            model.append(activation())
    return model


def scale_pixels(pixels: Tensor) -> Tensor:
    """Scale `pixels` in place from [0, 255] to [0, 1]."""
    return pixels.mul_(1 / 255)
