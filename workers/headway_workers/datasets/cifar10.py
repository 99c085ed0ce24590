"""CIFAR-10 (Krizhevsky, Nair and Hinton), in torchvision's layout, or a subset of it as NumPy arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headway_workers.configs import DatasetInfo
from headway_workers.datasets import files

_DIRECTORY_NAME = "cifar-10-batches-py"
_ORIGIN = "the directory extracted from cifar-10-python.tar.gz"
_SUBSET_ORIGIN = "an .npz of x_train and x_test (N x 32 x 32 x 3 bytes), y_train and y_test (0 to 9)"


def describe_dataset(data_dir: Path) -> DatasetInfo:
    """Describe the full dataset, or the subset if `data_dir` contains only a subset."""
    subset_paths = sorted(data_dir.glob("cifar10/*.npz"))
    if not subset_paths or files.path_exists(data_dir / _DIRECTORY_NAME):
        return DatasetInfo("original", 50_000, 10_000)
    with files.wrap_read_errors(subset_paths[0], _SUBSET_ORIGIN), np.load(subset_paths[0]) as archive:
        train_count, test_count = len(archive["y_train"]), len(archive["y_test"])
    file = str(subset_paths[0].relative_to(data_dir))
    note = f"Using the CIFAR-10 subset {file} ({train_count:,} training and {test_count:,} test images)."
    return DatasetInfo("sample", train_count, test_count, file, files.compute_file_digest(subset_paths[0]), note)


def read_arrays(dataset: DatasetInfo, data_dir: Path) -> list[NDArray[Any]]:
    """Return the training images, their labels, the test images and their labels. Images are N x 32 x 32 x 3."""
    if dataset.kind == "sample":
        path = files.get_verified_path(dataset, data_dir)
        with files.wrap_read_errors(path, _SUBSET_ORIGIN), np.load(path) as archive:
            arrays = [archive[name] for name in ("x_train", "y_train", "x_test", "y_test")]
            for images, labels in (arrays[:2], arrays[2:]):
                has_valid_images = images.dtype == np.uint8 and images.shape == (len(labels), 32, 32, 3)
                if not (has_valid_images and np.isin(labels, range(10)).all()):
                    actual = f"{images.dtype} images of shape {images.shape} and labels up to {labels.max()}"
                    raise ValueError(f"expected uint8 images of shape (N, 32, 32, 3) and labels 0 to 9, got {actual}")
            return [array if array.ndim == 4 else array.ravel() for array in arrays]

    from torchvision.datasets import CIFAR10

    path = files.fetch_file(data_dir, _DIRECTORY_NAME, lambda directory: CIFAR10(directory, download=True), _ORIGIN)
    with files.wrap_read_errors(path, _ORIGIN):
        splits = [CIFAR10(data_dir, train=train) for train in (True, False)]
    return [array for split in splits for array in (np.ascontiguousarray(split.data), np.array(split.targets))]
