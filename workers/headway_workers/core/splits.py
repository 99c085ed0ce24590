"""Dataset splits: in-memory tensors, and data that is read one batch at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import TensorDataset, default_collate

Rows = NDArray[np.integer[Any]]


class StructuredBatchError(TypeError):
    """A split's batches are not `(inputs, targets)` with one tensor each."""


@dataclass(frozen=True)
class TensorSplit:
    """In-memory samples along the first axis. Without `targets`, the inputs are the targets, as in an autoencoder."""

    inputs: Tensor
    targets: Tensor | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.inputs,) if self.targets is None else (self.inputs, self.targets)

    def map(self, function: Callable[[Tensor], Tensor]) -> "TensorSplit":
        return TensorSplit(*map(function, self.tensors))

    def __getitem__(self, rows: Rows | slice) -> "TensorSplit":
        index = rows if isinstance(rows, slice) else torch.from_numpy(rows).to(self.inputs.device)
        return self.map(lambda tensor: tensor[index])

    def read(self) -> "TensorSplit":
        return self


@dataclass(frozen=True)
class LazySplit:
    """Rows of data in host memory or on disk. Indexing selects rows without reading them."""

    reader: Callable[[Rows], TensorSplit]
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Rows | slice) -> "LazySplit":
        return LazySplit(self.reader, self.rows[rows])

    def read(self) -> TensorSplit:
        return self.reader(self.rows)


Split = TensorSplit | LazySplit


def to_lazy_split(split: Split) -> LazySplit:
    """Return `split` as a `LazySplit`, without copying its data."""
    return split if isinstance(split, LazySplit) else LazySplit(split.__getitem__, np.arange(len(split)))


def partition_split(split: Split, max_size: int) -> list[Split]:
    """Return consecutive partitions of `split` whose sizes differ by at most one."""
    partition_count = -(-len(split) // max_size)
    bounds = [index * len(split) // partition_count for index in range(partition_count + 1)]
    return [split[start:stop] for start, stop in pairwise(bounds)]


def to_split(name: str, data: Any) -> Split:
    """Convert `(inputs, targets)` as tensors or arrays, inputs alone, or a `Dataset` of either, to a split."""
    if isinstance(data, TensorSplit | LazySplit):
        return data
    if not hasattr(data, "__len__") or isinstance(data, str):
        expected = "(inputs, targets), a Dataset with a length, an IterableDataset or a DataLoader"
        raise TypeError(f"{name} must be {expected}; got {type(data).__name__}.")
    if not len(data):
        raise ValueError(f"{name} is empty; expected at least one sample.")
    if type(data) is TensorDataset:
        data = data.tensors
    if isinstance(data, Tensor | np.ndarray | tuple) or (isinstance(data, list) and is_array_pair(data)):
        return _to_tensor_split(name, data)
    return LazySplit(partial(_read_items, name, data), np.arange(len(data)))


def is_array_pair(data: list[Any]) -> bool:
    return len(data) == 2 and all(isinstance(array, Tensor | np.ndarray) for array in data)


def _read_items(name: str, dataset: Any, rows: Rows) -> TensorSplit:
    items = [dataset[row] for row in rows.tolist()]
    try:
        return _to_tensor_split(f"each item of {name}", default_collate(items))
    except RuntimeError as error:
        fix = "Pad or resize them, or pass a DataLoader with a collate_fn"
        raise ValueError(f"The items of {name} must all have one shape. {fix}: {error}") from None


def _to_tensor_split(name: str, data: Any) -> TensorSplit:
    arrays = list(data) if isinstance(data, tuple | list) else [data]
    if len(arrays) > 2 or not all(isinstance(array, Tensor | np.ndarray) and array.ndim for array in arrays):
        type_names = ", ".join(type(array).__name__ for array in arrays[:5])
        fix = "For other batches, replace loss with compute_loss(model, batch)."
        raise StructuredBatchError(f"{name} must be (inputs, targets) as tensors or arrays; got ({type_names}). {fix}")
    if len(arrays[0]) != len(arrays[-1]) or not len(arrays[0]):
        counts = f"{len(arrays[0]):,} inputs and {len(arrays[-1]):,} targets"
        raise ValueError(f"{name} has {counts}; expected equal, nonzero counts.")
    return TensorSplit(*(torch.as_tensor(array).detach() for array in arrays))
