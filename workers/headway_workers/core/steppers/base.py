"""The state of a stack, and the interface of the optimizers that update it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, groupby
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from headway_workers.configs import RunHyperparameters
from headway_workers.core.context import TrainingContext
from headway_workers.core.models.base import Batch, StackedModel
from headway_workers.core.seeding import RngStream, seed_globals
from headway_workers.core.task import Params


@dataclass
class StackState:
    """The runs of one stack. Parameters and buffers are [run, ...], and are only modified in place."""

    context: TrainingContext
    runs: Sequence[RunHyperparameters]
    params: Params
    buffers: Params
    fused_model: StackedModel | None = None  # replaces the context's stacked model in `compute_gradient`

    def __post_init__(self) -> None:
        groups = [(seed, len(list(runs))) for seed, runs in groupby(run.seed for run in self.runs)]
        self.seeds, run_counts = zip(*groups, strict=True)
        rows = [index for index, run_count in enumerate(run_counts) for _ in range(run_count)]
        self._run_counts = run_counts if len(set(run_counts)) > 1 else ()
        self.seed_indices = torch.tensor(rows, device=self.context.device)
        self.backbone = self.context.backbone.clone_tensors()  # frozen parameters without a run axis

    def seed_update(self, update: int) -> None:
        """Seed the global generators for the update with the index `update`, if the model draws from them."""
        if self.context.is_random:
            seed_globals(self.seeds[0], RngStream.MODEL, update, self.context.is_cuda)

    def draw_updates(self, start: int, update_count: int) -> Iterator[tuple[Tensor, ...]]:
        """Yield the draws of each update, which are those of its `accumulate` batches in sequence."""
        batch_count = self.context.workload.accumulate
        draws = self.context.data.draw_batches(self.seeds, start * batch_count, update_count * batch_count)
        return batched(chain.from_iterable(zip(*draws, strict=True)), len(draws) * batch_count)

    def compute_gradient(self, params: Params, buffers: Params, draws: Sequence[Tensor]) -> Params:
        """Return the gradient of the mean loss of one update's batches, and update `buffers` in place."""
        model, batch_count = self.fused_model or self.context.stacked_model, self.context.workload.accumulate
        draw_count, scale = len(draws) // batch_count, self.context.loss_scale / batch_count
        total: Params = {}
        for start in range(0, len(draws), draw_count):
            batch = self.build_batch(draws[start : start + draw_count])
            gradient = model.compute_gradient(params, buffers | self.backbone, batch, scale)
            total = {name: total[name].add_(tensor) for name, tensor in gradient.items()} if total else gradient
        return total

    def build_batch(self, draws: Sequence[Tensor]) -> Batch:
        """Return the batch of every seed, from the `draws` of one batch index."""
        return Batch(self.context.data.build_batches(*draws), self._run_counts, self.seed_indices)

    def build_column(self, values: Sequence[float]) -> Tensor:
        """Return one value per run as [run, 1], which broadcasts over a flattened parameter."""
        return torch.tensor(values, dtype=self.context.dtype, device=self.context.device)[:, None]


class Stepper(Protocol):
    """An optimizer bound to one stack."""

    state: Params  # optimizer state; each tensor is [run, ...] and is only modified in place

    def step(self, mu: Tensor, epsilon: Tensor, t: Tensor, *draws: Tensor) -> None:
        """Apply update `t`. `mu` and `epsilon` are [run, 1], and `t` is [1, 1] in float64."""

    def collect_metrics(self) -> dict[str, Tensor]:
        """Return the optimizer's metrics, each as [run]. Called once per evaluation."""


class Schedule(NamedTuple):
    """The scheduled values of one update, on the stack's device."""

    mu: Tensor  # [run, 1]
    epsilon: Tensor  # [run, 1]
    t: Tensor  # [1, 1] in float64


class StackUpdate(ABC):
    """An implementation of a stack's first-order update on a GPU. It is verified and timed before it is used.

    The stack calls `load_state`, then `apply` for each of some consecutive updates, then `store_state`, all without
    gradient recording. Outside such a sequence, `StackState.params` and `Stepper.state` hold the runs' state, and may
    be modified. `apply` is captured in CUDA graphs after one eager call, so it must not synchronize with the host, and
    must keep its state in tensors that it modifies in place. Its tensor arguments are contiguous and 16-byte aligned.
    """

    has_private_state = False  # whether `StackState.params` is stale until `store_state`, which rules out `ema`

    def load_state(self, schedule: Schedule) -> None:  # noqa: B027
        """Copy the runs' state to any private layout. `schedule` is that of the next update."""

    @abstractmethod
    def apply(self, schedule: Schedule, next_schedule: Schedule, draws: Sequence[Tensor]) -> None:
        """Apply one update, as `Stepper.step` does. After the final update, `next_schedule` equals `schedule`."""

    def store_state(self, schedule: Schedule) -> None:  # noqa: B027
        """Copy any private state back. `schedule` is the `next_schedule` of the last call of `apply`."""


# The candidates for a stack's update, by a name for logs that is the same at every stack width. A function may raise.
UpdateBuilders = dict[str, Callable[[], StackUpdate]]
