"""Downloads data files once per node, and detects missing, corrupt or modified files."""

import fcntl
import hashlib
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from headway_workers.configs import DatasetInfo

DOWNLOAD_TIMEOUT_S = 30


class DataError(Exception):
    """A data file is missing or invalid. The message names the expected file and its path."""


def path_exists(path: Path) -> bool:
    """Return whether `path` exists, or raise `DataError` if it is inaccessible.

    `Path.exists` returns False for an unreadable directory or a broken symlink, which would select the fallback data.
    """
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise DataError(f"Cannot access {path}: {error.strerror}.") from error
    return True


def fetch_file(data_dir: Path, relative_path: str, download: Callable[[Path], object], origin: str) -> Path:
    """Return `data_dir / relative_path`, downloading it first if it is missing.

    `download` writes to a temporary directory with the layout of `data_dir`, and the file is then renamed atomically.
    A lock prevents duplicate downloads by the workers of one node. `origin` describes the file in error messages.
    """
    path = data_dir / relative_path
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _lock_directory(data_dir), _set_socket_timeout():
            if not path.exists():
                with tempfile.TemporaryDirectory(dir=data_dir) as temporary_dir:
                    download(Path(temporary_dir))
                    for file in (Path(temporary_dir) / relative_path).parent.iterdir():
                        if not (path.parent / file.name).exists():
                            file.rename(path.parent / file.name)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise DataError(
            f"{path} is missing and could not be downloaded ({cause}). Copy {origin} to that path, "
            "or set HEADWAY_DATA_DIR to a directory that contains it."
        ) from error
    return path


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _set_socket_timeout() -> Iterator[None]:
    """Set the default socket timeout, because torchvision's downloads have no timeout."""
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_S)
    try:
        yield
    finally:
        socket.setdefaulttimeout(previous_timeout)


@contextmanager
def wrap_read_errors(path: Path, origin: str) -> Iterator[None]:
    """Convert any exception from reading `path` to `DataError`. The exception types differ by file format."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"{path} is corrupt ({error}). Delete it, or replace it with {origin}.") from error


def verify_md5(content: bytes, expected: str) -> None:
    if (actual := hashlib.md5(content, usedforsecurity=False).hexdigest()) != expected:
        raise ValueError(f"MD5 mismatch: expected {expected}, got {actual}")


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of `path`, cached by the file's size and change time."""
    stat_result = path.stat()
    return _hash_file(path, stat_result.st_size, stat_result.st_ctime_ns)


@lru_cache(maxsize=16)
def _hash_file(path: Path, size: int, ctime_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_verified_path(dataset: DatasetInfo, data_dir: Path) -> Path:
    """Return the local path of `dataset.file`, or raise `DataError` if its digest differs from `dataset.digest`."""
    path = data_dir / str(dataset.file)
    if not path.is_file() or compute_file_digest(path) != dataset.digest:
        raise DataError(
            f"{path} on {socket.gethostname()} is missing, or differs from the file that the sweep was planned with. "
            "Restore that file, or resubmit the sweep."
        )
    return path
