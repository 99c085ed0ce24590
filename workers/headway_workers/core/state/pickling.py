"""Serializes changed state, with references to the objects that a new instance of the model also has."""

import io
import marshal
import pickle
import sys
from collections import Counter
from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from headway_workers.core.state.contents import get_storage_address

_ZIP_SIGNATURE = b"PK"  # of `torch.save`; older checkpoints hold a bare pickle with each tensor inside


def dump_state(state: Any, nodes: Mapping[str, Any]) -> memoryview:
    """Serialize `state`, with each of the `nodes` as its path. New tensors keep their strides and shared storage."""
    pickler = _StatePickler(pickle_buffer := io.BytesIO(), nodes)
    pickler.dump(state)
    pickle_bytes = torch.frombuffer(pickle_buffer.getbuffer(), dtype=torch.uint8)
    torch.save([pickle_bytes, _copy_small_views(pickler.tensors)], buffer := io.BytesIO())
    return buffer.getbuffer()


def load_state(data: bytes, nodes: Mapping[str, Any], device: torch.device) -> Any:
    """Deserialize the result of `dump_state`, resolving paths in `nodes` and moving GPU tensors to `device`."""

    def move_storage(storage: Any, location: str) -> Any:
        return storage if location == "cpu" else storage.to(device=device)

    tensors = []
    if data.startswith(_ZIP_SIGNATURE):
        pickle_bytes, tensors = torch.load(io.BytesIO(data), map_location=move_storage)
        data = pickle_bytes.numpy().tobytes()
    return _StateUnpickler(io.BytesIO(data), nodes, tensors, device).load()


def _copy_small_views(tensors: list[Tensor]) -> list[Tensor]:
    """Copy the views that cover under half of their storage, such as a batch of a dataset, to avoid saving the rest."""
    addresses, used_bytes = list(map(get_storage_address, tensors)), Counter[int | None]()
    for address, tensor in zip(addresses, tensors, strict=True):
        used_bytes[address] += tensor.nbytes if address else 0
    return [
        tensor.clone() if address and 2 * used_bytes[address] < tensor.untyped_storage().nbytes() else tensor
        for address, tensor in zip(addresses, tensors, strict=True)
    ]


def _get_view_key(tensor: Tensor) -> tuple[Any, ...] | None:
    address = get_storage_address(tensor)
    return (address, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype) if address else None


def _rebuild_function(code: bytes, module: str, defaults: Any, closure: Any, keyword_defaults: Any) -> FunctionType:
    function = FunctionType(marshal.loads(code), vars(sys.modules[module]), None, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function


def _rebuild_cell(content: Any) -> CellType:
    return CellType(content)


class _StatePickler(pickle.Pickler):
    """Writes a node as its path and its `id` as [path], and collects new tensors without their autograd graphs.

    A tensor's identifier is (index, source, is_cpu, requires_grad, is_parameter). The source is an index into
    `tensors`, or the path of the parameter whose `.data` the tensor is.
    """

    def __init__(self, file: io.BytesIO, nodes: Mapping[str, Any]) -> None:
        super().__init__(file)
        self.tensors: list[Tensor] = []
        self._paths = {id(node): path for path, node in nodes.items()}
        self._parameter_paths = {_get_view_key(p): path for path, p in nodes.items() if isinstance(p, nn.Parameter)}
        self._parameter_paths.pop(None, None)
        self._identifiers: dict[int, tuple[Tensor, tuple[Any, ...]]] = {}  # holds each tensor, so its id stays unique

    def reducer_override(self, value: Any) -> Any:
        """Serialize a lambda or nested function, such as a hook registered during training, by code and closure."""
        if isinstance(value, FunctionType) and "<" in value.__qualname__:
            code, module = marshal.dumps(value.__code__), value.__globals__.get("__name__", "builtins")
            return _rebuild_function, (code, module, value.__defaults__, value.__closure__, value.__kwdefaults__)
        return (_rebuild_cell, (value.cell_contents,)) if isinstance(value, CellType) else NotImplemented

    def persistent_id(self, value: Any) -> Any:
        if type(value) is int and value in self._paths:  # an optimizer may key its state by `id(parameter)`
            return [self._paths[value]]
        if id(value) in self._paths or not isinstance(value, Tensor):
            return self._paths.get(id(value))
        if id(value) not in self._identifiers:
            is_parameter = isinstance(value, nn.Parameter)
            source = None if is_parameter else self._parameter_paths.get(_get_view_key(value))
            flags = (value.is_cpu, value.is_leaf and value.requires_grad, is_parameter)
            self._identifiers[id(value)] = value, (len(self._identifiers), source or len(self.tensors), *flags)
            if source is None:
                self.tensors.append(value.detach())
        return self._identifiers[id(value)][1]


class _StateUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, nodes: Mapping[str, Any], tensors: list[Tensor], device: torch.device) -> None:
        super().__init__(file)
        self._nodes, self._saved_tensors, self._device, self._tensors = nodes, tensors, device, dict[int, Tensor]()

    def persistent_load(self, identifier: Any) -> Any:
        if isinstance(identifier, str):
            return self._nodes[identifier]
        if isinstance(identifier, list):
            return id(self._nodes[identifier[0]])
        index, source, is_cpu, requires_grad, is_parameter = identifier
        if index not in self._tensors:
            if isinstance(source, bytes):  # an older checkpoint
                tensor = torch.load(io.BytesIO(source)).to("cpu" if is_cpu else self._device)
            else:
                tensor = self._nodes[source].data if isinstance(source, str) else self._saved_tensors[source]
            tensor = nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)
            self._tensors[index] = tensor
        return self._tensors[index]
