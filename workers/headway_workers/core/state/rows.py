"""Converts between one dictionary of tensors per run and one dictionary of [run, ...] tensors.

A tensor that some runs lack, or whose shape or dtype differs between runs, is ragged. Each of its rows is then encoded
as a header and padded bytes, so that indexing by run still works.
"""

import json
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

_RAGGED_SUFFIX = "/ragged"
_HEADER_BYTES = 256  # JSON with the dtype and shape, or only zeros if the run lacks the tensor


def stack_rows(rows: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Return each tensor as [run, ...]. A single run's tensors are views; the others are copied to the CPU.

    If `rows` is an iterator, each input is freed as soon as it has been copied.
    """
    pending_rows = list(map(dict, rows))
    if len(pending_rows) == 1:
        return {key: tensor[None] for key, tensor in pending_rows[0].items()}
    stacked = {}
    for key in dict.fromkeys(key for row in pending_rows for key in row):
        entries = [row.pop(key, None) for row in pending_rows]
        tensors = [tensor for tensor in entries if tensor is not None]
        if len(tensors) == len(entries) and len({(tensor.shape, tensor.dtype) for tensor in tensors}) == 1:
            stacked[key] = torch.stack([tensor.cpu() for tensor in tensors])
        else:
            stacked[key + _RAGGED_SUFFIX] = _encode_rows(entries)
    return stacked


def get_row(tensors: Mapping[str, Tensor], row: int) -> dict[str, Tensor]:
    """Return the tensors of the run at the index `row`, without the run axis."""
    result = {}
    for key, tensor in tensors.items():
        if not key.endswith(_RAGGED_SUFFIX):
            result[key] = tensor[row]
        elif tensor[row, 0]:
            result[key.removesuffix(_RAGGED_SUFFIX)] = _decode_row(tensor[row])
    return result


def is_ragged(tensors: Mapping[str, Tensor]) -> bool:
    return any(key.endswith(_RAGGED_SUFFIX) for key in tensors)


def _encode_rows(tensors: Sequence[Tensor | None]) -> Tensor:
    max_bytes = max(tensor.nbytes for tensor in tensors if tensor is not None)
    encoded = torch.zeros(len(tensors), _HEADER_BYTES + max_bytes, dtype=torch.uint8)
    for row, tensor in zip(encoded, tensors, strict=True):
        if tensor is not None:
            header = json.dumps([str(tensor.dtype).removeprefix("torch."), tensor.shape]).ljust(_HEADER_BYTES)
            row[:_HEADER_BYTES] = torch.frombuffer(bytearray(header, "ascii"), dtype=torch.uint8)
            row[_HEADER_BYTES : _HEADER_BYTES + tensor.nbytes] = _get_bytes(tensor.contiguous())
    return encoded


def _decode_row(row: Tensor) -> Tensor:
    dtype_name, shape = json.loads(row[:_HEADER_BYTES].numpy().tobytes())
    tensor = torch.empty(shape, dtype=getattr(torch, dtype_name))
    _get_bytes(tensor).copy_(row[_HEADER_BYTES : _HEADER_BYTES + tensor.nbytes])
    return tensor


def _get_bytes(tensor: Tensor) -> Tensor:
    """Return a flat uint8 view of a contiguous tensor."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
