"""Shakespeare's plays as one text file, collected by Karpathy for char-rnn (MIT license)."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from headway_workers.datasets import files

CHARACTER_COUNT, VOCABULARY_SIZE = 1_115_394, 65
TRAIN_CHARACTER_COUNT = CHARACTER_COUNT * 9 // 10

_FILE = "shakespeare/input.txt"
_URL = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e"
    "/data/tinyshakespeare/input.txt"
)
_SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"


def read_tokens(data_dir: Path) -> list[NDArray[np.int64]]:
    """Return the training and validation text. A token is a character's index in the sorted vocabulary."""
    origin = f"input.txt from {_URL}"
    path = files.fetch_file(data_dir, _FILE, _download_text, origin)
    with files.wrap_read_errors(path, origin):
        if (digest := files.compute_file_digest(path)) != _SHA256:
            raise ValueError(f"SHA-256 mismatch: expected {_SHA256}, got {digest}")
        characters = np.fromfile(path, np.uint8)
    token_by_character = np.cumsum(np.bincount(characters) > 0, dtype=np.int64) - 1
    return np.split(token_by_character[characters], [TRAIN_CHARACTER_COUNT])


def _download_text(directory: Path) -> None:
    from torchvision.datasets.utils import download_url

    download_url(_URL, (directory / _FILE).parent, Path(_FILE).name)
