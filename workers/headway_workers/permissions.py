"""Removes other users' access to files and directories."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def restrict_to_owner(path: Path) -> None:
    _remove_access(path, keep_writers=False)


def restrict_to_writers(path: Path) -> None:
    """Remove the access of the group, and of others, unless they have write permission: 755 -> 700, 775 -> 770.

    Every user of a shared database or checkpoint store must write to it, so none of them loses access.
    """
    _remove_access(path, keep_writers=True)


def _remove_access(path: Path, keep_writers: bool) -> None:
    """Do nothing if `path` is missing, belongs to another user, or is on a file system that rejects chmod."""
    with suppress(OSError):
        stat_result = path.stat()
        mode = stat.S_IMODE(stat_result.st_mode)
        for access_bits, write_bit in ((stat.S_IRWXG, stat.S_IWGRP), (stat.S_IRWXO, stat.S_IWOTH)):
            if not (keep_writers and mode & write_bit):
                mode &= ~access_bits
        if stat_result.st_uid == os.geteuid() and mode != stat.S_IMODE(stat_result.st_mode):
            path.chmod(mode)
