"""Size, streaming mode and fingerprint of a task whose batches may have any structure."""

import hashlib
import zlib
from collections.abc import Iterable
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headway_workers.configs import DatasetInfo
from headway_workers.core.batches import concatenate_batches, count_bytes, list_leaves, list_tensors
from headway_workers.core.loading.iterable_source import IterableSource
from headway_workers.core.loading.map_source import MapSource
from headway_workers.core.loading.readers import TensorReader
from headway_workers.core.loading.source import BatchSource, SizedBatch
from headway_workers.core.seeding import find_used_generators
from headway_workers.core.structured_loader import UNSIZED_TRAIN_SAMPLES
from headway_workers.core.task import Task
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.checksums import STATEFUL_NOTE, compute_projection, describe_excess_size
from headway_workers.plugins.data_digest import compute_data_digest, hash_tensor, record_opened_files

MAX_COUNTED_SAMPLES = 100_000  # of an iterable `val` or `test` without a length
_SAMPLE_BATCH_SIZE, _SAMPLE_BATCH_COUNT = 8, 4
_MAX_HASHED_BYTES = 64 * 2**20  # above this size, reading every item would slow the submission
_HASH_BATCH_SIZE = 256
_UNSIZED_NOTE = f"train has no length, so its metrics cover its first {UNSIZED_TRAIN_SAMPLES:,} samples at most."


class _Inspection(NamedTuple):
    """The result of reading a few batches of a split."""

    is_repeatable: bool
    is_random: bool
    is_concatenable: bool
    sample_bytes: int
    batch_size: int
    opened_files: set[Path]


def read_sample_batches(source: BatchSource, max_batch_size: int, batch_count: int) -> list[SizedBatch]:
    """Return up to `batch_count` batches. None is larger than the loader's own, which may be unable to collate more."""
    batch_size = min(source.options.batch_size or max_batch_size, max_batch_size)
    max_samples = None if isinstance(source, IterableSource) else batch_size * batch_count
    return list(islice(source.iter_evaluation_batches(batch_size, max_samples), batch_count))


def _compute_batch_checksum(batches: Iterable[Any]) -> list[float]:
    """Return (norm, projection) pairs: one for the floats, and one with norm 0, hence exact, for all other values."""
    floats, exact_checksum = [torch.zeros(1)], 0
    for leaf in list_leaves(list(batches)):
        values = np.asarray(leaf) if isinstance(leaf, float | np.generic) else leaf
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(values.copy()) if values.dtype.kind in "biuf" else str(values.tolist())
        if isinstance(values, Tensor) and values.is_floating_point():
            floats.append(values.detach().to_dense().flatten().cpu())
        else:
            text = hash_tensor(values) if isinstance(values, Tensor) else type(values).__name__
            text = ascii(values) if isinstance(values, str | bytes | int) else text
            exact_checksum = zlib.crc32(text.encode(), exact_checksum)
    return [*compute_projection(torch.cat(floats)[:, None]), 0, exact_checksum]


def _read_checksum(source: BatchSource) -> list[float]:
    reader = source.reader if isinstance(source, MapSource) else None
    tensors = list_tensors(reader.tensors) if isinstance(reader, TensorReader) else []
    batches = read_sample_batches(source, _SAMPLE_BATCH_SIZE, _SAMPLE_BATCH_COUNT)
    checksum = _compute_batch_checksum(batch.data for batch in batches)
    return checksum + [value for tensor in tensors for value in compute_projection(tensor)]


def compute_source_checksum(task: Task) -> tuple[float, ...]:
    """Return each split's length, and projections of all of its tensors or of a few of its batches."""
    checksum: list[float] = []
    for name in task.get_split_data():
        source = task.sources[name]
        checksum += [0, source.get_length() or 0, *source.run_in_reader_process(_read_checksum)]
    return tuple(checksum)


def _inspect_source(source: BatchSource) -> _Inspection | None:
    """Return None if `source` is empty."""
    with record_opened_files() as opened_files:
        batches = read_sample_batches(source, _SAMPLE_BATCH_SIZE, _SAMPLE_BATCH_COUNT)
    if not batches:
        return None
    checksum = _compute_batch_checksum(batch.data for batch in batches)
    repeated_batches = read_sample_batches(source, _SAMPLE_BATCH_SIZE, _SAMPLE_BATCH_COUNT)
    is_random = False
    if isinstance(source, MapSource) and source.keys:
        keys, read_batch = source.keys[: _SAMPLE_BATCH_SIZE * _SAMPLE_BATCH_COUNT], source.reader
        is_random = not source.options.has_custom_collate and bool(
            find_used_generators(lambda: [read_batch([key]) for key in keys])
        )
    sample_count = sum(batch.sample_count for batch in batches)
    return _Inspection(
        is_repeatable=checksum == _compute_batch_checksum(batch.data for batch in repeated_batches),
        is_random=is_random,
        is_concatenable=concatenate_batches(batches) is not None,
        sample_bytes=max(sum(count_bytes(batch.data) for batch in batches) // sample_count, 1),
        batch_size=round(sample_count / len(batches)),
        opened_files=opened_files,
    )


def _validate_order(name: str, source: BatchSource) -> None:
    """Raise `PluginError` unless two readers with the same seed get the same samples, also if they take turns."""
    if isinstance(source, IterableSource):
        batch_size = min(source.options.batch_size or _SAMPLE_BATCH_SIZE, _SAMPLE_BATCH_SIZE)
        passes = [islice(source.iter_evaluation_batches(batch_size, None), _SAMPLE_BATCH_COUNT) for _ in range(2)]
        if any(_compute_batch_checksum([a]) != _compute_batch_checksum([b]) for a, b in zip_longest(*passes)):
            raise PluginError(
                f"Two passes over {name} with the same seed yield different batches, so a run could not be resumed. "
                "Open files inside __iter__, and draw from the global random generators or from a seeded one."
            )
    elif isinstance(source, MapSource) and source.has_custom_order:
        keys, repeated_keys = (repr(copy.evaluation_elements) for copy in (source, source.remove_workers()))
        if keys != repeated_keys:
            raise PluginError(
                f"The sampler of {name} yields different keys for the same seed, so a run could not be resumed. "
                "Draw from the global random generators or from a seeded one."
            )


def _count_samples(name: str, source: BatchSource, inspection: _Inspection) -> int | None:
    if (length := source.get_length()) is not None:
        return length * (inspection.batch_size if source.options.has_fixed_batches else 1)
    if name == "train":
        return None
    batches = source.iter_evaluation_batches(source.options.batch_size or _SAMPLE_BATCH_SIZE, MAX_COUNTED_SAMPLES + 1)
    if (sample_count := sum(batch.sample_count for batch in batches)) > MAX_COUNTED_SAMPLES:
        raise PluginError(
            f"{name} has no length and yields over {MAX_COUNTED_SAMPLES:,} samples, so its evaluation may never end. "
            "Shorten it with itertools.islice, or give it a __len__."
        )
    return sample_count


def _find_streaming_reason(source: BatchSource, inspection: _Inspection) -> str | None:
    reasons = {
        "it has an IterableDataset": isinstance(source, IterableSource),
        "its DataLoader has workers": source.options.worker_count,
        "its DataLoader has a collate_fn": source.options.has_custom_collate,
        "its DataLoader has a custom sampler": source.has_custom_order,
        "its Dataset returns whole batches": source.options.has_fixed_batches,
        "its Dataset returns random items": inspection.is_random or not inspection.is_repeatable,
        "its items are not tensors of one shape": not inspection.is_concatenable,
        "its DataLoader has batch_size=1, so its items may differ in shape": source.options.batch_size == 1
        and not _is_in_memory(source),
    }
    return next((reason for reason, is_met in reasons.items() if is_met), None)


def _is_in_memory(source: BatchSource) -> bool:
    return isinstance(source, MapSource) and isinstance(source.reader, TensorReader)


def _hash_items(sources: Iterable[BatchSource]) -> str:
    digest = hashlib.sha256()
    for source in sources:
        assert isinstance(source, MapSource)
        for start in range(0, len(keys := source.keys or ()), _HASH_BATCH_SIZE):
            digest.update(compute_data_digest(source.reader(keys[start : start + _HASH_BATCH_SIZE]), ()).encode())
    return digest.hexdigest()


def describe_sources(task: Task, should_stream: bool, item_digests: dict[object, str]) -> tuple[DatasetInfo, int]:
    """Return the description of the task's data, and the bytes per sample."""
    sources, inspections = {name: task.sources[name] for name in task.get_split_data()}, {}
    for name, source in sources.items():
        _validate_order(name, source)
        if (inspection := source.run_in_reader_process(_inspect_source)) is None:
            raise PluginError(f"{name} yields no batch; expected at least one sample. Check its sampler or __iter__.")
        inspections[name] = inspection
    counts = {name: _count_samples(name, source, inspections[name]) for name, source in sources.items()}
    sample_bytes = max(inspection.sample_bytes for inspection in inspections.values())
    total_bytes = sample_bytes * sum(filter(None, counts.values()))
    reasons = [should_stream and "the plug-in sets stream=True", describe_excess_size(total_bytes)]
    reasons += [_find_streaming_reason(source, inspections[name]) for name, source in sources.items()]
    streaming_reason = next((reason for reason in reasons if reason), None)
    is_stateful = not all(inspection.is_repeatable for inspection in inspections.values())
    checksum = () if is_stateful else compute_source_checksum(task)
    opened_files = set[Path]().union(*(inspection.opened_files for inspection in inspections.values()))
    digest = compute_data_digest((task.train, task.val, task.test), opened_files)
    has_items = not all(map(_is_in_memory, sources.values()))
    if has_items and not streaming_reason and total_bytes <= _MAX_HASHED_BYTES:
        key = (digest, checksum)
        digest = item_digests[key] = item_digests.get(key) or _hash_items(sources.values())
    train = task.sources["train"]
    has_fixed_batches = train.options.has_fixed_batches
    notes = [is_stateful and STATEFUL_NOTE, counts.get("train", 0) is None and _UNSIZED_NOTE]
    if is_stateful and any(source.options.worker_count for source in sources.values()):
        notes.append("It is read without workers, so that its state can be saved.")
    dataset_info = DatasetInfo(
        "plug-in",
        counts.get("train"),
        counts.get("test") or 0,
        digest=digest,
        note=" ".join(note for note in notes if note) or None,
        val_samples=counts.get("val") or 0,
        streaming_reason=streaming_reason,
        checksum=checksum,
        is_stateful=is_stateful,
        is_structured=True,
        batch_size=inspections["train"].batch_size if has_fixed_batches else train.options.batch_size,
        has_fixed_batches=has_fixed_batches,
        has_custom_order=train.has_custom_order,
    )
    return dataset_info, sample_bytes
