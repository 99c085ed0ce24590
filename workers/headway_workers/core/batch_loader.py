"""Loads a task's splits onto one device, and builds the batch for a given seed and batch index."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from headway_workers import cost_model
from headway_workers.configs import Workload
from headway_workers.core.batches import copy_batch
from headway_workers.core.loading.sampling import draw_rows
from headway_workers.core.seeding import RngStream, make_generator, seed_globals
from headway_workers.core.splits import LazySplit, Rows, Split, TensorSplit, to_lazy_split
from headway_workers.core.task import Draws, Task

_ALWAYS_RESIDENT_BYTES = 2**28
MAX_PINNED_BYTES = 2**28  # torch never releases pinned memory


def draw_holdout_rows(sample_count: int, holdout_count: int) -> tuple[Rows, Rows]:
    """Return the validation rows and the training rows. They are equal for all runs, so that metrics are comparable."""
    val_rows, train_rows = np.split(make_generator(0, RngStream.SPLIT).permutation(sample_count), [holdout_count])
    return np.sort(val_rows), np.sort(train_rows)


def exceeds_device_memory(byte_count: int, device: torch.device) -> bool:
    """Return whether the data exceeds a third of free GPU memory. The rest is for a validation copy and the runs."""
    is_large = device.type == "cuda" and byte_count > _ALWAYS_RESIDENT_BYTES
    return is_large and byte_count > torch.cuda.mem_get_info(device)[0] // 3


def upload_tensor(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` on `device`. A copy from pinned memory does not wait for the device's queued work."""
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= MAX_PINNED_BYTES:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class BatchLoader:
    """Loads batches. `should_cast` casts floating-point data to `dtype`; the input of `Task.prepare` is always cast."""

    def __init__(
        self, task: Task, workload: Workload, device: torch.device, dtype: torch.dtype, should_cast: bool
    ) -> None:
        self._task, self._device, self._dtype, self._should_cast = task, device, dtype, should_cast
        self.batch_size, dataset_info = workload.batch_size, workload.dataset
        data_bytes = cost_model.estimate_data_bytes(workload)
        is_lazy = dataset_info.streaming_reason or exceeds_device_memory(data_bytes, device)
        convert_split = to_lazy_split if is_lazy else self._read_to_device
        self.splits: dict[str, Split] = {
            name: convert_split(split[: dataset_info.train_samples] if name == "train" else split)
            for name, split in task.get_splits().items()
        }
        if workload.validation_samples:
            train = self.splits["train"]
            val_rows, train_rows = draw_holdout_rows(len(train), workload.validation_samples)
            self.splits["val"], self.splits["train"] = train[val_rows], train[train_rows]
        # User-defined transforms may be random or mix samples, so they are applied to each seed's batch separately.
        has_transforms = task.prepare or task.augmentation or "train" not in self.splits
        self._should_load_separately = bool(is_lazy or (workload.profile.user_defined and has_transforms))

    copy_batch = staticmethod(copy_batch)

    def _read_to_device(self, split: Split) -> TensorSplit:
        return split.read().map(lambda tensor: tensor.to(self._device))

    def load_batch(self, seed: int, index: int) -> Any:
        """Return the inputs and targets of one batch, which depend only on `seed` and `index`."""
        draws = self._draw_batch(seed, index)
        if self._should_load_separately:
            seed_globals(seed, RngStream.BATCH, index, self._device.type == "cuda")
        if isinstance(self.splits.get("train"), LazySplit):  # its row indices stay on the host
            inputs, targets = self._assemble_batch(torch.from_numpy(draws[0]), *map(self._to_device, draws[1:]))
        else:
            inputs, targets = self._assemble_batch(*map(self._to_device, draws))
        return inputs, targets.clone() if targets is inputs else targets  # a model may modify its inputs

    def iter_batches(self, seed: int, start: int, count: int) -> Iterator[Any]:
        """Yield `count` batches. For a `TensorSplit`, all row indices are uploaded in one transfer."""
        train, indices = self.splits.get("train"), range(start, start + count)
        if not isinstance(train, TensorSplit) or self._task.prepare or self._task.augmentation:
            yield from (self.load_batch(seed, index) for index in indices)
            return
        inputs, targets = train.inputs, train.tensors[-1]
        for rows in self._to_device(np.stack([self._draw_batch(seed, index)[0] for index in indices])).unbind():
            yield self._cast_floats(inputs.index_select(0, rows)), self._cast_floats(targets.index_select(0, rows))

    def draw_batches(self, seeds: Sequence[int], start: int, count: int) -> tuple[Tensor, ...]:
        """Return the arguments of `build_batches` for `count` batches, each as [index, seed, sample, ...]."""
        pairs = [(seed, index) for index in range(start, start + count) for seed in seeds]
        if self._should_load_separately:
            tensors = map(torch.stack, zip(*(self.load_batch(*pair) for pair in pairs), strict=True))
        else:
            draws = zip(*(self._draw_batch(*pair) for pair in pairs), strict=True)
            tensors = map(self._to_device, map(np.stack, draws))
        return tuple(tensor.unflatten(0, (count, len(seeds))) for tensor in tensors)

    def build_batches(self, *draws: Tensor) -> Any:
        """Return inputs and targets as [seed, sample, ...] from the draws of one index, with no host computation."""
        if self._should_load_separately:
            return draws[0], draws[1]
        inputs, targets = self._assemble_batch(*(draw.flatten(0, 1) for draw in draws))
        return inputs.unflatten(0, draws[0].shape[:2]), targets.unflatten(0, draws[0].shape[:2])

    def _draw_batch(self, seed: int, index: int) -> Draws:
        train, batch_size = self.splits.get("train"), self.batch_size
        if train is None:
            return self._task.train.draw(make_generator(seed, RngStream.BATCH, index), batch_size)
        rows = draw_rows(seed, index, batch_size, len(train))
        if self._task.augmentation is None:
            return (rows,)
        return (rows, *self._task.augmentation.draw(make_generator(seed, RngStream.BATCH, index), batch_size))

    def _to_device(self, array: NDArray[np.generic]) -> Tensor:
        return self._cast_floats(upload_tensor(torch.from_numpy(np.ascontiguousarray(array)), self._device))

    def _assemble_batch(self, *draws: Tensor) -> tuple[Tensor, Tensor]:
        train = self.splits.get("train")
        if train is None:
            return self._prepare_samples(TensorSplit(*self._task.train.batch(*draws)))
        if isinstance(train, LazySplit):
            samples = train[draws[0].cpu().numpy()].read().map(lambda tensor: upload_tensor(tensor, self._device))
        else:
            samples = train.map(lambda tensor: tensor.index_select(0, draws[0]))
        if self._task.augmentation is not None:
            samples = TensorSplit(self._task.augmentation.apply(samples.inputs, *draws[1:]), samples.targets)
        return self._prepare_samples(samples)

    def load_samples(self, split: Split) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets of all samples in `split`. The tensors may share memory with `split`."""
        return self._prepare_samples(self._read_to_device(split))

    def iter_chunks(self, split: Split, chunk_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and targets of `split` in order, at most `chunk_size` samples at a time."""
        return (self.load_samples(split[start : start + chunk_size]) for start in range(0, len(split), chunk_size))

    def _prepare_samples(self, samples: TensorSplit) -> tuple[Tensor, Tensor]:
        prepare, inputs = self._task.prepare, samples.inputs
        inputs = self._cast_floats(inputs) if prepare is None else prepare(inputs.to(self._dtype, copy=True))
        return inputs, inputs if samples.targets is None else self._cast_floats(samples.targets)

    def _cast_floats(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype) if self._should_cast and tensor.is_floating_point() else tensor
