"""Named objects in a directory or an object store. Workers write and read them, and the engine deletes them."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pyarrow import fs
from tenacity import Retrying, retry_if_exception_type, retry_if_not_exception_type, stop_after_delay, wait_exponential

from headway_workers.permissions import restrict_to_writers
from headway_workers.redaction import redact_secrets

_SUFFIX = ".safetensors"
_MARKER_NAME = "headway-store"  # distinguishes the engine's store from an empty directory with the same path


class CheckpointStore:
    """Checkpoint storage. Remote I/O errors are retried for `retry_timeout_s` seconds; local errors are not retried."""

    def __init__(self, uri: str, retry_timeout_s: float = 0) -> None:
        self._uri, self._retry_timeout_s = uri, retry_timeout_s
        self.is_local = uri.startswith(("/", "file:"))
        self.label = redact_secrets(uri.partition("?")[0])

    @cached_property
    def _filesystem_and_root(self) -> tuple[fs.FileSystem, str]:
        try:
            return fs.FileSystem.from_uri(self._uri)  # may make a request for the bucket's region
        except ValueError as error:
            raise OSError(f"Invalid HEADWAY_STORAGE_URI: {redact_secrets(str(error))}") from None

    def _call_with_retries[T](self, operation: Callable[[fs.FileSystem, str], T]) -> T:
        retry_policy = Retrying(
            retry=retry_if_exception_type(OSError) & retry_if_not_exception_type(FileNotFoundError),
            stop=stop_after_delay(0 if self.is_local else self._retry_timeout_s),
            wait=wait_exponential(0.25, max=2),
            reraise=True,
        )
        return retry_policy(lambda: operation(*self._filesystem_and_root))

    def write_marker(self) -> None:
        """Create the store if it is missing, and write the marker to verify write access."""

        def write_object(filesystem: fs.FileSystem, root: str) -> None:
            if _is_marker_missing(filesystem, root):
                filesystem.create_dir(root)
            if self.is_local:
                restrict_to_writers(Path(root))
            _write_file(filesystem, f"{root}/{_MARKER_NAME}", _MARKER_NAME.encode())

        self._call_with_retries(write_object)

    def require_marker(self) -> None:
        """Raise `OSError` unless this node can read the marker that the engine wrote."""
        try:
            self._call_with_retries(lambda filesystem, root: _read_file(filesystem, f"{root}/{_MARKER_NAME}"))
        except OSError as error:
            raise OSError(
                f"The node {socket.gethostname()} cannot read the checkpoint store {self.label} ({error}). "
                "Set HEADWAY_STORAGE_URI to a store that every node can reach."
            ) from error

    def write(self, name: str, content: bytes) -> None:
        """Write durably, because the database will reference this object and its predecessor will be deleted."""

        def write_object(filesystem: fs.FileSystem, root: str) -> None:
            path = f"{root}/{name}{_SUFFIX}"
            if self.is_local:
                filesystem.create_dir(root)
                restrict_to_writers(Path(root))
            _write_file(filesystem, path, content)
            if self.is_local:
                with open(path, "rb") as file:
                    os.fsync(file.fileno())

        try:
            self._call_with_retries(write_object)
        except OSError as error:
            with suppress(OSError):
                self.remove(name)
            raise OSError(f"A checkpoint could not be saved in {self.label}: {error}") from error

    def read(self, name: str) -> bytes:
        """Return the content. Raises `FileNotFoundError` only if the store is available and lacks the object."""

        def read_object(filesystem: fs.FileSystem, root: str) -> bytes:
            try:
                return _read_file(filesystem, f"{root}/{name}{_SUFFIX}")
            except FileNotFoundError:
                # A server that is starting up may report every object as missing.
                if not self.is_local and _is_marker_missing(filesystem, root):
                    raise OSError(f"The checkpoint store {self.label} is unavailable: no {_MARKER_NAME}.") from None
                raise

        return self._call_with_retries(read_object)

    def remove(self, name: str) -> None:
        filesystem, root = self._filesystem_and_root
        with suppress(FileNotFoundError):
            filesystem.delete_file(f"{root}/{name}{_SUFFIX}")

    def list_names(self) -> set[str]:
        entries = self._call_with_retries(
            lambda filesystem, root: filesystem.get_file_info(fs.FileSelector(root, allow_not_found=True))
        )
        return {info.base_name.removesuffix(_SUFFIX) for info in entries if info.base_name.endswith(_SUFFIX)}


def _is_marker_missing(filesystem: fs.FileSystem, root: str) -> bool:
    return bool(filesystem.get_file_info(f"{root}/{_MARKER_NAME}").type == fs.FileType.NotFound)


def _write_file(filesystem: fs.FileSystem, path: str, content: bytes) -> None:
    with filesystem.open_output_stream(path) as stream:
        stream.write(content)


def _read_file(filesystem: fs.FileSystem, path: str) -> bytes:
    with filesystem.open_input_stream(path) as stream:
        return stream.read()
