"""A fixture that shrinks the generated Curves dataset, whose full size takes seconds to generate."""

import numpy as np
import pytest

from headway_workers.datasets import curves

TRAIN_SAMPLE_COUNT, TEST_SAMPLE_COUNT = 480, 20


@pytest.fixture(autouse=True)
def small_curves(monkeypatch):
    """Generate only the first images of the dataset, in every test of a module that imports this fixture."""

    def read_images(*_):
        images = curves.generate_images(TRAIN_SAMPLE_COUNT + TEST_SAMPLE_COUNT, np.random.default_rng(0))
        return np.split(images, [TRAIN_SAMPLE_COUNT])

    monkeypatch.setattr(curves, "read_images", read_images)
