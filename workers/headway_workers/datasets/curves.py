"""The Curves dataset: Hinton and Salakhutdinov's file if present, otherwise a generated stand-in."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from headway_workers.configs import DatasetInfo
from headway_workers.datasets.files import compute_file_digest, get_verified_path, path_exists, wrap_read_errors

IMAGE_SIZE = 28
PIXEL_COUNT = IMAGE_SIZE * IMAGE_SIZE

_FILE = "curves/digs3pts_1.mat"
_ORIGIN = "digs3pts_1.mat from www.cs.toronto.edu/~jmartens/"
_MAT_VARIABLES = ("bdata", "bdatatest")
_TRAIN_COUNT, _TEST_COUNT = 20_000, 10_000
_SEGMENT_COUNT = 119
# Fitted so that the mean image has error 16.0 and 18-component PCA has 5.8, approximately as on the original.
_BLUR_SIGMA, _INTENSITY = 0.86, 1.9


def describe_dataset(data_dir: Path) -> DatasetInfo:
    path = data_dir / _FILE
    if not path_exists(path):
        note = f"Curves is a generated stand-in, so errors differ from the paper's. To use the original, add {_FILE}."
        return DatasetInfo("stand-in", _TRAIN_COUNT, _TEST_COUNT, note=note)

    from scipy.io import whosmat

    with wrap_read_errors(path, _ORIGIN):
        shapes = {name: shape for name, shape, _ in whosmat(path)}
        if any(shapes.get(name, ())[1:] != (PIXEL_COUNT,) for name in _MAT_VARIABLES):
            raise ValueError(f"expected bdata and bdatatest with {PIXEL_COUNT} columns, got {shapes}")
    return DatasetInfo("original", shapes["bdata"][0], shapes["bdatatest"][0], _FILE, compute_file_digest(path))


def read_images(dataset: DatasetInfo, data_dir: Path) -> list[NDArray[np.float32]]:
    """Return the training and test images, one per row."""
    if dataset.kind == "stand-in":
        return np.split(generate_images(_TRAIN_COUNT + _TEST_COUNT, np.random.default_rng(0)), [_TRAIN_COUNT])

    from scipy.io import loadmat

    path = get_verified_path(dataset, data_dir)
    with wrap_read_errors(path, _ORIGIN):
        variables = loadmat(path, variable_names=_MAT_VARIABLES)
        return [np.ascontiguousarray(variables[name], np.float32) for name in _MAT_VARIABLES]


def generate_images(count: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Render `count` quadratic Bezier curves that run from left to right."""
    control_points = np.empty((0, 3, 2))
    while len(control_points) < count:
        points = rng.uniform(2, 26, (4 * count, 3, 2))
        control_points = np.concatenate([control_points, points[(np.diff(points[..., 0]) >= 2).all(axis=1)]])
    return np.concatenate([_render_curves(chunk) for chunk in np.array_split(control_points[:count], -(-count // 500))])


def _render_curves(control_points: NDArray[np.float64]) -> NDArray[np.float32]:
    s = np.linspace(0, 1, _SEGMENT_COUNT + 1)[:, None]
    path = np.hstack([(1 - s) ** 2, 2 * s * (1 - s), s**2]) @ control_points
    lengths = np.linalg.norm(np.diff(path, axis=1), axis=2, keepdims=True).astype(np.float32)
    midpoints = (path[:, 1:] + path[:, :-1]) / 2 - 0.5  # pixel i is centered at i + 0.5

    # Bilinear rasterization and Gaussian blur are both separable, so an image is a product of two matrices.
    offsets = np.arange(IMAGE_SIZE)
    blur = np.exp(-((offsets[:, None] - offsets) ** 2) / (2 * _BLUR_SIGMA**2))
    blur = (blur / blur[IMAGE_SIZE // 2].sum()).astype(np.float32)
    indices, slopes = midpoints.astype(int), np.diff(blur, axis=0)
    fractions = (midpoints - indices).astype(np.float32)[..., None]
    x_weights, y_weights = (blur[indices[..., i]] + fractions[..., i, :] * slopes[indices[..., i]] for i in (0, 1))
    return np.minimum(_INTENSITY * ((y_weights * lengths).transpose(0, 2, 1) @ x_weights), 1).reshape(-1, PIXEL_COUNT)
