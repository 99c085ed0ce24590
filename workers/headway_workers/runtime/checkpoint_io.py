"""Saves and loads the tensors of a backend's runs, with a checksum for each run."""

from collections import Counter
from collections.abc import Sequence

import safetensors.torch
import torch
from safetensors import SafetensorError

from headway_workers.core.state.rows import get_row, is_ragged, stack_rows
from headway_workers.core.task import Params
from headway_workers.runtime.checkpoint_format import CheckpointFile, get_dtype_name
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import Checkpoint, LostCheckpointError

_MAX_SHARED_ROW_BYTES = 16 * 2**20


class CheckpointIO:
    """Converts between stacked tensors and the objects of a `CheckpointStore`."""

    def __init__(self, store: CheckpointStore) -> None:
        self.store = store

    def save(self, name: str, tensors: Params) -> list[Checkpoint]:
        """Write `tensors`, each [run, ...], and return a checkpoint for each run.

        The runs share one object, unless they are ragged or so large that serializing them together would be costly.
        """
        run_count = len(next(iter(tensors.values())))
        run_bytes = sum(tensor.nbytes for tensor in tensors.values()) // run_count
        if is_ragged(tensors) or (run_count > 1 and run_bytes > _MAX_SHARED_ROW_BYTES):
            return [self.save(f"{name}-{row}", stack_rows([get_row(tensors, row)]))[0] for row in range(run_count)]
        content = safetensors.torch.save(_copy_shared_tensors(tensors))
        self.store.write(name, content)
        file = CheckpointFile(content)
        return [Checkpoint(name, row, file.compute_checksum(row)) for row in range(run_count)]

    def load(self, checkpoints: Sequence[Checkpoint]) -> Params:
        """Return the runs' tensors stacked in the order of `checkpoints`, or raise `LostCheckpointError`."""
        indices_by_name: dict[str, list[int]] = {}
        for index, checkpoint in enumerate(checkpoints):
            indices_by_name.setdefault(checkpoint.name, []).append(index)
        parts = [self._load_rows([checkpoints[index] for index in indices]) for indices in indices_by_name.values()]
        if len(parts) == 1:
            return parts[0]
        order = torch.tensor([index for indices in indices_by_name.values() for index in indices]).argsort()
        if len({tuple((key, t.shape[1:], t.dtype) for key, t in part.items()) for part in parts}) == 1:
            return {key: torch.cat([part.pop(key) for part in parts])[order] for key in list(parts[0])}
        row_counts = map(len, indices_by_name.values())
        rows = [get_row(part, row) for part, count in zip(parts, row_counts, strict=True) for row in range(count)]
        return stack_rows([rows[index] for index in order.tolist()])

    def _load_rows(self, checkpoints: Sequence[Checkpoint]) -> Params:
        """Return the rows of `checkpoints`, which are all in one object."""
        try:
            file = CheckpointFile(self.store.read(checkpoints[0].name))
        except (FileNotFoundError, SafetensorError) as error:
            raise LostCheckpointError(checkpoints) from error
        if corrupt_entries := [checkpoint for checkpoint in checkpoints if not file.has_valid_checksum(checkpoint)]:
            raise LostCheckpointError(corrupt_entries)
        tensors, rows = {}, torch.tensor([checkpoint.row for checkpoint in checkpoints])
        for key, entry in file.tensors.items():
            dtype, data = getattr(torch, get_dtype_name(entry["dtype"])), entry["data"]
            values = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
            tensors[key] = values.view(entry["shape"]).index_select(0, rows)
        return tensors


def _copy_shared_tensors(tensors: Params) -> Params:
    """Copy tensors that share storage, such as tied weights, because safetensors rejects them."""
    reference_counts = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    return {
        key: tensor.to("cpu", copy=reference_counts[tensor.untyped_storage().data_ptr()] > 1).contiguous()
        for key, tensor in tensors.items()
    }
