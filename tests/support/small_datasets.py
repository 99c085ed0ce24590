"""Writes small dataset files, which load much faster than the generated synthetic datasets."""

import numpy as np
import scipy.io

from headway_workers.datasets import curves


def write_small_datasets(data_dir):
    """Write Curves and Faces files with about 64 training samples each, and return `data_dir`."""
    rng = np.random.default_rng(0)
    images = curves.generate_images(80, rng)
    files = {
        "curves/digs3pts_1.mat": {"bdata": images[:64], "bdatatest": images[64:]},
        "faces/newfaces_rot_single.mat": {"newfaces_single": rng.standard_normal((625, 104))},
    }
    for relative_path, variables in files.items():
        (data_dir / relative_path).parent.mkdir()
        scipy.io.savemat(data_dir / relative_path, variables)
    return data_dir
