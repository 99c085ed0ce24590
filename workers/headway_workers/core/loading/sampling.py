"""The order of the training samples: Headway's permutation, or the output of a user's sampler."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headway_workers.core.loading.source import copy_iterable, set_epoch
from headway_workers.core.seeding import RngStream, make_generator, seed_globals
from headway_workers.core.state.snapshot import StateSnapshot
from headway_workers.plugin_error import PluginError

_CACHED_EPOCH_COUNT = 2  # per seed; prefetching reads one epoch ahead


@lru_cache(maxsize=256)
def _get_epoch_order(seed: int, epoch: int, sample_count: int) -> NDArray[np.int32]:
    return make_generator(seed, RngStream.ORDER, epoch).permutation(sample_count).astype(np.int32)


def draw_rows(seed: int, index: int, batch_size: int, sample_count: int) -> NDArray[np.int32]:
    """Return the rows of batch `index`. Each epoch is a new permutation, cut into whole batches."""
    epoch, offset = divmod(index, sample_count // batch_size)
    return _get_epoch_order(seed, epoch, sample_count)[offset * batch_size : (offset + 1) * batch_size]


class SamplerEpochs:
    """The epochs that a copy of `sampler` yields for one seed. A stateful sampler is replayed from epoch 0."""

    def __init__(self, sampler: Any, dataset: Any, seed: int) -> None:
        self._original, self._dataset, self._seed = sampler, dataset, seed
        self._sampler, self._next_epoch, self._is_stateful = copy_iterable(sampler, [dataset]), 0, False
        self._cached_epochs: dict[int, list[Any]] = {}
        self._epoch_starts: dict[int | None, list[int]] = {}  # by batch size, the first batch index of each epoch

    def get_keys(self, index: int, batch_size: int | None) -> Sequence[Any]:
        """Return the keys of batch `index`. If `batch_size` is None, each element of an epoch is a batch."""
        starts = self._epoch_starts.setdefault(batch_size, [0])
        while starts[-1] <= index:
            length = len(self.get_epoch(len(starts) - 1))
            if length < (batch_size or 1):
                cause = f"yields {length} elements in epoch {len(starts) - 1}, which is less than one batch"
                raise PluginError(f"The sampler of train {cause}. Use a sampler that can be iterated repeatedly.")
            starts.append(starts[-1] + length // (batch_size or 1))
        epoch = bisect_right(starts, index) - 1
        elements, offset = self.get_epoch(epoch), index - starts[epoch]
        return elements[offset] if batch_size is None else elements[offset * batch_size : (offset + 1) * batch_size]

    def get_epoch(self, epoch: int) -> list[Any]:
        if epoch not in self._cached_epochs:
            if self._is_stateful and epoch < self._next_epoch:
                self._sampler, self._next_epoch = copy_iterable(self._original, [self._dataset]), 0
            while self._is_stateful and self._next_epoch < epoch:
                self._draw_epoch(self._next_epoch)
            self._cached_epochs[epoch] = self._draw_epoch(epoch)
            if len(self._cached_epochs) > _CACHED_EPOCH_COUNT:
                del self._cached_epochs[next(iter(self._cached_epochs))]
        return self._cached_epochs[epoch]

    def _draw_epoch(self, epoch: int) -> list[Any]:
        seed_globals(self._seed, RngStream.ORDER, epoch)
        set_epoch(self._sampler, epoch)
        snapshot = None if self._is_stateful else StateSnapshot({"sampler": self._sampler}, [self._dataset])
        elements = [list(element) if isinstance(element, list) else element for element in self._sampler]
        self._is_stateful = snapshot is None or snapshot.find_change() is not None
        self._next_epoch = epoch + 1
        return elements
