"""A batch depends only on the seed and its index, for every form of a split."""

import gc
import itertools
import multiprocessing
import os
import random
import threading
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    get_worker_info,
)

from headway import Task
from headway_workers.core import structured_loader
from headway_workers.core.batches import copy_batch, move_batch
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.data_fingerprint import describe_dataset, has_same_data
from support.structured_tasks import build_loader, compute_rows, seed_generators

SAMPLE_COUNT = 22
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*is multi-threaded")


def build_task(train, **fields):
    return Task(lambda: nn.Linear(1, 1), compute_loss=lambda model, batch: 0, train=train, **fields)


def list_evaluation_batches(loader, name, max_samples=None):
    return [batch for batch, _ in loader.iter_evaluation_batches(name, max_samples)]


class FunctionDataset:
    def __init__(self, get_item=int):
        self.get_item = get_item

    def __len__(self):
        return SAMPLE_COUNT

    def __getitem__(self, row):
        return self.get_item(row)


class FunctionIterable(IterableDataset):
    def __init__(self, create_iterator):
        self.create_iterator = create_iterator

    def __iter__(self):
        return self.create_iterator()


def read_noisy_item(row):
    return row, torch.rand(()).item(), np.random.rand(), random.random()


@pytest.mark.parametrize("worker_count", [0, 2])
def test_random_items_match_plain_loop_in_any_access_order(worker_count):
    train = DataLoader(FunctionDataset(read_noisy_item), collate_fn=list, num_workers=worker_count)
    loader, rng = build_loader(build_task(train), 4), random.Random(0)
    for _ in range(8):
        seed, start, expected = rng.randrange(3), rng.randrange(20), []
        for index in range(start, start + 7):
            seed_generators(3, index, seed)
            expected.append([read_noisy_item(row) for row in compute_rows(seed, index, 4, SAMPLE_COUNT)])
        assert [*loader.iter_batches(seed, start, 3), *loader.iter_batches(seed, start + 3, 4)] == expected


def test_workers_prefetch_persist_across_chunks_and_exit_with_the_task():
    read_counter, other_children = multiprocessing.get_context("fork").Semaphore(0), multiprocessing.active_children()

    def initialize_worker(worker_id):
        get_worker_info().dataset.get_item = lambda row: read_counter.release() or os.getpid()

    def fail_in_main_process(row):
        raise AssertionError

    train = DataLoader(FunctionDataset(fail_in_main_process), num_workers=2, worker_init_fn=initialize_worker)
    loader = build_loader(build_task(train), 1)
    while read_counter.acquire(block=False):
        pass
    process_ids = {int(loader.load_batch(0, 0))}
    assert all(read_counter.acquire(timeout=30) for _ in range(4))  # 2 workers with prefetch_factor=2
    for start in (1, 4, 7):
        process_ids |= set(map(int, loader.iter_batches(0, start, 3)))
        list_evaluation_batches(loader, "train", 2)
    assert len(process_ids) == 2
    assert os.getpid() not in process_ids
    workers = set(multiprocessing.active_children()) - set(other_children)
    loader.reference_cycle = loader  # as in a training context
    del loader
    gc.collect()
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_unpicklable_batch_raises_instead_of_blocking():
    train = DataLoader(FunctionDataset(), collate_fn=lambda items: lambda: items, num_workers=1)
    with pytest.raises(PluginError, match=r"cannot send its batch.*num_workers=0"):
        build_loader(build_task(train), 2).load_batch(0, 0)


class StatefulBatchSampler:
    """Yields a different number of batches in each epoch."""

    def __init__(self):
        self.rng, self.pass_count = random.Random(5), 0

    def __iter__(self):
        self.pass_count += 1
        for _ in range(2 + self.pass_count % 3):
            yield self.rng.sample(range(SAMPLE_COUNT), self.rng.randint(1, 4))


class RotatingSampler:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(np.roll(range(10), self.epoch).tolist())


@pytest.mark.parametrize(
    "build_arguments",
    [
        lambda: {"sampler": WeightedRandomSampler(range(SAMPLE_COUNT), 14), "batch_size": 4, "drop_last": True},
        lambda: {"sampler": SubsetRandomSampler(range(9), torch.Generator()), "batch_size": 4, "drop_last": True},
        lambda: {"batch_sampler": BatchSampler(RotatingSampler(), 4, True)},
        lambda: {"batch_sampler": StatefulBatchSampler()},
    ],
    ids=["weighted", "private generator", "set_epoch", "stateful batch sampler"],
)
def test_custom_sampler_matches_plain_loop_in_any_access_order(build_arguments):
    loader = build_loader(build_task(DataLoader(FunctionDataset(), **build_arguments())), 4)
    for seed in (0, 1):
        batch_sampler, expected = DataLoader(FunctionDataset(), **build_arguments()).batch_sampler, []
        for epoch in range(8):
            seed_generators(2, epoch, seed)
            getattr(getattr(batch_sampler, "sampler", None), "set_epoch", int)(epoch)
            expected += batch_sampler
        for index in random.Random(seed).sample(range(len(expected)), len(expected)):
            assert loader.load_batch(seed, index).tolist() == expected[index]


def test_evaluation_covers_only_the_keys_of_a_sampler():
    train, val = (DataLoader(FunctionDataset(), 4, sampler=SubsetRandomSampler(rows)) for rows in (range(16), [20, 21]))
    loader = build_loader(build_task(train, val=val), 4)
    for name, expected in (("train", list(range(16))), ("val", [20, 21])):
        assert sorted(torch.cat(list_evaluation_batches(loader, name)).tolist()) == expected


def test_loader_settings_determine_dataset_info():
    def describe_loader(dataset, **arguments):
        info, _ = describe_dataset(build_task(DataLoader(dataset, **arguments)), False)
        return info.train_samples, info.batch_size, info.has_fixed_batches, info.has_custom_order

    assert describe_loader(FunctionDataset(), batch_size=5, shuffle=True) == (22, 5, False, False)
    assert describe_loader(FunctionDataset(), batch_size=5, sampler=range(10)) == (10, 5, False, True)
    assert describe_loader(FunctionDataset(), batch_sampler=[[0, 1, 2], [3, 4, 5]]) == (6, 3, True, True)
    assert describe_loader(FunctionDataset(lambda row: torch.ones(3, 2)), batch_size=None) == (66, 3, True, False)
    assert describe_loader(FunctionIterable(itertools.count), batch_size=5) == (None, 5, False, True)


class ShufflingIterable(IterableDataset):
    """Shuffles in place, and is its own iterator."""

    def __init__(self):
        self.rows, self.position = list(range(10)), 0

    def __iter__(self):
        random.shuffle(self.rows)
        self.position = 0
        return self

    def __next__(self):
        if self.position == len(self.rows):
            raise StopIteration
        self.position += 1
        return self.rows[self.position - 1] + random.random()


def test_stateful_iterable_matches_plain_loop_in_any_access_order():
    loader = build_loader(build_task(ShufflingIterable()), 4)
    for seed in (0, 1):
        dataset, expected = ShufflingIterable(), []
        for index in range(12):  # each pass has two whole batches
            seed_generators(3, index, seed)
            items = iter(dataset) if index % 2 == 0 else dataset
            expected.append([next(items) for _ in range(4)])
        for index in random.Random(seed).sample(range(12), 12):
            assert loader.load_batch(seed, index).tolist() == expected[index]


def test_iterable_is_read_once_per_run_when_runs_take_turns():
    read_rows = []
    loader = build_loader(
        build_task(FunctionIterable(lambda: (read_rows.append(i) or i for i in itertools.count()))), 2
    )
    read_rows.clear()
    for start, _ in itertools.product(range(0, 200, 10), range(3)):
        assert torch.cat(list(loader.iter_batches(0, start, 10))).tolist() == list(range(2 * start, 2 * start + 20))
    assert len(read_rows) == 3 * 400


def test_sharded_iterable_with_workers_matches_torch_loader():
    def iter_shard():
        worker = get_worker_info()
        return iter(range(SAMPLE_COUNT)[worker.id :: worker.num_workers])

    train = DataLoader(FunctionIterable(iter_shard), 3, num_workers=2, drop_last=True, multiprocessing_context="fork")
    expected = [batch.tolist() for batch in train] * 2
    assert [batch.tolist() for batch in build_loader(build_task(train), 3).iter_batches(0, 4, 5)] == expected[4:9]


def test_evaluation_batches_are_cached_as_copies_within_the_limit(monkeypatch):
    collated_batches = []
    val = DataLoader(FunctionDataset(), 10, collate_fn=lambda rows: collated_batches.append(rows) or torch.tensor(rows))
    for max_bytes, expected_count in ((1000, 3), (100, 6)):
        monkeypatch.setattr(structured_loader, "MAX_CACHED_BYTES", max_bytes)
        loader = build_loader(build_task(FunctionDataset(), val=val), 4)
        collated_batches.clear()
        for _ in range(2):
            batches = list_evaluation_batches(loader, "val")
            assert [batch.tolist() for batch in batches] == [list(range(10)), list(range(10, 20)), [20, 21]]
            batches[0].zero_()
        assert len(collated_batches) == expected_count


def test_validation_holds_out_rows_and_subset_is_fixed():
    loader = build_loader(build_task(DataLoader(FunctionDataset(), collate_fn=list)), 4, validation_samples=6)
    order = np.random.default_rng([5, 0, 0]).permutation(SAMPLE_COUNT).tolist()
    assert list_evaluation_batches(loader, "val") == [sorted(order[:6])[:4], sorted(order[:6])[4:]]
    assert sorted(itertools.chain(*loader.iter_batches(1, 4, 4))) == sorted(order[6:])
    subset_rows = sorted(np.random.default_rng([6, 0, 0]).permutation(16)[:3])
    assert list_evaluation_batches(loader, "train", 3) == [[sorted(order[6:])[row] for row in subset_rows]]


def test_dataset_with_list_columns_is_collated_by_sample():
    class ColumnarDataset(FunctionDataset):
        def __getitems__(self, rows):
            return [{"input_ids": [row, row + 1, row + 2], "text": str(row)} for row in rows]

    batch, rows = build_loader(build_task(ColumnarDataset()), 2).load_batch(0, 0), compute_rows(0, 0, 2, SAMPLE_COUNT)
    assert batch["input_ids"].tolist() == [[row, row + 1, row + 2] for row in rows]
    assert batch["text"] == list(map(str, rows))


@dataclass
class Record:
    values: torch.Tensor
    words: list


def test_copy_and_cast_preserve_containers():
    batch = {"packed": pack_sequence([torch.ones(2), torch.ones(1)]), "record": Record(torch.ones(2), ["a"])}
    copy = copy_batch(batch)
    copy["packed"].data.zero_(), copy["record"].values.zero_(), copy["record"].words.clear()
    cast_batch = move_batch(batch, torch.device("cpu"), torch.float64)
    assert (cast_batch["packed"].data.tolist(), cast_batch["packed"].batch_sizes.tolist()) == ([1, 1, 1], [2, 1])
    assert (cast_batch["record"].values.tolist(), cast_batch["record"].words) == ([1, 1], ["a"])
    assert cast_batch["packed"].data.dtype == cast_batch["record"].values.dtype == torch.float64


@pytest.mark.parametrize(
    "build_split",
    [
        lambda words: {"length": torch.tensor(list(map(len, words)))},
        lambda words: (words, torch.zeros(len(words))),
        lambda words: [{"length": len(word)} for word in words],
        lambda words: DataLoader(words, 3, collate_fn=" ".join),
        lambda words: FunctionIterable(lambda: iter(words)),
    ],
    ids=["dict", "strings", "items", "loader", "iterable"],
)
def test_changed_item_changes_digest_and_checksum(build_split):
    words = ["a"] * 500
    info, same_info, changed_info = (
        describe_dataset(build_task(build_split(items)), False)[0] for items in (words, [*words], [*words[1:], "bb"])
    )
    assert info.digest == same_info.digest != changed_info.digest
    assert has_same_data(build_task(build_split([*words])), info)
    assert not has_same_data(build_task(build_split(["bb"] * 500)), info)


class SharedIterator(IterableDataset):
    def __init__(self):
        self.lock, self.items = threading.Lock(), iter(range(1000))

    def __iter__(self):
        return self.items


@pytest.mark.parametrize(
    ("build_fields", "pattern"),
    [
        (lambda: {"train": iter([1])}, "train is an iterator"),
        (lambda: {"train": "data.csv"}, "train must be a dict or tuple of tensors.*got str"),
        (lambda: {"train": {"x": torch.ones(3), "y": torch.ones(2)}}, r"columns of train have the lengths \[3, 2\]"),
        (lambda: {"train": FunctionIterable(lambda: iter(()))}, "train yields no batch"),
        (lambda: {"train": SharedIterator()}, "Two passes over train"),
        (lambda: {"train": FunctionIterable(lambda: iter(os.urandom(64)))}, "Two passes over train"),
        (lambda: {"train": [{"x": [1]}, {"x": [1, 2]}]}, "one shape.*collate_fn"),
        (lambda: {"train": [object()]}, "cannot be collated.*collate_fn"),
        (
            lambda: {"train": [1], "val": DataLoader(FunctionIterable(itertools.count), 10_000, collate_fn=len)},
            "val has no length and yields over 100,000 samples",
        ),
    ],
)
def test_invalid_split_is_rejected(build_fields, pattern):
    with pytest.raises((PluginError, TypeError, ValueError), match=pattern):
        describe_dataset(build_task(**build_fields()), False)


def test_endless_iterable_is_evaluated_up_to_its_length_or_the_limit():
    class SizedIterable(FunctionIterable):
        def __len__(self):
            return 8

    loader = build_loader(build_task(FunctionIterable(itertools.count), val=SizedIterable(itertools.count)), 4)
    for name, expected_count in (("train", 2048), ("val", 8)):
        assert torch.cat(list_evaluation_batches(loader, name)).tolist() == list(range(expected_count))
