"""Tensor copies that share memory until one is written to. Unlike the version counter, this also covers `.data`.

`Tensor.data_ptr()` and `Tensor.numpy()` count as writes: they allocate a private copy.
"""

import torch
from torch import Tensor


def is_copy_on_write(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and torch._C._is_cow_tensor(tensor)


def clone_lazily(tensor: Tensor) -> Tensor:
    """Return a detached copy-on-write clone. `tensor` becomes copy-on-write too, unless its memory has to be copied."""
    source, storage = tensor.detach(), tensor.untyped_storage()
    owns_memory = storage.resizable() and storage.nbytes() == tensor.nbytes and not storage.is_shared()
    return torch._lazy_clone(source if owns_memory or is_copy_on_write(source) else source.clone())


def get_data_address(tensor: Tensor) -> int:
    """Return the address of the memory of a dense tensor's storage, without allocating a private copy."""
    return torch._C._data_address(tensor)  # type: ignore[attr-defined]


def is_unmodified_clone(first: Tensor, second: Tensor) -> bool:
    """Return whether both tensors are the same view of one copy-on-write allocation, which implies equal values."""
    if not (is_copy_on_write(first) and is_copy_on_write(second)):
        return False
    first_view, second_view = (
        (get_data_address(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
        for tensor in (first, second)
    )
    return first_view == second_view
