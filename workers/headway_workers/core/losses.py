"""Losses with closed-form derivatives, and common metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


class Loss(ABC):
    """A mean over samples with closed-form derivatives, so that specialized stacked models need no autograd."""

    @abstractmethod
    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's derivative, for outputs [run, sample, ...] and targets [run or 1, sample, ...].

        `outputs` may be overwritten.
        """

    @abstractmethod
    def build_hessian_product(self, outputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the product with each sample's second derivative. The product may overwrite its argument."""


class CrossEntropy(Loss):
    """Softmax cross-entropy over the last axis, against class indices, summed over any intermediate axes.

    The computation uses the layout [..., class, sample]: a CPU vectorizes over the long axis, and a softmax over ten
    contiguous elements is twenty times slower.
    """

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        log_probabilities = outputs.transpose(0, -1).log_softmax(0).gather(0, targets[..., None].transpose(0, -1))
        return -log_probabilities.sum() / len(outputs)

    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        classes = torch.arange(outputs.shape[-1], device=outputs.device)[:, None]
        one_hot = (targets.unsqueeze(-2) == classes).to(outputs.dtype)
        return outputs.mT.softmax(-2).sub_(one_hot).mT

    def build_hessian_product(self, outputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
        probabilities = outputs.softmax(-1)
        return lambda u: u.sub_((probabilities * u).sum(-1, keepdim=True)).mul_(probabilities)


class LogisticCrossEntropy(Loss):
    """Cross-entropy of logistic outputs, from their logits, summed over each sample's outputs."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (functional.softplus(outputs, threshold=40) - outputs * targets).sum() / len(outputs)

    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.sigmoid_().sub_(targets)

    def build_hessian_product(self, outputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
        variance = outputs.sigmoid() * (-outputs).sigmoid()
        return lambda u: u.mul_(variance)


class SquaredError(Loss):
    """Squared error summed over each sample's outputs, with no factor of 1/2."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum() / len(outputs)

    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.sub_(targets).mul_(2)

    def build_hessian_product(self, outputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda u: u.mul_(2)


def mark_correct_predictions(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return 1 where the argmax over the last axis equals the target, and 0 elsewhere."""
    return (outputs.max(-1).indices == targets).to(outputs.dtype)


def compute_accuracy(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the fraction of predictions whose argmax equals the target."""
    return mark_correct_predictions(outputs, targets).mean()
