"""The inputs that change between updates. A graph reads them from fixed buffers, by an index on the device."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headway_workers.core.batches import count_bytes, describe_layout, find_unstackable_leaf, list_tensors, map_leaves
from headway_workers.core.candidates import CandidateError

_MAX_STAGED_UPDATES, _MAX_STAGED_BYTES = 32, 64 * 2**20  # of one seed
_TABLE_LENGTH = 1024  # updates

Batches = Sequence[Any]  # the `accumulate` batches of one update


class BatchBuffer:
    """Holds the batches of up to `capacity` updates, which must have the layout of `example`."""

    def __init__(self, example: Batches) -> None:
        if description := find_unstackable_leaf(example):
            raise CandidateError(f"its batches hold {description}")
        self._example, self._layout = example, describe_layout(example)
        self.capacity = max(1, min(_MAX_STAGED_UPDATES, _MAX_STAGED_BYTES // max(count_bytes(example), 1)))
        tensors = list_tensors(example)
        self._geometries = [(t.shape, torch.empty_like(t).stride()) for t in tensors]  # keeps channels-last strides
        self._buffers = [t.new_empty(self.capacity, t.numel()) for t in tensors]
        self._slots = [self._view_rows([buffer[row] for buffer in self._buffers]) for row in range(self.capacity)]

    def _view_rows(self, rows: list[Tensor]) -> list[Tensor]:
        return [row.as_strided(*geometry) for row, geometry in zip(rows, self._geometries, strict=True)]

    @torch.no_grad()
    def write_updates(self, updates: Sequence[Batches]) -> None:
        """Store the batches of `updates` from slot 0. Raise `CandidateError` if their layout differs."""
        if find_unstackable_leaf(updates) or any(describe_layout(batches) != self._layout for batches in updates):
            raise CandidateError("its batches differ in shape")
        if destinations := [view for slot in self._slots[: len(updates)] for view in slot]:
            for index in range(column_count := len(self._buffers)):  # one dtype per call allows a single kernel
                torch._foreach_copy_(destinations[index::column_count], [list_tensors(u)[index] for u in updates])

    def read_update(self, slot: Tensor) -> Batches:
        """Return a copy of the batches at the index `slot`, which the model may modify."""
        tensors = iter(self._view_rows([buffer.index_select(0, slot) for buffer in self._buffers]))
        return map_leaves(lambda leaf: None if leaf is None else next(tensors), self._example)


class ScheduleTables:
    """Scalars that depend on the update's index. The host computes them in float64 for many updates at a time."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype, self._first_update = device, dtype, 0
        self._tables: dict[Hashable, tuple[Callable[[np.ndarray], np.ndarray], Tensor]] = {}
        self._row = torch.zeros(1, dtype=torch.int64, device=device)

    def _upload_values(self, compute_values: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        values = compute_values(self._first_update + np.arange(_TABLE_LENGTH, dtype=float))
        return torch.from_numpy(values).to(self._dtype).to(self._device, non_blocking=True)

    def seek(self, update: int, update_count: int) -> None:
        """Select the row of `update`, and make sure that the tables cover `update_count` updates from there."""
        if not self._first_update <= update <= self._first_update + _TABLE_LENGTH - update_count:
            self._first_update = update
            for compute_values, table in self._tables.values():
                table.copy_(self._upload_values(compute_values))
        self._row.fill_(update - self._first_update)

    def read_row(self, key: Hashable, compute_values: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        """Return the current row of the table `key`. `compute_values` maps update indices to [update, column]."""
        if key not in self._tables:
            self._tables[key] = compute_values, self._upload_values(compute_values)
        return self._tables[key][1].index_select(0, self._row)[0]

    def advance(self) -> None:
        if self._tables:
            self._row.add_(1)
