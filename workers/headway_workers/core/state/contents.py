"""Reads, compares and writes the shallow content of one mutable object."""

import operator
import pickle
import random
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from functools import partial
from types import CellType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from headway_workers.core.state.copy_on_write import is_copy_on_write, is_unmodified_clone

MAX_COPIED_BYTES = 64 * 2**20  # larger frozen tensors are tracked by version counter, and larger arrays not at all

_MIN_WORD_COMPARISON_SIZE = 2**16  # elements
_BASE_TYPES = (bool, int, float, complex, str, bytes, type(None), np.generic, Enum, torch.dtype, torch.device, range)
SCALAR_TYPES = frozenset(_BASE_TYPES)
_HOOK_ATTRIBUTES = ("_backward_hooks", "_post_accumulate_grad_hooks")


class _Unset(Enum):
    VALUE = 0


@dataclass(frozen=True, eq=False)
class GlobalVariable:
    """A reference to the variable `name` in a module's globals."""

    namespace: dict[str, Any]
    name: str


@dataclass(frozen=True, eq=False)
class AttributeSet:
    """Attributes without a writable `__dict__`: all attributes of the class `owner`, or only the names in `slots`."""

    owner: Any
    slots: tuple[str, ...] | None = None

    def read_attributes(self) -> dict[str, Any]:
        if self.slots is None:
            return {name: value for name, value in vars(self.owner).items() if not name.startswith("_abc_")}
        return {name: getattr(self.owner, name) for name in self.slots if hasattr(self.owner, name)}


class TensorContent(NamedTuple):
    """The tracked state of a tensor. `version` is -1 if changes to the values are tracked elsewhere."""

    requires_grad: bool
    version: int
    values: Tensor | None
    hooks: list[Any]  # the dictionaries of `_HOOK_ATTRIBUTES`


def is_scalar(value: Any) -> bool:
    """Return whether `value` is an immutable leaf, which is compared by value."""
    return type(value) in SCALAR_TYPES or isinstance(value, _BASE_TYPES)


def get_generator_accessors(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """Return the getter and the setter of a random generator's state."""
    if isinstance(value, torch.Generator):
        return lambda: value.get_state().numpy(), lambda state: value.set_state(torch.from_numpy(state))
    if isinstance(value, np.random.Generator):
        return partial(getattr, value.bit_generator, "state"), partial(setattr, value.bit_generator, "state")
    if isinstance(value, np.random.RandomState):
        return value.get_state, value.set_state
    return (value.getstate, value.setstate) if type(value) is random.Random else None


def read_content(node: Any) -> Any:
    """Return a shallow copy of a mutable object other than a tensor, or None for any other object."""
    if isinstance(node, dict):
        return dict(node.items())
    if isinstance(node, list | deque | set | bytearray):
        return list(node)
    if isinstance(node, GlobalVariable):
        return [node.namespace.get(node.name, _Unset.VALUE)]
    if isinstance(node, AttributeSet):
        return {name: value for name, value in node.read_attributes().items() if name[:2] != "__" or callable(value)}
    if isinstance(node, CellType):
        return [_Unset.VALUE] if node == CellType() else [node.cell_contents]
    if isinstance(node, np.ndarray):
        return pickle.dumps(np.array(node)) if node.nbytes <= MAX_COPIED_BYTES and node.dtype != object else None
    accessors = get_generator_accessors(node)
    return pickle.dumps(accessors[0]()) if accessors else None


def write_content(node: Any, content: Any) -> None:
    """Restore `node` in place to `content`, a `TensorContent` or a result of `read_content`."""
    if isinstance(node, Tensor):
        if content.values is not None and content.values.device != node.device:
            node.data = content.values.clone()
        elif content.values is not None:
            assign_values(node, content.values)
        if node.requires_grad != content.requires_grad:
            node.requires_grad_(content.requires_grad)
        for name, current_value, hooks in zip(_HOOK_ATTRIBUTES, get_hooks(node), content.hooks, strict=True):
            if current_value is not hooks:
                (current_value or {}).clear()  # autograd keeps its reference to a dictionary that is replaced by None
                setattr(node, name, hooks)
    elif isinstance(node, dict | set):
        node.clear()
        node.update(content)
    elif isinstance(node, list | deque | bytearray):
        node.clear()
        node.extend(content)
    elif isinstance(node, GlobalVariable):
        node.namespace[node.name] = content[0]
        if content[0] is _Unset.VALUE:
            del node.namespace[node.name]
    elif isinstance(node, AttributeSet):
        current_value = read_content(node)
        for name in current_value.keys() - content.keys():
            delattr(node.owner, name)
        for name, value in content.items():
            if current_value.get(name, _Unset.VALUE) is not value:
                setattr(node.owner, name, value)
    elif isinstance(node, CellType):
        node.cell_contents = content[0]
        if content[0] is _Unset.VALUE:
            del node.cell_contents
    elif isinstance(node, np.ndarray):
        node[...] = pickle.loads(content)
    elif accessors := get_generator_accessors(node):
        accessors[1](pickle.loads(content))


def assign_values(tensor: Tensor, values: Tensor) -> None:
    """Copy in place where shape and dtype allow, which keeps the views of `tensor` valid."""
    if (tensor.shape, tensor.dtype) != (values.shape, values.dtype):
        tensor.data = values.to(tensor.device, copy=True)
    elif 0 not in tensor.stride() or not are_equal_tensors(tensor, values):  # an expanded tensor is not writable
        tensor.data.copy_(values)


def are_equal_tensors(first: Tensor, second: Tensor) -> bool:
    """Return whether shape, dtype, device and values are equal, treating NaNs as equal."""
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    if is_unmodified_clone(first, second) or _have_equal_words(first, second) or torch.equal(first, second):
        return True
    has_nan = not torch.equal(first, first)  # unlike `isnan`, this allocates nothing
    return has_nan and bool(((first == second) | (first.isnan() & second.isnan())).all())


def _have_equal_words(first: Tensor, second: Tensor) -> bool:
    """Return True if two large CPU tensors of one shape and dtype have equal bytes. False is inconclusive.

    On a CPU, `torch.equal` compares one element at a time, so 64-bit words need half the iterations of float32.
    """
    if first.numel() < _MIN_WORD_COMPARISON_SIZE or not (_is_word_aligned(first) and _is_word_aligned(second)):
        return False
    return torch.equal(*(tensor.detach().view(-1).view(torch.int64) for tensor in (first, second)))


def _is_word_aligned(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.layout is torch.strided
    if not (is_plain and tensor.is_floating_point() and tensor.is_contiguous()) or tensor.is_neg():
        return False
    return not (tensor.nbytes % 8 or tensor.storage_offset() * tensor.itemsize % 8)


def get_storage_address(tensor: Tensor) -> int | None:
    """Return the address of the tensor's storage, or None if it is sparse, lazy or empty."""
    has_storage = tensor.layout is torch.strided and not nn.parameter.is_lazy(tensor)
    if has_storage and is_copy_on_write(tensor):  # clones share memory, but not a storage
        return tensor.untyped_storage()._cdata
    return (tensor.untyped_storage().data_ptr() or None) if has_storage else None


def get_hooks(tensor: Tensor) -> list[Any]:
    """Return the gradient hook dictionaries, each None if absent or if `tensor` is not a leaf."""
    return [getattr(tensor, name) if tensor.is_leaf else None for name in _HOOK_ATTRIBUTES]


def get_version(tensor: Tensor) -> int:
    """Return the in-place modification counter, or 0 for an inference tensor, which has no counter."""
    return 0 if tensor.is_inference() else tensor._version


def are_same_items(first: Collection[Any], second: Collection[Any]) -> bool:
    """Return whether the items are pairwise identical objects or equal scalars."""
    if len(first) != len(second):
        return False
    return all(map(operator.is_, first, second)) or all(
        a is b or (type(a) is type(b) and is_scalar(a) and a == b) for a, b in zip(first, second, strict=True)
    )
