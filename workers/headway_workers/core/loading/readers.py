"""Readers turn the keys of a batch into the collated batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from headway_workers.core.batches import copy_batch, map_leaves

Collate = Callable[[Any], Any]


@dataclass(frozen=True)
class TensorReader:
    """Selects rows from containers of in-memory tensors."""

    tensors: Any

    def __call__(self, keys: Sequence[Any]) -> Any:
        rows = torch.as_tensor(keys, dtype=torch.int64)
        return map_leaves(lambda tensor: tensor[rows], self.tensors)


@dataclass(frozen=True)
class ItemReader:
    """Reads and collates items as a `DataLoader` does. If `is_item_a_batch`, there is one key per batch."""

    dataset: Any
    collate: Collate
    is_item_a_batch: bool = False

    def __call__(self, keys: Sequence[Any]) -> Any:
        if self.is_item_a_batch:
            items = self.dataset[keys[0]]
        elif read_items := getattr(self.dataset, "__getitems__", None):
            items = read_items(list(keys))
        else:
            items = [self.dataset[key] for key in keys]
        return copy_batch(self.collate(items))  # the result may refer to the data set's own objects


@dataclass(frozen=True)
class ColumnDataset:
    """The rows of a dict or tuple of equally long columns, such as a list of strings and a tensor of labels."""

    columns: Any

    def __getitem__(self, row: int) -> Any:
        return map_columns(lambda column: column[row], self.columns)


def map_columns(function: Callable[[Any], Any], columns: Any) -> Any:
    """Apply `function` to each column: each value within nested dicts and tuples."""
    if isinstance(columns, Mapping):
        return {key: map_columns(function, value) for key, value in columns.items()}
    if isinstance(columns, tuple):
        items = [map_columns(function, value) for value in columns]
        return columns._make(items) if hasattr(columns, "_make") else tuple(items)
    return function(columns)


def collate_items(name: str, should_convert_lists: bool, items: Sequence[Any]) -> Any:
    """Apply `default_collate`. It transposes lists of numbers, so `should_convert_lists` makes them tensors first."""
    fix = "or pass a DataLoader with a collate_fn"
    try:
        if should_convert_lists and isinstance(items[0], Mapping | tuple):
            items = [map_columns(_convert_number_list, item) for item in items]
        return default_collate(list(items))
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"The items of {name} must all have one shape. Pad or resize them, {fix}: {error}") from None
    except TypeError as error:
        raise TypeError(f"The items of {name} cannot be collated. Convert them to tensors, {fix}: {error}") from None


def _convert_number_list(value: Any) -> Tensor | Any:
    first_element = value
    while isinstance(first_element, list) and first_element:
        first_element = first_element[0]
    return torch.tensor(value) if isinstance(value, list) and isinstance(first_element, Number) else value
