"""Random data with the shapes of the built-in datasets, so that gpu.py reads and downloads no file."""

from functools import cache
from pathlib import Path

import numpy as np

from headway_workers.datasets import cifar10, curves, faces, mnist, shakespeare

MISSING_DIRECTORY = Path("/nonexistent")


def patch_dataset_readers(sample_count):
    """Replace each dataset reader with one that returns `sample_count` random samples per split."""

    @cache
    def generate_labeled_images(*shape):
        rng = np.random.default_rng(0)
        return [rng.integers(256, size=(sample_count, *shape), dtype=np.uint8), rng.integers(10, size=sample_count)] * 2

    def generate_images(method_name, pixel_count):
        return [getattr(np.random.default_rng(0), method_name)((sample_count, pixel_count), np.float32)] * 2

    def generate_tokens(*_):
        tokens = np.random.default_rng(0).integers(shakespeare.VOCABULARY_SIZE, size=shakespeare.CHARACTER_COUNT)
        return np.split(tokens, [shakespeare.TRAIN_CHARACTER_COUNT])

    mnist.read_arrays = lambda *_: generate_labeled_images(784)
    cifar10.read_arrays = lambda *_: generate_labeled_images(32, 32, 3)
    curves.read_images = lambda *_: generate_images("random", curves.PIXEL_COUNT)
    faces.read_images = lambda *_: generate_images("standard_normal", faces.PIXEL_COUNT)
    shakespeare.read_tokens = generate_tokens
