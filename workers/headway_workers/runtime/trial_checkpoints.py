"""Stores a trial's checkpoint directory, with the state of its curve, as one object of the checkpoint store.

An object is the CRC-32 of the rest, one line of JSON, and a tar archive.
"""

import hashlib
import io
import json
import os
import tarfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from headway_workers.plugin_error import PluginError
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import Checkpoint, Job, LostCheckpointError, Slice

MAX_CHECKPOINT_BYTES, MAX_CHECKPOINT_FILES = 4 * 2**30, 10_000
_CHECKSUM_BYTES = 4

DirectoryListing = dict[Path, tuple[int, int]]  # the size and the modification time, in nanoseconds, of each entry


def list_directory(directory: Path) -> DirectoryListing:
    """Return the entries below `directory`. Raise `PluginError` if they exceed the limits."""
    listing, total_bytes = {}, 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):  # another thread of the run has deleted it
            status = path.lstat()
            listing[path], total_bytes = (status.st_size, status.st_mtime_ns), total_bytes + status.st_size
        if total_bytes > MAX_CHECKPOINT_BYTES or len(listing) > MAX_CHECKPOINT_FILES:
            limit = f"{MAX_CHECKPOINT_BYTES >> 30} GiB and {MAX_CHECKPOINT_FILES:,} files"
            raise PluginError(f"The checkpoint directory exceeds the limit of {limit}. Keep only the last checkpoint.")
    return listing


@dataclass(frozen=True)
class TrialCheckpoint:
    """A JSON document and the archive of a checkpoint directory."""

    document: dict[str, Any]
    archive: bytes

    @classmethod
    def from_directory(cls, directory: Path, listing: DirectoryListing, document: dict[str, Any]) -> Self:
        """Archive the entries of `listing`. Raise `PluginError` for an entry that `restore_directory` would reject."""

        def validate_member(member: tarfile.TarInfo) -> tarfile.TarInfo:
            if member.issym() and Path(member.linkname).is_relative_to(directory):  # the directory's path will change
                member.linkname = os.path.relpath(member.linkname, (directory / member.name).parent)
            try:
                tarfile.data_filter(member, str(directory))
            except tarfile.FilterError:
                problem = f"The checkpoint directory contains {member.name}, a special file or a link to the outside"
                raise PluginError(f"{problem}. Save a regular file instead.") from None
            return member

        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path in sorted(listing):
                with suppress(FileNotFoundError):
                    archive.add(path, str(path.relative_to(directory)), recursive=False, filter=validate_member)
        return cls(document, buffer.getvalue())

    def restore_directory(self, directory: Path) -> None:
        with tarfile.open(fileobj=io.BytesIO(self.archive), mode="r:") as archive:
            archive.extractall(directory, filter="data")


def write_checkpoint(store: CheckpointStore, name: str, checkpoint: TrialCheckpoint) -> Checkpoint:
    header = json.dumps(checkpoint.document).encode() + b"\n"
    checksum = zlib.crc32(checkpoint.archive, zlib.crc32(header))
    store.write(name, checksum.to_bytes(_CHECKSUM_BYTES) + header + checkpoint.archive)
    return Checkpoint(name, 0, checksum)


def _read_checkpoint(store: CheckpointStore, name: str, expected_checksum: int | None = None) -> TrialCheckpoint | None:
    """Return None if the object is missing or corrupt."""
    try:
        content = store.read(name)
    except FileNotFoundError:
        return None
    checksum, header_end = int.from_bytes(content[:_CHECKSUM_BYTES]), content.find(b"\n", _CHECKSUM_BYTES)
    is_intact = header_end > 0 and checksum == zlib.crc32(memoryview(content)[_CHECKSUM_BYTES:])
    if not is_intact or expected_checksum not in (None, checksum):
        return None
    return TrialCheckpoint(json.loads(content[_CHECKSUM_BYTES:header_end]), content[header_end + 1 :])


class RecoveryPoints:
    """The checkpoints that a run writes within a slice, which the database does not reference.

    Their names derive from the job, so the next slice finds them after a crash. Two names alternate, because a crash
    can truncate the object that is being written.
    """

    def __init__(self, store: CheckpointStore, slice_: Slice, job: Job) -> None:
        assert slice_.snapshot
        identity = repr((slice_.workload, job.hyperparameters, job.checkpoint)).encode() + slice_.snapshot.archive
        prefix = f"trial-{job.training_id}-{hashlib.sha256(identity).hexdigest()[:16]}"
        self._store, self._job, self._names, self._sequence_number = store, job, (f"{prefix}-0", f"{prefix}-1"), 0

    def load_latest(self) -> TrialCheckpoint | None:
        """Return the latest recovery point, or else the job's checkpoint. May raise `LostCheckpointError`."""
        checkpoints = filter(None, (_read_checkpoint(self._store, name) for name in self._names))
        if latest := max(checkpoints, key=lambda checkpoint: checkpoint.document["sequence_number"], default=None):
            self._sequence_number = latest.document["sequence_number"]
            return latest
        if (stored := self._job.checkpoint) is None:
            return None
        if (checkpoint := _read_checkpoint(self._store, stored.name, stored.checksum)) is None:
            raise LostCheckpointError([stored])
        return checkpoint

    def save(self, checkpoint: TrialCheckpoint) -> None:
        checkpoint.document["sequence_number"] = sequence_number = self._sequence_number + 1
        write_checkpoint(self._store, self._names[sequence_number % 2], checkpoint)
        self._sequence_number = sequence_number

    def remove_all(self) -> None:
        for name in self._names if self._sequence_number else ():
            with suppress(OSError):  # the engine's garbage collection removes it later
                self._store.remove(name)
