"""Splits that can only be read in order: an iterable data set, and a `BatchGenerator`."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from headway_workers.core.batches import copy_batch, count_samples
from headway_workers.core.loading.readers import Collate
from headway_workers.core.loading.source import (
    BatchSource,
    LoaderOptions,
    SizedBatch,
    copy_iterable,
    limit_samples,
    set_epoch,
)
from headway_workers.core.loading.worker_processes import FunctionIterable, LoaderIterator, create_loader
from headway_workers.core.seeding import RngStream, make_generator, seed_globals
from headway_workers.plugin_error import PluginError

# Runs of one seed that train in turn need one open iterator each. An iterator with workers keeps their processes.
_MAX_CURSORS, _MAX_CURSORS_WITH_WORKERS = 64, 8
_HISTORY_LENGTH = 4  # batches; verifying a stack reads the batches of one update several times

DeferredBatch = Callable[[], SizedBatch]  # collates on demand, so that skipping a batch is cheaper


@dataclass(frozen=True)
class _Pass:
    """One pass over a data set, whose first batch has the index `start`."""

    dataset: Any
    collate: Collate
    options: LoaderOptions
    batch_size: int
    drop_last: bool
    seed: int
    stream: RngStream
    start: int

    def iter_batches(self) -> Iterator[DeferredBatch]:
        if not self.options.worker_count:
            yield from self._iter_shard(0, 1)
            return
        base_seed = int(make_generator(self.seed, RngStream.ORDER, self.start).integers(2**63))
        loader = create_loader(FunctionIterable(self._iter_worker_batches), self.dataset, self.options, base_seed)
        yield from (partial(copy_batch, batch) for batch in LoaderIterator(loader))

    def _iter_worker_batches(self) -> Iterator[SizedBatch]:
        worker = get_worker_info()
        assert worker
        return (get_batch() for get_batch in self._iter_shard(worker.id, worker.num_workers))

    def _iter_shard(self, shard_index: int, shard_count: int) -> Iterator[DeferredBatch]:
        size, items = 1 if self.options.has_fixed_batches else self.batch_size, None
        for counter in itertools.count(self.start + shard_index, shard_count):
            seed_globals(self.seed, self.stream, counter)
            items = iter(self.dataset) if items is None else items
            batch_items: list[Any] = []
            with suppress(StopIteration):  # `islice` calls `iter`, which restarts a data set that is its own iterator
                while len(batch_items) < size:
                    batch_items.append(next(items))
            if len(batch_items) == size or (batch_items and not self.drop_last):
                yield partial(self._collate_items, batch_items)
            if len(batch_items) < size:
                return

    def _collate_items(self, items: list[Any]) -> SizedBatch:
        if not self.options.has_fixed_batches:
            return SizedBatch(copy_batch(self.collate(items)), len(items))
        batch = copy_batch(self.collate(items[0]))
        return SizedBatch(batch, count_samples(batch) or 1)


class _Cursor:
    """An open iterator over the training batches of one seed and batch size."""

    def __init__(self, key: tuple[int, int], batches: Iterator[DeferredBatch]) -> None:
        self.key, self._batches, self._next_index = key, batches, 0
        self._history: deque[Any] = deque(maxlen=_HISTORY_LENGTH)  # the batches before `_next_index`

    def count_skipped_batches(self, index: int) -> int | None:
        """Return the number of batches to skip in order to read `index`, or None if the cursor has passed it."""
        return max(index - self._next_index, 0) if index >= self._next_index - len(self._history) else None

    def read_batch(self, index: int) -> Any:
        while self._next_index <= index:
            get_batch = next(self._batches)
            if self._next_index == index:
                self._history.append(get_batch().data)
            else:
                self._history.clear()
            self._next_index += 1
        return copy_batch(self._history[index - self._next_index])


def _iter_epochs(first_pass: _Pass) -> Iterator[DeferredBatch]:
    start = 0
    for epoch in itertools.count():
        current_pass = replace(first_pass, start=start)
        set_epoch(current_pass.dataset, epoch)
        for batch in current_pass.iter_batches():
            start += 1
            yield batch
        if start == current_pass.start:
            raise PluginError(
                f"Pass {epoch + 1} over train yields no whole batch of batch_size={first_pass.batch_size}. "
                "Reduce batch_size, and make each call of __iter__ start from the beginning."
            )


class IterableSource(BatchSource):
    """An iterable data set, which is repeated for training. Each reader iterates over its own copy."""

    has_custom_order = True

    def __init__(self, dataset: Any, collate: Collate, options: LoaderOptions) -> None:
        self.dataset, self.collate, self.options = dataset, collate, options
        self._cursors: list[_Cursor] = []  # the least recently used first

    def get_length(self) -> int | None:
        with suppress(TypeError, NotImplementedError):  # a ChainDataset has no length unless all of its parts do
            return len(self.dataset) if isinstance(self.dataset, Sized) else None
        return None

    def _create_pass(self, batch_size: int, drop_last: bool, seed: int, stream: RngStream) -> _Pass:
        return _Pass(copy_iterable(self.dataset), self.collate, self.options, batch_size, drop_last, seed, stream, 0)

    def _take_cursor(self, seed: int, index: int, batch_size: int) -> _Cursor:
        """Remove and return the cursor that is nearest to `index`, or return a new one."""
        distances = {
            cursor: distance
            for cursor in reversed(self._cursors)
            if cursor.key == (seed, batch_size) and (distance := cursor.count_skipped_batches(index)) is not None
        }
        if not distances:
            return _Cursor((seed, batch_size), _iter_epochs(self._create_pass(batch_size, True, seed, RngStream.BATCH)))
        self._cursors.remove(cursor := min(distances, key=distances.__getitem__))
        return cursor

    def iter_training_batches(self, seeds: Sequence[int], indices: range, batch_size: int) -> Iterator[Any]:
        max_cursors = max(_MAX_CURSORS_WITH_WORKERS if self.options.worker_count else _MAX_CURSORS, 2 * len(seeds))
        for index, seed in itertools.product(indices, seeds):
            cursor = self._take_cursor(seed, index, batch_size)
            batch = cursor.read_batch(index)  # a cursor that raises is discarded
            self._cursors = [*self._cursors, cursor][-max_cursors:]
            yield batch

    def iter_evaluation_batches(self, batch_size: int, max_samples: int | None) -> Iterator[SizedBatch]:
        batches = self._create_pass(batch_size, False, 0, RngStream.EVALUATION_BATCH).iter_batches()
        if (length := self.get_length()) is not None:  # an endless iterable may declare the length of an epoch
            batches = itertools.islice(batches, length)
            max_samples = max_samples if self.options.has_fixed_batches else min(max_samples or length, length)
        for index, batch in enumerate(limit_samples((get_batch() for get_batch in batches), max_samples)):
            is_partial = batch.sample_count < batch_size and not self.options.has_fixed_batches
            if not (self.options.drop_last and is_partial and index):
                yield batch


class GeneratedSource(BatchSource):
    """The training batches of a `BatchGenerator`. It is not evaluated as a split."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def get_length(self) -> None:
        return None

    def iter_training_batches(self, seeds: Sequence[int], indices: range, batch_size: int) -> Iterator[Any]:
        for index, seed in itertools.product(indices, seeds):
            draws = self._generator.draw(make_generator(seed, RngStream.BATCH, index), batch_size)
            seed_globals(seed, RngStream.BATCH, index)
            yield self._generator.batch(*(torch.from_numpy(np.ascontiguousarray(draw)) for draw in draws))

    def iter_evaluation_batches(self, batch_size: int, max_samples: int | None) -> Iterator[SizedBatch]:
        batches = self.iter_training_batches([0], range(-(-(max_samples or 1) // batch_size)), batch_size)
        return (SizedBatch(batch, batch_size) for batch in batches)
