"""Converts the spec fields that depend on a dataset to counts of samples and updates."""

from headway_spaces.errors import SpecError
from headway_workers.benchmarks.base import Benchmark
from headway_workers.configs import DatasetInfo
from headway_workers.options import MAX_UPDATES


def count_held_out_samples(fraction: float, benchmark_name: str, dataset: DatasetInfo) -> int:
    """Return the size of the validation split for `validation: fraction`."""
    if not fraction:
        return 0
    if dataset.val_samples:
        raise SpecError("validation", f"{benchmark_name} already has a validation split. Remove this field.")
    if dataset.has_custom_order:
        cause = f"{benchmark_name} has a custom sampler or an IterableDataset"
        raise SpecError("validation", f"{cause}, so no samples can be held out. Set Task.val.")
    if dataset.train_samples is None:
        raise SpecError("validation", f"{benchmark_name} generates new data for every update, so none can be held out.")
    if not 0 < (sample_count := round(fraction * dataset.train_samples)) < dataset.train_samples:
        raise SpecError("validation", f"{fraction} of {dataset.train_samples:,} training samples leaves a split empty.")
    return sample_count


def resolve_batch_size(batch_size: int, benchmark: Benchmark, dataset: DatasetInfo) -> int:
    """Return `batch_size`, or the dataset's own batch size if the dataset forms its batches itself."""
    if not (dataset.has_fixed_batches and dataset.batch_size):
        return batch_size
    if batch_size not in (dataset.batch_size, benchmark.defaults.get("batch_size")):
        cause = f"{benchmark.name} forms its own batches, with a batch_sampler or batch_size=None"
        raise SpecError("batch_size", f"{cause}, so batch_size {batch_size} has no effect. Remove this field.")
    return dataset.batch_size


def count_epoch_updates(field: str, epochs: int, epoch_length: int | None, dataset: DatasetInfo) -> int:
    """Convert `epochs` to updates, for `epoch_length` updates per epoch. `field` is the field to name in errors."""
    if epoch_length is None and dataset.has_custom_order:
        raise SpecError(field, "the length of an epoch is unknown. Use updates, or give the IterableDataset a __len__.")
    if epoch_length is None:
        raise SpecError(field, "the benchmark generates new data for every update, so it has no epochs. Use updates.")
    if epoch_length == 0:
        raise SpecError(
            "accumulate", "accumulate times batch_size exceeds the training set, so an epoch has no update."
        )
    if epochs * epoch_length > MAX_UPDATES:
        raise SpecError(field, f"{epochs:,} epochs exceed the limit of {MAX_UPDATES:,} updates.")
    return epochs * epoch_length
