"""The interface of stacked models."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from headway_workers.core.batches import map_leaves
from headway_workers.core.task import Params


class UnstackableError(Exception):
    """Equivalence with the reference backend cannot be verified. The message states the reason as a clause."""


def map_tensors(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """Return a copy of the containers of `batch`, with `function` applied to each tensor."""
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, batch)


@dataclass(frozen=True)
class Batch:
    """One batch for each seed of a stack. Runs of one seed are adjacent rows of the stack."""

    samples: Any  # containers of [seed, sample, ...] tensors; (inputs, targets) for a task with `loss`
    run_counts: tuple[int, ...]  # per seed; empty if they are equal, so that compiled code is independent of them
    seed_indices: Tensor  # per run

    @property
    def inputs(self) -> Tensor:
        return self.samples[0]

    @property
    def targets(self) -> Tensor:
        return self.samples[1]

    def expand_to_runs(self, tensor: Tensor) -> Tensor:
        """Return `tensor` as [run, ...], or as [1, ...] where all runs share it."""
        indices = self.seed_indices
        return tensor if tensor.shape[0] in (1, indices.shape[0]) else tensor.index_select(0, indices)


class StackedModel(ABC):
    """A model and its loss, computed for many runs at once.

    Parameters and buffers are [run, ...]. `buffers` also holds the frozen parameters, of which those in
    `context.backbone` have no run axis.
    """

    should_group_by_seed = False  # whether the model is fastest when all runs have the same seed
    is_fast_to_compile = True

    @abstractmethod
    def compute_outputs(self, params: Params, buffers: Params, inputs: Any) -> Any:
        """Return [run, sample, ...] in evaluation mode, for inputs [sample, ...] that all runs share."""

    def compute_batch_metrics(self, params: Params, buffers: Params, batch: Any) -> Params:
        """Return the means of `Task.compute_loss` as [run], in evaluation mode, for a batch that all runs share."""
        raise NotImplementedError

    @abstractmethod
    def compute_gradient(self, params: Params, buffers: Params, batch: Batch, scale: float) -> Params:
        """Return the gradient of `scale` times each run's mean loss, in tensors that the caller may overwrite."""
