"""Converts the forms in which a user gives a split to a `BatchSource`."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, SequentialSampler, TensorDataset

from headway_workers.core.loading.iterable_source import IterableSource
from headway_workers.core.loading.map_source import MapSource
from headway_workers.core.loading.readers import (
    Collate,
    ColumnDataset,
    ItemReader,
    TensorReader,
    collate_items,
    map_columns,
)
from headway_workers.core.loading.source import BatchSource, LoaderOptions, set_epoch
from headway_workers.core.splits import is_array_pair

_SPLIT_FORMS = "a dict or tuple of tensors, a Dataset, an IterableDataset or a DataLoader"


@dataclass(frozen=True)
class _SingleKeySampler:
    """Presents a sampler of a loader with `batch_size=None` as a batch sampler with one key per batch."""

    sampler: Any

    def __iter__(self) -> Iterator[list[Any]]:
        return ([key] for key in self.sampler)

    def set_epoch(self, epoch: int) -> None:
        set_epoch(getattr(self.sampler, "sampler", None), epoch)


def needs_source(data: Any) -> bool:
    """Return whether the type of `data` rules out a plain split of `(inputs, targets)` tensors."""
    if type(data) is tuple and len(data) == 2:
        return any(isinstance(column, Mapping | tuple) or _is_text_column(column) for column in data)
    return isinstance(data, BatchSource | DataLoader | Mapping) or _is_iterable_dataset(data)


def to_source(name: str, data: Any) -> BatchSource:
    """Return the source for the split `name`. No item is read.

    Raises:
        TypeError: `data` has an unsupported type.
        ValueError: `data` is empty, or its columns differ in length.
    """
    if isinstance(data, BatchSource):
        return data
    if isinstance(data, DataLoader):
        return _convert_loader(name, data)
    collate = partial(collate_items, name, True)
    if _is_iterable_dataset(data):
        return _convert_iterable(name, data, collate, LoaderOptions())
    if type(data) is TensorDataset or (isinstance(data, list) and is_array_pair(data)):
        data = data.tensors if isinstance(data, TensorDataset) else tuple(data)
    if isinstance(data, Mapping | tuple | Tensor | np.ndarray):
        return _convert_columns(name, data, LoaderOptions())
    return MapSource(ItemReader(data, collate), range(_get_length(name, data)), LoaderOptions())


def _is_text_column(column: Any) -> bool:
    is_sequence = isinstance(column, list) or (isinstance(column, np.ndarray) and column.ndim == 1)
    return is_sequence and len(column) > 0 and isinstance(column[0], str)


def _is_iterable_dataset(data: Any) -> bool:
    has_keys = hasattr(data, "__getitem__") or hasattr(data, "read")
    return isinstance(data, IterableDataset) or (isinstance(data, Iterable) and not has_keys)


def _get_length(name: str, data: Any) -> int:
    if isinstance(data, str | bytes) or not (isinstance(data, Sized) and hasattr(data, "__getitem__")):
        raise TypeError(f"{name} must be {_SPLIT_FORMS}, with a length if it is indexed; got {type(data).__name__}.")
    if not len(data):
        raise ValueError(f"{name} is empty; expected at least one sample.")
    return len(data)


def _convert_iterable(name: str, data: Any, collate: Collate, options: LoaderOptions) -> IterableSource:
    if isinstance(data, Iterator) and not isinstance(data, IterableDataset):
        fix = "Pass an IterableDataset whose __iter__ creates it."
        raise TypeError(f"{name} is an iterator ({type(data).__name__}), which can be read only once. {fix}")
    if isinstance(data, set | frozenset):
        raise TypeError(f"{name} is a set, whose order differs between processes. Pass a sorted list.")
    return IterableSource(data, collate, options)


def _convert_columns(name: str, data: Any, options: LoaderOptions) -> MapSource:
    columns: list[Any] = []
    map_columns(columns.append, data)
    if not columns or any(getattr(column, "ndim", None) == 0 for column in columns):
        raise TypeError(f"{name} has no columns, or has a scalar; expected samples along the first axis of each.")
    lengths = [_get_length(f"each column of {name}", column) for column in columns]
    if len(set(lengths)) > 1:
        raise ValueError(f"The columns of {name} have the lengths {lengths}; expected one row per sample in each.")
    if all(isinstance(c, Tensor) or (isinstance(c, np.ndarray) and c.dtype.kind in "biufc") for c in columns):
        tensors = map_columns(lambda column: torch.as_tensor(column).detach(), data)
        return MapSource(TensorReader(tensors), range(lengths[0]), options)
    data = map_columns(lambda column: column if isinstance(column, Tensor | list) else list(column), data)
    return MapSource(ItemReader(ColumnDataset(data), partial(collate_items, name, True)), range(lengths[0]), options)


def _convert_loader(name: str, loader: DataLoader[Any]) -> BatchSource:
    dataset, is_item_a_batch = loader.dataset, loader.batch_sampler is None
    sampler: Any = loader.sampler if is_item_a_batch else loader.batch_sampler
    batch_size, drop_last = None, False
    if not is_item_a_batch and type(sampler) is BatchSampler:
        batch_size, drop_last, sampler = sampler.batch_size, sampler.drop_last, sampler.sampler
    is_default_collate = loader.collate_fn is torch_data.default_collate and not is_item_a_batch
    collate = partial(collate_items, name, False) if is_default_collate else loader.collate_fn
    options = LoaderOptions(
        batch_size=batch_size,
        has_fixed_batches=batch_size is None,
        drop_last=drop_last,
        has_custom_collate=loader.collate_fn not in (torch_data.default_collate, torch_data.default_convert),
        worker_count=loader.num_workers,
        prefetch_factor=loader.prefetch_factor,
        worker_init_fn=loader.worker_init_fn,
        timeout_s=loader.timeout,
    )
    if isinstance(dataset, IterableDataset):
        return _convert_iterable(name, dataset, collate, options)
    reader: TensorReader | ItemReader = ItemReader(dataset, collate, is_item_a_batch)
    if type(dataset) is TensorDataset and is_default_collate:  # one indexing operation per batch needs no workers
        reader, options = TensorReader(list(dataset.tensors)), replace(options, worker_count=0)
    if _is_standard_sampler(sampler, dataset):
        return MapSource(reader, range(_get_length(name, dataset)), options)
    if isinstance(sampler, Iterator) and not isinstance(sampler, torch_data.Sampler):
        raise TypeError(f"The sampler of {name} is an iterator, which can be read only once. Pass a list or a Sampler.")
    return MapSource(reader, None, options, _SingleKeySampler(sampler) if is_item_a_batch else sampler)


def _is_standard_sampler(sampler: Any, dataset: Any) -> bool:
    """Return whether `sampler` is what `DataLoader` creates for `shuffle=True` or `shuffle=False`."""
    if type(sampler) not in (SequentialSampler, RandomSampler) or getattr(sampler, "replacement", False):
        return False
    return len(sampler) == len(sampler.data_source) == _get_length("the data set of a DataLoader", dataset)
