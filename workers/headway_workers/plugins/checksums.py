"""The parts of a data fingerprint that plain and structured splits share."""

import math

import torch
from torch import Tensor

from headway_workers.core.seeding import RngStream, make_generator

MAX_RESIDENT_BYTES = 2 * 2**30
_CHUNK_ELEMENT_COUNT = 2**22
STATEFUL_NOTE = (
    "The Dataset is stateful or has a private random generator, so the seed does not affect its items. "
    "Use the global generators."
)


def compute_projection(tensor: Tensor) -> list[float]:
    """Return the norm, and a random projection that is sensitive to every element and to their order."""
    rows = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).reshape(len(tensor), -1)
    generator = make_generator(0, RngStream.SAMPLE)
    row_weights, column_weights = (torch.from_numpy(generator.standard_normal(size)) for size in rows.shape)
    chunk_size = max(_CHUNK_ELEMENT_COUNT // max(rows.shape[1], 1), 1)
    norm = projection = 0.0
    for chunk, weights in zip(rows.split(chunk_size), row_weights.split(chunk_size), strict=True):
        values = chunk.to("cpu", torch.float64, copy=True).nan_to_num_(0, 0, 0)
        norm, projection = math.hypot(norm, values.norm()), projection + float(weights @ (values @ column_weights))
    return [norm, projection]


def describe_excess_size(byte_count: int) -> str | None:
    """Return the reason for streaming data of `byte_count` bytes, or None if it may be held in memory."""
    if byte_count <= MAX_RESIDENT_BYTES:
        return None
    return f"its size is {byte_count / 2**30:,.1f} GiB, above the {MAX_RESIDENT_BYTES >> 30} GiB limit"
