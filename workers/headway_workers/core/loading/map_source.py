"""A split whose samples can be read by key: tensors, or a map-style data set."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from headway_workers.core.batches import copy_batch, count_samples
from headway_workers.core.loading.readers import ItemReader, TensorReader
from headway_workers.core.loading.sampling import SamplerEpochs, draw_rows
from headway_workers.core.loading.source import BatchSource, LoaderOptions, SizedBatch, limit_samples
from headway_workers.core.loading.worker_processes import FunctionDataset, LoaderIterator, Prefetcher, create_loader
from headway_workers.core.seeding import RngStream, make_generator, seed_globals

Reader = TensorReader | ItemReader


class _Request(NamedTuple):
    """The keys of a batch, and the arguments of `seed_globals` for reading it in any process."""

    keys: Sequence[Any]
    seed: int
    stream: RngStream
    counter: int


def _read_request(reader: Reader, request: _Request) -> SizedBatch:
    if isinstance(reader, TensorReader):
        return SizedBatch(reader(request.keys), len(request.keys))
    seed_globals(request.seed, request.stream, request.counter)
    batch = reader(request.keys)
    return SizedBatch(batch, (count_samples(batch) or 1) if reader.is_item_a_batch else len(request.keys))


def _get_training_keys(
    keys: Sequence[Any] | None,
    epochs: SamplerEpochs | None,
    options: LoaderOptions,
    seed: int,
    index: int,
    batch_size: int,
) -> Sequence[Any]:
    if epochs:
        return epochs.get_keys(index, None if options.has_fixed_batches else batch_size)
    assert keys is not None
    return [keys[row] for row in draw_rows(seed, index, 1 if options.has_fixed_batches else batch_size, len(keys))]


class MapSource(BatchSource):
    """The samples at `keys` or, with a `sampler`, at the keys that it yields. A batch sampler yields lists of keys."""

    def __init__(self, reader: Reader, keys: Sequence[Any] | None, options: LoaderOptions, sampler: Any = None) -> None:
        self.reader, self.keys, self.options, self.sampler = reader, keys, options, sampler
        self.has_custom_order = sampler is not None
        self._dataset = reader.dataset if isinstance(reader, ItemReader) else None
        self._epochs: dict[int, SamplerEpochs] = {}  # by seed

    def select_rows(self, rows: Sequence[int]) -> "MapSource":
        assert self.keys is not None
        return MapSource(self.reader, [self.keys[row] for row in rows], self.options)

    def remove_workers(self) -> "MapSource":
        """Return a source with new sampler state that reads in the calling process."""
        return MapSource(self.reader, self.keys, replace(self.options, worker_count=0), self.sampler)

    def run_in_reader_process[T](self, function: Callable[[BatchSource], T]) -> T:
        # A data set may open a file at its first read. Workers that are forked later would share that file's offset.
        if not self.options.worker_count:
            return function(self)
        wrapper = FunctionDataset(lambda _: function(self.remove_workers()))
        options = replace(self.options, worker_count=1, timeout_s=0)
        (result,) = LoaderIterator(create_loader(wrapper, self._dataset, options, sampler=[0]))
        return result

    def _get_epochs(self, seed: int) -> SamplerEpochs | None:
        if self.sampler is not None and seed not in self._epochs:
            self._epochs[seed] = SamplerEpochs(self.sampler, self._dataset, seed)
        return self._epochs.get(seed)

    @cached_property
    def evaluation_elements(self) -> Sequence[Any]:
        """The keys, or the sampler's first epoch for seed 0."""
        epochs = self._get_epochs(0)
        return epochs.get_epoch(0) if epochs else self.keys or ()

    def get_length(self) -> int:
        return len(self.evaluation_elements)

    @cached_property
    def _prefetcher(self) -> Prefetcher:
        return Prefetcher(partial(_read_request, self.reader), self._dataset, self.options)

    def iter_training_batches(self, seeds: Sequence[int], indices: range, batch_size: int) -> Iterator[Any]:
        # The prefetcher keeps `iter_requests`, which must not refer to `self`: a cycle would delay the workers' exit.
        keys, options, epochs = self.keys, self.options, {seed: self._get_epochs(seed) for seed in seeds}

        def build_request(seed: int, index: int) -> _Request:
            batch_keys = _get_training_keys(keys, epochs[seed], options, seed, index, batch_size)
            return _Request(batch_keys, seed, RngStream.BATCH, index)

        def iter_requests(first_index: int, first_row: int) -> Iterator[tuple[Hashable, _Request]]:
            positions = ((seed, index) for index in itertools.count(first_index) for seed in seeds)
            for seed, index in itertools.islice(positions, first_row, None):
                yield (seed, index, batch_size), build_request(seed, index)

        for index in indices:
            for row, seed in enumerate(seeds):
                if options.worker_count:
                    yield self._prefetcher.fetch((seed, index, batch_size), iter_requests(index, row)).data
                else:
                    yield _read_request(self.reader, build_request(seed, index)).data

    def iter_evaluation_batches(self, batch_size: int, max_samples: int | None) -> Iterator[SizedBatch]:
        key_lists = enumerate(self._list_evaluation_keys(batch_size, max_samples))
        requests = [_Request(keys, 0, RngStream.EVALUATION_BATCH, index) for index, keys in key_lists]
        read_request = partial(_read_request, self.reader)
        if not self.options.worker_count:
            return limit_samples(map(read_request, requests), max_samples)
        options = replace(self.options, worker_count=min(self.options.worker_count, len(requests)))
        loader = create_loader(FunctionDataset(read_request), self._dataset, options, sampler=requests)
        # Each tensor in shared memory holds a file descriptor, so a caller could not keep many of them.
        return limit_samples(map(copy_batch, LoaderIterator(loader)), max_samples)

    def _list_evaluation_keys(self, batch_size: int, max_samples: int | None) -> list[Sequence[Any]]:
        elements = self.evaluation_elements
        if max_samples is not None and (self.options.has_fixed_batches or max_samples < len(elements)):
            rows = make_generator(0, RngStream.SAMPLE).permutation(len(elements))[:max_samples].tolist()
            elements = [elements[row] for row in (rows if self.options.has_fixed_batches else sorted(rows))]
        if self.options.has_fixed_batches:
            return list(elements) if self.has_custom_order else [[key] for key in elements]
        should_drop_last = self.options.drop_last and len(elements) >= batch_size
        stop = len(elements) - should_drop_last * (len(elements) % batch_size)
        return [elements[start : start + batch_size] for start in range(0, stop, batch_size)]
