"""Reads checkpoint files without torch. A checkpoint file is a safetensors file of [run, ...] tensors."""

import ctypes
import zlib
from collections.abc import Mapping
from typing import Any

import safetensors

from headway_workers.runtime.messages import Checkpoint

_EMA_PREFIX = "ema/"  # `backends.base.EMA`, whose module imports torch
_DTYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
_DTYPE_PREFIXES = {"F": "float", "I": "int", "U": "uint"}


def get_dtype_name(code: str) -> str:
    """Return torch's name for the dtype `code` of a safetensors header."""
    return _DTYPE_NAMES.get(code) or _DTYPE_PREFIXES[code[0]] + code[1:]


class CheckpointFile:
    """A parsed file. Raises `safetensors.SafetensorError` if `content` is truncated or its header is invalid."""

    def __init__(self, content: bytes) -> None:
        self.tensors: dict[str, dict[str, Any]] = dict(sorted(safetensors.deserialize(content)))
        layout = [(name, entry["dtype"], entry["shape"]) for name, entry in self.tensors.items()]
        self._layout_checksum = zlib.crc32(repr(layout).encode())

    def get_row_bytes(self, name: str, row: int) -> memoryview:
        entry = self.tensors[name]
        row_size = len(entry["data"]) // entry["shape"][0]
        return memoryview(entry["data"])[row * row_size : (row + 1) * row_size]

    def compute_checksum(self, row: int) -> int:
        """Return the CRC-32 of one run's bytes, and of every tensor's name, dtype and shape."""
        checksum = self._layout_checksum
        for name in self.tensors:
            checksum = zlib.crc32(self.get_row_bytes(name, row), checksum)
        return checksum

    def has_valid_checksum(self, checkpoint: Checkpoint) -> bool:
        """Return whether the row matches its checksum. Checkpoints of format 0001 have none and always pass."""
        return checkpoint.checksum is None or checkpoint.checksum == self.compute_checksum(checkpoint.row)

    def export_row(self, row: int, metadata: Mapping[str, str], use_ema: bool = False) -> bytes:
        """Return one run's weights as a separate safetensors file. `use_ema` substitutes the averaged parameters."""
        entries = {name: entry for name, entry in self.tensors.items() if not name.startswith(_EMA_PREFIX)}
        keys = {
            name: _EMA_PREFIX + name if use_ema and _EMA_PREFIX + name in self.tensors else name for name in entries
        }
        buffers = {name: ctypes.create_string_buffer(bytes(self.get_row_bytes(key, row))) for name, key in keys.items()}
        specs = {
            name: safetensors.TensorSpec(
                dtype=get_dtype_name(entry["dtype"]),
                shape=entry["shape"][1:],
                data_ptr=ctypes.addressof(buffers[name]),
                data_len=len(buffers[name]) - 1,  # without the terminating NUL
            )
            for name, entry in entries.items()
        }
        return safetensors.serialize(specs, dict(metadata))
