"""Size, streaming mode and change-detecting fingerprint of a plug-in's data."""

from contextlib import suppress
from typing import Any

import numpy as np

from headway_workers.configs import DatasetInfo
from headway_workers.core.seeding import RngStream, find_used_generators, seed_globals
from headway_workers.core.splits import LazySplit, Split, StructuredBatchError, TensorSplit, partition_split
from headway_workers.core.task import Task
from headway_workers.plugins.checksums import STATEFUL_NOTE, compute_projection, describe_excess_size
from headway_workers.plugins.data_digest import compute_data_digest, hash_tensor, record_opened_files
from headway_workers.plugins.source_fingerprint import compute_source_checksum, describe_sources

_SUBSET_SIZE = 64  # per lazy split
_CHECKSUM_TOLERANCE = 1e-5  # relative to a tensor's norm
_READ_CHUNK_SIZE = 1024  # samples


def _read_subset(split: Split) -> TensorSplit:
    seed_globals(0, RngStream.SAMPLE)
    return split[np.unique(np.linspace(0, len(split) - 1, _SUBSET_SIZE).astype(int))].read()


def _compute_checksum(splits: dict[str, Split]) -> tuple[float, ...]:
    """Return projections of each tensor split in full, and of a subset of each lazy split."""
    tensor_splits = (split if isinstance(split, TensorSplit) else _read_subset(split) for split in splits.values())
    return tuple(value for split in tensor_splits for tensor in split.tensors for value in compute_projection(tensor))


def _hash_items(splits: dict[str, Split]) -> str:
    chunks = (chunk.read() for split in splits.values() for chunk in partition_split(split, _READ_CHUNK_SIZE))
    return compute_data_digest([hash_tensor(tensor) for chunk in chunks for tensor in chunk.tensors], ())


def describe_dataset(
    task: Task, should_stream: bool, item_digests: dict[object, str] | None = None
) -> tuple[DatasetInfo, int]:
    """Return the description of the task's data, and the bytes per sample. `should_stream` forces lazy reading.

    `item_digests` is a cache per submission, so that a `Dataset` is not reread for each set of options.
    """
    item_digests = {} if item_digests is None else item_digests
    if not task.needs_sources:
        with suppress(StructuredBatchError):  # only reading a Dataset shows the structure of its items
            return _describe_splits(task, should_stream, item_digests)
    return describe_sources(task, should_stream, item_digests)


def _describe_splits(task: Task, should_stream: bool, item_digests: dict[object, str]) -> tuple[DatasetInfo, int]:
    splits = task.get_splits()
    lazy_splits: dict[str, Any] = {name: split for name, split in splits.items() if isinstance(split, LazySplit)}
    with record_opened_files() as opened_files:
        subsets = [_read_subset(split) for split in splits.values()]
    sample_bytes = max(sum(tensor[0].nbytes for tensor in subset.tensors) for subset in subsets)
    is_random = bool(find_used_generators(lambda: [split[:_SUBSET_SIZE].read() for split in lazy_splits.values()]))
    is_repeatable = _compute_checksum(lazy_splits) == _compute_checksum(lazy_splits)
    total_bytes = sample_bytes * sum(map(len, splits.values()))
    reasons = {
        "the plug-in sets stream=True": should_stream,
        "its Dataset returns random items": is_random or not is_repeatable,
    }
    streaming_reason = next((reason for reason, is_met in reasons.items() if is_met), describe_excess_size(total_bytes))
    checksum = _compute_checksum(splits) if is_repeatable else ()
    digest = compute_data_digest((task.train, task.val, task.test), opened_files)
    # A worker also reads every item, so hashing them is inexpensive and detects changes in any data source.
    if lazy_splits and not streaming_reason:
        key = (digest, checksum)
        digest = item_digests[key] = item_digests.get(key) or _hash_items(splits)
    dataset_info = DatasetInfo(
        "plug-in",
        len(splits["train"]) if "train" in splits else None,
        len(splits.get("test", ())),
        digest=digest,
        note=None if is_repeatable else STATEFUL_NOTE,
        val_samples=len(splits.get("val", ())),
        streaming_reason=streaming_reason,
        checksum=checksum,
        is_stateful=not is_repeatable,
    )
    return dataset_info, sample_bytes


def has_same_data(task: Task, expected: DatasetInfo) -> bool:
    """Compare by checksum, since another node may round generated data differently and has different mtimes."""
    if expected.is_structured:
        return not expected.checksum or _is_close_checksum(compute_source_checksum(task), expected.checksum)
    splits = task.get_splits()
    train_count = len(splits["train"]) if "train" in splits else None
    if (train_count, len(splits.get("val", ())), len(splits.get("test", ()))) != expected.sample_counts:
        return False
    return not expected.checksum or _is_close_checksum(_compute_checksum(splits), expected.checksum)


def _is_close_checksum(checksum: tuple[float, ...], expected: tuple[float, ...]) -> bool:
    actual, reference = np.reshape(checksum, (-1, 2)), np.reshape(expected, (-1, 2))
    tolerances = _CHECKSUM_TOLERANCE * reference[:, :1]
    return actual.shape == reference.shape and bool((abs(actual - reference) <= tolerances).all())
