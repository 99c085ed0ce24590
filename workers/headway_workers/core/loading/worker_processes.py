"""Runs read requests in the worker processes of a torch `DataLoader`."""

import gc
import pickle
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from headway_workers.core.loading.source import LoaderOptions
from headway_workers.plugin_error import PluginError


def _initialize_worker(dataset: Any, worker_init_fn: Callable[[int], None] | None, worker_id: int) -> None:
    gc.freeze()  # the parent's garbage may include another loader, whose finalizer must not run here
    object.__setattr__(get_worker_info(), "dataset", dataset)  # user code expects its data set, not the wrapper
    if worker_init_fn:
        worker_init_fn(worker_id)


class _PickleCheck:
    """Pickles a worker's first result, because `DataLoader` waits forever for a result that cannot be pickled."""

    def __init__(self) -> None:
        self._has_checked = False

    def __call__(self, result: Any) -> Any:
        try:
            if not self._has_checked:
                pickle.dumps(result)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            fix = "Return tensors, containers and module-level classes from collate_fn, or set num_workers=0."
            raise PluginError(f"A DataLoader's worker cannot send its batch ({error}). {fix}") from None
        self._has_checked = True
        return result


class FunctionDataset(Dataset[Any]):
    """A data set whose item for a request is `function(request)`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, request: Any) -> Any:
        return self._function(request)


class FunctionIterable(IterableDataset[Any]):
    """An iterable whose iterator is `function()`."""

    def __init__(self, function: Callable[[], Iterator[Any]]) -> None:
        self.function = function

    def __iter__(self) -> Iterator[Any]:
        return self.function()


def create_loader(
    wrapper: Dataset[Any], dataset: Any, options: LoaderOptions, seed: int = 0, **arguments: Any
) -> DataLoader[Any]:
    """Return a loader that yields the items of `wrapper`, which reads the user's `dataset`, from worker processes."""
    return DataLoader(
        wrapper,
        batch_size=None,
        collate_fn=_PickleCheck(),
        num_workers=options.worker_count,
        prefetch_factor=options.prefetch_factor,
        timeout=options.timeout_s,
        worker_init_fn=partial(_initialize_worker, dataset, options.worker_init_fn),
        # Other start methods pickle the data set and import its module, which fails for a closure or a snapshot.
        multiprocessing_context="fork",
        generator=torch.Generator().manual_seed(seed),  # otherwise each pass draws from the global generator
        **arguments,
    )


class LoaderIterator(Iterator[Any]):
    """An iterator over `loader`, whose workers stop when it is released."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This process .* is multi-threaded")
            self._iterator: Any = iter(loader)
        # This keeps torch's iterator out of reference cycles. Collecting it as part of one would close its queues
        # first, and its finalizer would then wait 5 s for each worker.
        weakref.finalize(self, self._iterator._shutdown_workers)  # type: ignore[attr-defined]

    def restart(self) -> None:
        """Start a new pass on the same workers. The loader must have `persistent_workers`."""
        iter(self._loader)

    def __next__(self) -> Any:
        return next(self._iterator)


class Prefetcher:
    """Persistent workers that compute `function(request)` ahead of a consumer that fetches requests in order."""

    def __init__(self, function: Callable[[Any], Any], dataset: Any, options: LoaderOptions) -> None:
        self._sampler = FunctionIterable(lambda: iter(()))
        self._create_loader = partial(
            create_loader, FunctionDataset(function), dataset, options, sampler=self._sampler, persistent_workers=True
        )
        self._results: LoaderIterator | None = None
        self._pending_keys: deque[Hashable] = deque()

    def fetch(self, key: Hashable, upcoming: Iterable[tuple[Hashable, Any]]) -> Any:
        """Return the result for `key`. Unless it is the next prefetched one, restart with the `upcoming` requests.

        `upcoming` yields `(key, request)` pairs, starting with `key`.
        """
        try:
            if self._results is None or not self._pending_keys or self._pending_keys[0] != key:
                self._pending_keys = deque()
                self._sampler.function = partial(_record_keys, upcoming, self._pending_keys)
                if self._results is None:
                    self._results = LoaderIterator(self._create_loader())
                else:
                    self._results.restart()
            self._pending_keys.popleft()
            return next(self._results)
        except BaseException:  # a worker may have died, so the next call starts new ones
            self._results = None
            raise


def _record_keys(pairs: Iterable[tuple[Hashable, Any]], keys: deque[Hashable]) -> Iterator[Any]:
    for key, request in pairs:
        keys.append(key)
        yield request
