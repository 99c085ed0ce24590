"""Each random draw depends only on a seed, a stream and a counter, never on a run's stack or slices."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache

import numpy as np
import torch

_SEED_BATCH_SIZE = 64


class RngStream(IntEnum):
    """Independent random streams. The values are part of every seed, so changing one changes results."""

    INIT = 1
    ORDER = 2
    BATCH = 3
    MODEL = 4
    SPLIT = 5
    SAMPLE = 6
    TEST_SET = 7
    BUILD = 8
    EVALUATION = 9
    EVALUATION_BATCH = 10
    PREPARE = 11


def make_generator(seed: int, stream: RngStream, counter: int = 0) -> np.random.Generator:
    """Return a new generator whose state depends only on the arguments."""
    return np.random.default_rng([stream, counter, seed])


@lru_cache(maxsize=4096)
def _compute_seed_batch(seed: int, stream: RngStream, index: int, size: int) -> list[int]:
    counters = range(index * size, (index + 1) * size)
    return [int(make_generator(seed, stream, counter).integers(2**63)) for counter in counters]


def compute_seed(seed: int, stream: RngStream, counter: int) -> int:
    """Return the value with which `seed_globals` seeds the generators."""
    # CPU caches are cold between updates, so computing seeds in batches is three times faster than one at a time.
    size = _SEED_BATCH_SIZE if counter >= _SEED_BATCH_SIZE else 1
    return _compute_seed_batch(seed, stream, counter // size, size)[counter % size]


def seed_globals(seed: int, stream: RngStream, counter: int = 0, use_gpu: bool = False) -> None:
    """Seed the generators that user code draws from: torch's, NumPy's and Python's."""
    value = compute_seed(seed, stream, counter)
    torch.default_generator.manual_seed(value)
    np.random.seed(value % 2**32)
    random.seed(value)
    if use_gpu:
        torch.cuda.manual_seed(value)


@contextmanager
def preserve_generators(is_enabled: bool = True) -> Iterator[None]:
    """Restore the states of the global CPU generators on exit."""
    states = (torch.get_rng_state(), np.random.get_state(), random.getstate()) if is_enabled else None
    try:
        yield
    finally:
        if states:
            torch.set_rng_state(states[0])
            np.random.set_state(states[1])
            random.setstate(states[2])


def find_used_generators(function: Callable[[], object], use_gpu: bool = False) -> set[str]:
    """Call `function`, and return the names of the global generators whose state the call changes."""
    state_getters: dict[str, Callable[[], object]] = {
        "torch": lambda: (torch.get_rng_state().tolist(), use_gpu and torch.cuda.get_rng_state().tolist()),
        "NumPy": lambda: pickle.dumps(np.random.get_state()),
        "Python": random.getstate,
    }

    seed_globals(0, RngStream.MODEL, use_gpu=use_gpu)
    initial_states = {name: get_state() for name, get_state in state_getters.items()}
    function()
    return {name for name, get_state in state_getters.items() if get_state() != initial_states[name]}
