"""Exports one run's weights as a safetensors file for `load_state_dict`."""

from contextlib import suppress

from safetensors import SafetensorError

from headway.errors import NotFound, Unavailable
from headway_workers.runtime.checkpoint_format import CheckpointFile
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import Checkpoint


def export_weights(store: CheckpointStore, checkpoint: Checkpoint, metadata: dict[str, str]) -> bytes:
    """Return the file's bytes. Raise `NotFound` for a missing or corrupt checkpoint, `Unavailable` on an I/O error."""
    try:
        with suppress(FileNotFoundError, SafetensorError):
            if (file := CheckpointFile(store.read(checkpoint.name))).has_valid_checksum(checkpoint):
                return file.export_row(checkpoint.row, metadata, use_ema=metadata.get("weights") == "ema")
    except OSError as error:
        raise Unavailable(f"The checkpoint store {store.label} is unavailable: {error}") from None
    raise NotFound(f"The run's weights are missing or corrupt in {store.label}. Retrain with cache: false.")
