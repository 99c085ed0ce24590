"""Detects a full disk, which SQLite reports as an I/O error and Ray as a timeout."""

import errno
import os
import tempfile
from pathlib import Path

from headway.errors import Unavailable

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class DiskFullError(Unavailable):
    """A disk is full. The operation cannot succeed until disk space is freed."""


def check_disk_space(directory: Path, purpose: str, required_mib: int = 1) -> None:
    """Raise `DiskFullError` unless `directory` accepts `required_mib` MiB. Unlike statvfs, a write detects quotas."""
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(bytes(required_mib * 2**20))
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS:
            raise build_disk_full_error(f"{purpose} ({directory})", error.errno) from error


def build_disk_full_error(contents: str, error_number: int = errno.ENOSPC) -> DiskFullError:
    return DiskFullError(f"The disk that holds {contents} is full: {os.strerror(error_number)}. Free some disk space.")


def find_disk_full_error(error: BaseException | None) -> DiskFullError | None:
    """Return a `DiskFullError` if `error` or an exception in its chain was caused by a full disk."""
    while error is not None:
        if isinstance(error, DiskFullError):
            return error
        if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
            return build_disk_full_error(str(error.filename or "the file being written"), error.errno)
        error = error.__cause__ or error.__context__
    return None
