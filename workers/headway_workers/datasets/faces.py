"""The Faces dataset: the original file if present, otherwise a stand-in generated from the Olivetti photographs.

The photographs are by AT&T Laboratories Cambridge.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from headway_workers.configs import DatasetInfo
from headway_workers.datasets import files

IMAGE_SIZE = 25
PIXEL_COUNT = IMAGE_SIZE * IMAGE_SIZE

_FILE = "faces/newfaces_rot_single.mat"
_ORIGIN = "newfaces_rot_single.mat from www.cs.toronto.edu/~jmartens/"
_MAT_VARIABLE = "newfaces_single"
_PATCHES_PER_PHOTO = 414
_TRAIN_FRACTION, _TEST_FRACTION = 25 / 40, 10 / 40  # the first 25 and the last 10 of the 40 subjects

_OLIVETTI_FILE = "olivetti/olivettifaces.mat"
_OLIVETTI_URL = "https://ndownloader.figshare.com/files/5976027"  # scikit-learn's copy
_OLIVETTI_PIXELS_MD5 = "9a493646b4750151c213ee02908147da"


def _get_split_sizes(image_count: int) -> tuple[int, int]:
    return round(image_count * _TRAIN_FRACTION), round(image_count * _TEST_FRACTION)


def describe_dataset(data_dir: Path) -> DatasetInfo:
    path = data_dir / _FILE
    if not files.path_exists(path):
        note = (
            "Faces is a stand-in generated from the Olivetti photographs, so errors differ from the paper's. "
            f"To use the original, add {_FILE}."
        )
        return DatasetInfo("stand-in", *_get_split_sizes(400 * _PATCHES_PER_PHOTO), note=note)

    from scipy.io import whosmat

    with files.wrap_read_errors(path, _ORIGIN):
        shapes = {name: shape for name, shape, _ in whosmat(path)}
        if shapes.get(_MAT_VARIABLE, ())[:1] != (PIXEL_COUNT,):
            raise ValueError(f"expected {_MAT_VARIABLE} with {PIXEL_COUNT} rows, got {shapes}")
    return DatasetInfo("original", *_get_split_sizes(shapes[_MAT_VARIABLE][1]), _FILE, files.compute_file_digest(path))


def read_images(dataset: DatasetInfo, data_dir: Path) -> list[NDArray[np.float32]]:
    """Return the training and test images, one per row."""
    if dataset.kind == "stand-in":
        return generate_patches(read_photographs(data_dir), _PATCHES_PER_PHOTO)

    from scipy.io import loadmat

    path = files.get_verified_path(dataset, data_dir)
    with files.wrap_read_errors(path, _ORIGIN):
        rows = np.ascontiguousarray(loadmat(path, variable_names=[_MAT_VARIABLE])[_MAT_VARIABLE].T, np.float32)
    return _split_train_test(rows)


def _split_train_test(rows: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    train_count, test_count = _get_split_sizes(len(rows))
    return [rows[:train_count], rows[-test_count:]]


def read_photographs(data_dir: Path) -> NDArray[np.float32]:
    """Return the 400 Olivetti photographs, 64 x 64, ten consecutive images per subject."""
    from scipy.io import loadmat

    origin = f"olivettifaces.mat from {_OLIVETTI_URL}"
    path = files.fetch_file(data_dir, _OLIVETTI_FILE, _download_olivetti, origin)
    with files.wrap_read_errors(path, origin):
        columns = loadmat(path)["faces"].astype(np.uint8)
        files.verify_md5(columns.tobytes(), _OLIVETTI_PIXELS_MD5)
    return np.ascontiguousarray(columns.T.reshape(-1, 64, 64).transpose(0, 2, 1), np.float32)


def _download_olivetti(directory: Path) -> None:
    from torchvision.datasets.utils import download_url

    download_url(_OLIVETTI_URL, (directory / _OLIVETTI_FILE).parent, Path(_OLIVETTI_FILE).name)


def generate_patches(photos: NDArray[np.float32], patch_count: int) -> list[NDArray[np.float32]]:
    """Sample `patch_count` rotated and scaled central patches per photograph, and standardize them jointly."""
    import torch

    rng = np.random.default_rng(0)
    offsets = np.arange(IMAGE_SIZE) - IMAGE_SIZE // 2
    lattice = (offsets + 1j * offsets[:, None]).ravel() / 32  # a point is x + iy, and the photograph spans -1 to 1
    spacing = rng.uniform(1.4, 1.8, (len(photos), patch_count, 1))
    transforms = spacing * np.exp(1j * rng.uniform(-np.pi / 2, np.pi / 2, spacing.shape))
    rows = np.empty((len(photos), patch_count, PIXEL_COUNT), np.float32)
    for photo, transform, patches in zip(torch.from_numpy(photos), transforms, rows, strict=True):
        grid = torch.view_as_real(torch.from_numpy(transform.astype(np.complex64) * lattice.astype(np.complex64)))
        patches[:] = torch.nn.functional.grid_sample(photo[None, None], grid[None], align_corners=False)[0, 0].numpy()
    pixels = rows.reshape(-1, PIXEL_COUNT)
    pixels -= pixels.mean(axis=0, dtype=np.float64).astype(np.float32)
    pixels /= float(np.sqrt(np.einsum("ij,ij->i", pixels, pixels).mean(dtype=np.float64) / PIXEL_COUNT))
    return _split_train_test(pixels)
