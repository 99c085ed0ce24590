"""The interface of a split whose batches may have any structure."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from headway_workers.core.batches import copy_batch

_MAX_COPIED_BYTES, _MAX_DEEP_COPIED_LENGTH = 2**20, 4096


class SizedBatch(NamedTuple):
    data: Any
    sample_count: int


@dataclass(frozen=True)
class LoaderOptions:
    """The settings of a user's `DataLoader`. The defaults describe a split that is given without one."""

    batch_size: int | None = None
    has_fixed_batches: bool = False  # a batch sampler or the data set forms the batches
    drop_last: bool = False
    has_custom_collate: bool = False
    worker_count: int = 0
    prefetch_factor: int | None = None
    worker_init_fn: Callable[[int], None] | None = None
    timeout_s: float = 0


class BatchSource(ABC):
    """A split. The caller may modify the batches that it receives. Reading reseeds the global generators."""

    options = LoaderOptions()
    has_custom_order = False  # a sampler or an iterable data set decides the order of the samples

    @abstractmethod
    def get_length(self) -> int | None:
        """Return the sample count of an epoch, or its batch count if batches are fixed, or None if it is unknown."""

    @abstractmethod
    def iter_training_batches(self, seeds: Sequence[int], indices: range, batch_size: int) -> Iterator[Any]:
        """For each of `indices`, yield the batch of each seed."""

    @abstractmethod
    def iter_evaluation_batches(self, batch_size: int, max_samples: int | None) -> Iterator[SizedBatch]:
        """Yield the split once, or a fixed subset of about `max_samples` samples."""

    def run_in_reader_process[T](self, function: Callable[["BatchSource"], T]) -> T:
        """Return `function(source)`, called in a process that reads the data set, with a source that reads there."""
        return function(self)


class StoredSource(BatchSource):
    """A few batches that have been read from another source. Training cycles through them."""

    def __init__(self, batches: Sequence[SizedBatch], has_custom_collate: bool) -> None:
        self.batches, self.options = batches, LoaderOptions(has_custom_collate=has_custom_collate)

    def get_length(self) -> int:
        return sum(batch.sample_count for batch in self.batches)

    def iter_training_batches(self, seeds: Sequence[int], indices: range, batch_size: int) -> Iterator[Any]:
        batches = [batch.data for batch in self.batches if batch.sample_count == self.batches[0].sample_count]
        return (copy_batch(batches[(seed + index) % len(batches)]) for index in indices for seed in seeds)

    def iter_evaluation_batches(self, batch_size: int, max_samples: int | None) -> Iterator[SizedBatch]:
        return limit_samples(iter(copy_batch(list(self.batches))), max_samples)


def limit_samples(batches: Iterator[SizedBatch], max_samples: int | None) -> Iterator[SizedBatch]:
    """Yield whole batches until they hold at least `max_samples` samples."""
    sample_count = 0
    for batch in batches:
        yield batch
        sample_count += batch.sample_count
        if max_samples is not None and sample_count >= max_samples:
            return


def copy_iterable(iterable: Any, shared_objects: Sequence[Any] = ()) -> Any:
    """Return a copy of a sampler or data set with independent state. Large attributes are shared or shallow copies."""
    memo = {id(value): value for value in shared_objects}
    for value in getattr(iterable, "__dict__", {"": iterable}).values():
        if isinstance(value, Tensor | np.ndarray) and value.nbytes > _MAX_COPIED_BYTES:
            memo[id(value)] = value
        elif type(value) is list and len(value) > _MAX_DEEP_COPIED_LENGTH:
            memo.setdefault(id(value), list(value))
    try:
        return copy.deepcopy(iterable, memo)
    except (TypeError, RuntimeError, ValueError):  # it holds a lock or a file; the probe checks that it is repeatable
        return iterable


def set_epoch(iterable: Any, epoch: int) -> None:
    """Call `set_epoch`, as a loop does for a `DistributedSampler` or a Hugging Face `IterableDataset`."""
    for target in (iterable, getattr(iterable, "sampler", None)):
        if callable(method := getattr(target, "set_epoch", None)):
            method(epoch)
