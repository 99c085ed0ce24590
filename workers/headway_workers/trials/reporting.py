"""The functions that a training loop calls, and the channel that carries its messages to the worker.

The channel is a directory with two named pipes, so a process that a launcher such as torchrun starts can also use it.
"""

import json
import os
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any, SupportsFloat, SupportsIndex

CHANNEL_VARIABLE = "HEADWAY_TRIAL_CHANNEL"
MESSAGE_PIPE, REPLY_PIPE, CHECKPOINT_DIRECTORY = "messages", "replies", "checkpoint"


class Channel:
    """The loop's end of the channel. Each message is one line of JSON."""

    def __init__(self, directory: str) -> None:
        self._message_fd = os.open(os.path.join(directory, MESSAGE_PIPE), os.O_WRONLY)
        self._reply_fd = os.open(os.path.join(directory, REPLY_PIPE), os.O_RDONLY)
        self._lock = threading.Lock()
        self.checkpoint_directory = Path(directory, CHECKPOINT_DIRECTORY)
        self.is_synchronous = False  # whether a report blocks while the worker reads the checkpoint directory

    def send_message(self, message: dict[str, Any], should_block: bool = False) -> None:
        """Write `message`. With `should_block`, wait for the worker's reply."""
        content = json.dumps(message | {"is_blocking": True} if should_block else message).encode() + b"\n"
        with self._lock:
            while content:
                content = content[os.write(self._message_fd, content) :]
            if should_block:
                os.read(self._reply_fd, 1)


_open_channel = cache(Channel)


def get_channel() -> Channel | None:
    """Return the channel of this process's run, or None outside a sweep."""
    return _open_channel(directory) if (directory := os.environ.get(CHANNEL_VARIABLE)) else None


def convert_to_float(value: Any) -> float | None:
    """Return a real scalar, including one of NumPy or torch, as a float. Return None for any other value."""
    try:
        scalar = value.item() if hasattr(value, "item") else value
        return float(scalar) if hasattr(scalar, "__float__") else None
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def report(update: SupportsIndex, /, **metrics: SupportsFloat | None) -> None:
    """Add a point to the curve of this run. Outside a sweep, do nothing.

    Args:
        update: The loop's progress in any unit, such as updates or epochs. It must not decrease. Calls with the same
            value are merged into one point. The values at 0 are the run's initial metrics.
        **metrics: Numbers or one-element tensors by metric name. None is omitted. A loss that is NaN or infinite ends
            the run as diverged.

    Raises:
        TypeError: In a sweep, if `update` is not a non-negative integer or a metric is not a number.
    """
    if (channel := get_channel()) is None:
        return
    index = convert_to_float(update)
    if index is None or index < 0 or not index.is_integer():
        hint = "Write headway.report(step, val_loss=value)."
        raise TypeError(f"headway.report expected a non-negative integer as update, got {update!r:.80}. {hint}")
    values = {name: convert_to_float(value) for name, value in metrics.items() if value is not None}
    for name, value in values.items():
        if value is None:
            raise TypeError(f"headway.report expected a number for {name}, got {metrics[name]!r:.80}. Pass a scalar.")
    channel.send_message({"update": int(index), "values": values}, channel.is_synchronous)


@cache
def _create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="headway-checkpoint-")


def has_temporary_directory() -> bool:
    """Return whether this process has called `get_checkpoint_directory` outside a run."""
    return _create_temporary_directory.cache_info().currsize > 0


def get_checkpoint_directory() -> Path:
    """Return a directory whose files are restored when this run restarts after a crash or a pause.

    A loop that calls this function may be stopped inside any later `report` call. Outside a sweep, the directory is
    initially empty and is deleted when the process exits.
    """
    if (channel := get_channel()) is None:
        return Path(_create_temporary_directory().name)
    channel.is_synchronous = True
    return channel.checkpoint_directory
