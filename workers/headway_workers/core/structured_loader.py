"""Loads the batches of a task whose data are not plain `(inputs, targets)` tensors onto one device."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from headway_workers import cost_model
from headway_workers.configs import Workload
from headway_workers.core.batch_loader import BatchLoader, draw_holdout_rows, exceeds_device_memory
from headway_workers.core.batches import (
    concatenate_batches,
    copy_batch,
    count_bytes,
    describe_layout,
    find_unstackable_leaf,
    list_tensors,
    map_leaves,
    move_batch,
)
from headway_workers.core.loading.map_source import MapSource
from headway_workers.core.loading.readers import TensorReader
from headway_workers.core.loading.sampling import draw_rows
from headway_workers.core.loading.source import SizedBatch
from headway_workers.core.models.base import UnstackableError
from headway_workers.core.seeding import RngStream, preserve_generators, seed_globals
from headway_workers.core.task import Task
from headway_workers.plugin_error import PluginError

MAX_CACHED_BYTES = 512 * 2**20  # of evaluation batches in host memory
UNSIZED_TRAIN_SAMPLES = 2048  # evaluated of an iterable `train` without a length, which may be endless
_READ_CHUNK_SIZE = 256  # samples


def find_unstackable_batch_reason(batches: Sequence[Any]) -> str | None:
    """Return why a stack cannot train on `batches`, or None if they are containers of tensors with one layout."""
    if description := find_unstackable_leaf(batches):
        return f"its batches hold {description}"
    first_layout, *other_layouts = map(describe_layout, batches)
    return "its batches differ in shape" if any(layout != first_layout for layout in other_layouts) else None


class BatchConverter:
    """Converts a source's batch to the argument of the task's functions. Floats are cast if `should_cast`."""

    def __init__(self, task: Task, device: torch.device, dtype: torch.dtype, should_cast: bool) -> None:
        self._task, self._device, self._dtype = task, device, dtype
        self._cast_dtype = dtype if should_cast else None

    def _upload_leaf(self, leaf: Any) -> Any:
        """Copy a dense tensor through pinned memory, so that the host does not wait for the device."""
        is_dense = type(leaf) is Tensor and leaf.layout is torch.strided and not (leaf.is_nested or leaf.is_quantized)
        if not (is_dense and leaf.is_cpu) or leaf.requires_grad:
            return leaf
        return torch.empty_like(leaf, pin_memory=True).copy_(leaf).to(self._device, non_blocking=True)

    def convert_batch(self, name: str, batch: Any) -> Any:
        """Return a batch of the split `name` on the device. For a task with `loss`, it is `(inputs, targets)`."""
        if self._device.type == "cuda":
            batch = map_leaves(self._upload_leaf, batch)
        batch = move_batch(batch, self._device, self._cast_dtype)
        if self._task.loss is None:
            return batch
        parts = [batch] if isinstance(batch, Tensor | PackedSequence) else batch
        if not isinstance(parts, list | tuple) or len(parts) > 2 or all(isinstance(part, str) for part in parts):
            actual = type(batch).__name__ + (f" of length {len(batch)}" if isinstance(batch, list | tuple) else "")
            raise PluginError(
                f"Task.loss needs batches of (inputs, targets), but a batch of {name} is a {actual}. "
                "Replace loss with compute_loss=lambda model, batch: ..., which accepts any batch."
            )
        inputs = parts[0]
        if type(inputs) in (list, tuple) and all(isinstance(value, str) for value in inputs):
            inputs = list(inputs)  # one argument; default_collate returns strings in a tuple
        elif type(inputs) is list and not self._task.sources[name].options.has_custom_collate:
            inputs = tuple(inputs)  # several arguments; default_collate returns an item's tuple as a list
        if self._task.prepare:
            inputs = self._task.prepare(inputs.to(self._dtype) if isinstance(inputs, Tensor) else inputs)
        return inputs, parts[1] if len(parts) == 2 else copy_batch(inputs)


class StructuredLoader(BatchLoader):
    """A `BatchLoader` that reads from `sources`. It has no `splits`, so Hessian-free optimizers cannot use it."""

    def __init__(
        self, task: Task, workload: Workload, device: torch.device, dtype: torch.dtype, should_cast: bool
    ) -> None:
        self._task, self._device, self._dataset_info = task, device, workload.dataset
        self._converter = BatchConverter(task, device, dtype, should_cast)
        self.batch_size, self.splits, self.sources = workload.batch_size, {}, dict(task.sources)
        data_bytes = cost_model.estimate_data_bytes(workload)
        is_resident = not (workload.dataset.streaming_reason or exceeds_device_memory(data_bytes, device))
        for name, source in self.sources.items():
            if isinstance(source, MapSource) and workload.dataset.is_stateful:  # a worker's state cannot be saved
                self.sources[name] = source.remove_workers()
            elif isinstance(source, MapSource) and is_resident:
                self.sources[name] = self._read_to_tensors(name, source)
        if workload.validation_samples:
            train = self.sources["train"]
            if not isinstance(train, MapSource) or train.has_custom_order or train.options.has_fixed_batches:
                raise PluginError("validation cannot hold out samples from a sampler or an iterable. Set Task.val.")
            row_lists = draw_holdout_rows(train.get_length(), workload.validation_samples)
            self.sources["val"], self.sources["train"] = (train.select_rows(rows.tolist()) for rows in row_lists)
        self._resident_train: tuple[Any, np.ndarray] | None = None  # the tensors, and the rows that are trained on
        if is_resident and not task.prepare and isinstance(train := self.sources["train"], MapSource):
            assert isinstance(train.reader, TensorReader)
            self._resident_train = train.reader.tensors, np.asarray(train.keys)
        self._first_stacked_batch: Any = None  # defines the layout of all batches of a stack
        self._cached_batches: dict[tuple[str, int | None], list[SizedBatch] | None] = {}  # None if too large
        self._free_cache_bytes = 0 if is_resident or workload.dataset.is_stateful else MAX_CACHED_BYTES

    def _read_to_tensors(self, name: str, source: MapSource) -> MapSource:
        reader, keys = source.reader, source.keys
        assert keys is not None
        if not isinstance(reader, TensorReader):
            key_lists = (keys[start : start + _READ_CHUNK_SIZE] for start in range(0, len(keys), _READ_CHUNK_SIZE))
            tensors = concatenate_batches([SizedBatch(reader(chunk), len(chunk)) for chunk in key_lists])
            if tensors is None:
                raise PluginError(f"The items of {name} differ in shape. Pad them, or set @benchmark(stream=True).")
            reader = TensorReader(tensors)
        return MapSource(TensorReader(move_batch(reader.tensors, self._device, None)), keys, source.options)

    def _iter_training_batches(self, seeds: Sequence[int], start: int, count: int) -> Iterator[Any]:
        indices = range(start, start + count)
        batches = self.sources["train"].iter_training_batches(seeds, indices, self.batch_size)
        for position, batch in enumerate(batches):
            if self._task.prepare:
                offset, row = divmod(position, len(seeds))
                seed_globals(seeds[row], RngStream.PREPARE, start + offset, self._device.type == "cuda")
            yield self._converter.convert_batch("train", batch)

    def load_batch(self, seed: int, index: int) -> Any:
        return next(self._iter_training_batches([seed], index, 1))

    def iter_batches(self, seed: int, start: int, count: int) -> Iterator[Any]:
        return self._iter_training_batches([seed], start, count)

    def draw_batches(self, seeds: Sequence[int], start: int, count: int) -> tuple[Tensor, ...]:
        """Return row indices if the data is on the device, and otherwise the leaves of the batches."""
        if self._resident_train:
            keys, indices = self._resident_train[1], range(start, start + count)
            rows = [[draw_rows(seed, index, self.batch_size, len(keys)) for seed in seeds] for index in indices]
            return (torch.from_numpy(keys[np.array(rows)]).to(self._device, non_blocking=True),)
        leaf_lists = []
        for batch in self._iter_training_batches(seeds, start, count):
            if self._first_stacked_batch is None:
                self._first_stacked_batch = batch
            if reason := find_unstackable_batch_reason([self._first_stacked_batch, batch]):
                raise UnstackableError(reason)
            leaf_lists.append(list_tensors(batch))
        return tuple(torch.stack(column).unflatten(0, (count, len(seeds))) for column in zip(*leaf_lists, strict=True))

    def build_batches(self, *draws: Tensor) -> Any:
        if self._resident_train:
            batch = map_leaves(lambda tensor: tensor[draws[0]], self._resident_train[0])
            return self._converter.convert_batch("train", batch)
        tensors = list(reversed(draws))
        return map_leaves(lambda leaf: None if leaf is None else tensors.pop(), self._first_stacked_batch)

    def iter_evaluation_batches(self, name: str, max_samples: int | None) -> Iterator[SizedBatch]:
        """Yield the split `name`, or a fixed subset of it. Reading leaves the global generators unchanged."""
        source = self.sources[name]
        info = self._dataset_info
        length = {"train": info.train_samples, "val": info.val_samples, "test": info.test_samples}[name]
        if length is None:
            max_samples = min(max_samples or UNSIZED_TRAIN_SAMPLES, UNSIZED_TRAIN_SAMPLES)
        elif max_samples is not None and max_samples >= length > 0:
            max_samples = None
        has_own_loader = name != "train" and name in self._task.sources
        batch_size = (has_own_loader and source.options.batch_size) or self.batch_size
        cached_batches = self._cached_batches.get((name, max_samples))
        batches = map(copy_batch, cached_batches) if cached_batches else self._read_split(name, batch_size, max_samples)
        for batch, sample_count in batches:
            yield SizedBatch(self._converter.convert_batch(name if has_own_loader else "train", batch), sample_count)

    def _read_split(self, name: str, batch_size: int, max_samples: int | None) -> Iterator[SizedBatch]:
        """Yield the batches from the source, and cache them if they fit."""
        key, source, byte_count = (name, max_samples), self.sources[name], 0
        copies: list[SizedBatch] | None = [] if self._free_cache_bytes and key not in self._cached_batches else None
        with preserve_generators():
            batches = source.iter_evaluation_batches(batch_size, max_samples)
        is_reseeding = not (isinstance(source, MapSource) and isinstance(source.reader, TensorReader))
        while True:
            with preserve_generators(is_reseeding):
                if (batch := next(batches, None)) is None:
                    break
            if copies is not None:
                byte_count += count_bytes(batch.data)
                copies.append(copy_batch(batch))
                copies = copies if byte_count <= self._free_cache_bytes else None
            yield batch
        self._cached_batches[key] = copies
        self._free_cache_bytes -= byte_count if copies else 0
