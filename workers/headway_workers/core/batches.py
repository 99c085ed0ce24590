"""Operations on a batch of any structure: nested containers, tensors and arbitrary Python objects."""

import copy
import dataclasses
import pickle
import sys
from collections import UserDict
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map_only

from headway_workers.core.user_code import is_user_class

_IMMUTABLE_TYPES = (str, bytes, int, float, complex, Enum, type(None))


def map_leaves(function: Callable[[Any], Any], batch: Any) -> Any:
    """Return `batch` with `function` applied to each leaf. Containers are copied, and keep their types.

    torch's pytree is not used because it treats a `BatchEncoding` or a dataclass as a leaf, and would move the
    `batch_sizes` of a `PackedSequence` off the CPU.
    """
    if isinstance(batch, (Tensor, *_IMMUTABLE_TYPES)):
        return function(batch)
    if isinstance(batch, PackedSequence):
        data, *indices = map_leaves(function, (batch.data, batch.sorted_indices, batch.unsorted_indices))
        return batch._replace(data=data, sorted_indices=indices[0], unsorted_indices=indices[1])
    if isinstance(batch, list | tuple):
        items = [map_leaves(function, item) for item in batch]
        return batch._make(items) if hasattr(batch, "_make") else type(batch)(items)
    if isinstance(batch, Mapping):
        mapping = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        for key, value in batch.items():
            mapping[key] = map_leaves(function, value)
        return mapping
    is_record = isinstance(batch, SimpleNamespace) or dataclasses.is_dataclass(batch) or is_user_class(type(batch))
    if is_record and isinstance(getattr(batch, "__dict__", None), dict) and not callable(batch):
        record = copy.copy(batch)
        vars(record).update(map_leaves(function, vars(batch)))
        return record
    return function(batch)


def list_leaves(batch: Any) -> list[Any]:
    """Return the leaves of `batch`, in the order in which `map_leaves` visits them."""
    leaves: list[Any] = []

    def record_leaf(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    map_leaves(record_leaf, batch)
    return leaves


def list_tensors(batch: Any) -> list[Tensor]:
    return [leaf for leaf in list_leaves(batch) if isinstance(leaf, Tensor)]


def copy_batch(batch: Any) -> Any:
    """Return a copy of `batch` that shares no mutable object with it."""
    return map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else copy.deepcopy(leaf), batch)


def move_batch(batch: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """Move the tensors of `batch` to `device`, and cast the floating-point ones to `dtype` unless it is None."""

    def move_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.to(device, dtype if leaf.is_floating_point() else None)
        return leaf.to(device) if callable(getattr(leaf, "to", None)) else leaf  # a library's class, such as a graph

    return map_leaves(move_leaf, batch)


def count_bytes(batch: Any) -> int:
    """Return the approximate memory that `batch` occupies."""

    def count_leaf_bytes(leaf: Any) -> int:
        if isinstance(leaf, Tensor):
            return leaf.numel() * leaf.element_size()
        if isinstance(leaf, np.ndarray):
            return leaf.nbytes
        return sys.getsizeof(leaf) if isinstance(leaf, _IMMUTABLE_TYPES) else _count_pickled_bytes(leaf)

    return sum(map(count_leaf_bytes, list_leaves(batch)))


def _count_pickled_bytes(value: Any) -> int:
    try:
        return len(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError):
        return sys.getsizeof(value)


def count_samples(batch: Any) -> int:
    """Return the sample count of a `batch` that the dataset has collated: the length of its first tensor."""
    if isinstance(batch, PackedSequence):
        return int(batch.batch_sizes[0])
    if isinstance(batch, Tensor | np.ndarray):
        return len(batch) if batch.ndim else 0
    if isinstance(batch, list | tuple) and batch and isinstance(batch[0], str):
        return len(batch)
    children = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else None
    return next(filter(None, map(count_samples, list_tensors(batch) if children is None else children)), 0)


def has_sample_axis(batch: Any, sample_count: int) -> bool:
    """Return whether each leaf of `batch` is None or a dense tensor with `sample_count` rows."""
    return all(
        isinstance(leaf, Tensor) and leaf.layout is torch.strided and leaf.shape[:1] == (sample_count,)
        for leaf in list_leaves(batch)
        if leaf is not None
    )


def concatenate_batches(batches: Sequence[tuple[Any, int]]) -> Any:
    """Concatenate `(batch, sample_count)` pairs along the sample axis. Return None if their shapes do not allow it."""
    if not all(has_sample_axis(*pair) for pair in batches):
        return None
    tensor_lists = [list_tensors(batch) for batch, _ in batches]
    if len({tuple(tensor.shape[1:] for tensor in tensors) for tensors in tensor_lists}) > 1:
        return None
    columns = zip(*tensor_lists, strict=True)
    return map_leaves(lambda leaf: None if leaf is None else torch.cat(next(columns)), batches[0][0])


def describe_layout(batch: Any) -> Any:
    """Return a value that is equal for two batches if they have the same keys, key order, shapes and dtypes."""
    if isinstance(batch, Mapping):
        return [(key, describe_layout(value)) for key, value in batch.items()]
    if isinstance(batch, list | tuple):
        return list(map(describe_layout, batch))
    return [(tensor.shape, tensor.dtype) for tensor in list_tensors(batch)]


def find_unstackable_leaf(batch: Any) -> str | None:
    """Return the description of a part of `batch` that prevents stacking: anything but a dense tensor or None."""
    if isinstance(batch, PackedSequence):
        return "a PackedSequence"
    if isinstance(batch, Mapping | list | tuple):
        items_name = "data" if isinstance(batch, UserDict) else None
        attributes = getattr(batch, "__dict__", {})  # a stack or a graph would keep those of its first batch
        if names := [name for name, value in attributes.items() if value is not None and name != items_name]:
            return f"a {type(batch).__name__} with the attribute {names[0]}"
        children = batch.values() if isinstance(batch, Mapping) else batch
        return next(filter(None, map(find_unstackable_leaf, children)), None)
    if isinstance(batch, Tensor):
        return None if batch.layout is torch.strided and not batch.is_nested else "a sparse or nested tensor"
    return None if batch is None else f"a value of type {type(batch).__name__}"


def clone_tensors(outputs: Any) -> Any:
    """Return a model's `outputs` with cloned tensors. Other objects, such as a distribution, are not copied."""
    return tree_map_only(Tensor, Tensor.clone, outputs)


def unpack_inputs(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the positional and keyword arguments of the model for the `inputs` of an `(inputs, targets)` batch."""
    if isinstance(inputs, Tensor | PackedSequence):
        return (inputs,), {}
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, tuple) else (inputs,)), {}
