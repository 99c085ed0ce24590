"""Keeps HEADWAY_HOME private to its owner."""

from fnmatch import fnmatch
from pathlib import Path

from headway_workers.permissions import restrict_to_owner

PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE = 0o700, 0o600
_SUBDIRECTORIES = ("artifacts", "checkpoints", "logs", "matplotlib")
_ENTRY_PATTERNS = (*_SUBDIRECTORIES, "headway.db*", "mlflow.db*", "mlflow.draft*", "mlflow.lock")


def create_home(home: Path) -> None:
    """Create `home` and its subdirectories with mode 700. Ray's workers, MLflow and Matplotlib would use the umask."""
    for directory in (home, *(home / name for name in _SUBDIRECTORIES)):
        directory.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    restrict_home(home)


def restrict_home(home: Path) -> None:
    """Restrict Headway's entries in an existing `home`, and `home` itself if it has no other entries.

    A directory with other entries may be a project directory or /tmp, to which other users must keep their access.
    """
    if not home.is_dir():
        return
    entries = list(home.iterdir())
    headway_entries = [entry for entry in entries if any(fnmatch(entry.name, pattern) for pattern in _ENTRY_PATTERNS)]
    for entry in headway_entries:
        restrict_to_owner(entry)
    if len(headway_entries) == len(entries):
        restrict_to_owner(home)
