"""MNIST (LeCun, Cortes and Burges), in torchvision's layout."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headway_workers.configs import DatasetInfo
from headway_workers.datasets.files import fetch_file, verify_md5, wrap_read_errors

PIXEL_COUNT = 784

# MD5 of the decompressed files. torchvision verifies only downloads, and importing it is slower than reading the files.
_MD5_BY_FILE = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}


def describe_dataset(data_dir: Path) -> DatasetInfo:
    return DatasetInfo("original", 60_000, 10_000)


def read_arrays(data_dir: Path) -> list[NDArray[np.uint8]]:
    """Return the training images, their labels, the test images and their labels. Images are rows of bytes."""
    return [_read_idx_file(data_dir, name) for name in _MD5_BY_FILE]


def read_images(dataset: DatasetInfo, data_dir: Path) -> list[NDArray[Any]]:
    """Return the training and test images, one per row."""
    return read_arrays(data_dir)[::2]


def _read_idx_file(data_dir: Path, name: str) -> NDArray[np.uint8]:
    origin = f"MNIST's {name}.gz"
    path = data_dir / "MNIST/raw" / name
    if not path.exists():
        path = fetch_file(data_dir, f"MNIST/raw/{name}.gz", _download_files, origin)
    with wrap_read_errors(path, origin):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        verify_md5(content, _MD5_BY_FILE[name])
    if "labels" in name:
        return np.frombuffer(content, np.uint8, offset=8).copy()
    return np.frombuffer(content, np.uint8, offset=16).reshape(-1, PIXEL_COUNT).copy()


def _download_files(directory: Path) -> None:
    from torchvision.datasets import MNIST

    MNIST(directory, download=True)
