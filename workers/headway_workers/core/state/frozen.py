"""A pretrained backbone: the frozen parameters that `model()` returns with the same values for every seed."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from headway_workers.core.state.contents import are_equal_tensors
from headway_workers.core.state.copy_on_write import clone_lazily, get_data_address
from headway_workers.plugin_error import PluginError

MIN_BACKBONE_BYTES = 2**20  # a smaller backbone is treated like buffers, so its exported weights are complete
_FINGERPRINT_KEY, _SAMPLES_PER_TENSOR = "backbone_fingerprint", 8


class FrozenBackbone:
    """Holds the backbone once per device. Each run has copy-on-write clones, and its checkpoints omit them."""

    def __init__(self, parameters: Mapping[str, Tensor], device: torch.device) -> None:
        self._cpu_tensors = {name: clone_lazily(parameter) for name, parameter in parameters.items()}
        self._tensors = {name: clone_lazily(tensor.to(device)) for name, tensor in self._cpu_tensors.items()}
        self.names = frozenset(parameters)  # as in `named_parameters()`
        self.element_count = sum(map(Tensor.numel, parameters.values()))

    def clone_tensors(self) -> dict[str, Tensor]:
        """Return copy-on-write clones on the device, by parameter name."""
        return {name: clone_lazily(tensor) for name, tensor in self._tensors.items()}

    def has_values(self, name: str, tensor: Tensor) -> bool:
        """Return whether `name` is part of the backbone and `tensor`, on the CPU or the device, has its values."""
        tensors = self._cpu_tensors if tensor.is_cpu else self._tensors
        return name in tensors and are_equal_tensors(tensor, tensors[name])

    @cached_property
    def _fingerprint(self) -> Tensor:
        """A sample of the values. Unlike a hash, it tolerates the rounding differences between nodes."""
        tensors = [tensor.flatten() for tensor in self._cpu_tensors.values()]
        samples = [tensor[:: -(-len(tensor) // _SAMPLES_PER_TENSOR)] for tensor in tensors]
        return torch.cat([sample.real.float() for sample in samples])

    def add_fingerprint(self, checkpoint: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return `checkpoint`, whose tensors are [run, ...], with a fingerprint of the backbone that it omits."""
        run_count = len(next(iter(checkpoint.values())))
        return checkpoint | ({_FINGERPRINT_KEY: self._fingerprint.repeat(run_count, 1)} if self.names else {})

    def verify_fingerprint(self, checkpoint: dict[str, Tensor]) -> None:
        """Remove the fingerprint from `checkpoint`, and raise `PluginError` if it belongs to another backbone."""
        if (stored := checkpoint.pop(_FINGERPRINT_KEY, None)) is None:
            return
        has_same_size = bool(self.names) and stored.shape[1:] == self._fingerprint.shape
        if not (has_same_size and torch.allclose(stored, self._fingerprint, rtol=1e-4, atol=1e-6, equal_nan=True)):
            raise PluginError(
                "Task.model() returns different frozen parameters than when this run started, and its checkpoint "
                "omits them. Restore the pretrained weights, or seed the generator that creates them."
            )

    def share_with(self, model: nn.Module) -> set[str]:
        """Give each parameter of `model` that equals the backbone's a clone on the device. Return their names."""
        names = set()
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad and self.has_values(name, parameter):
                parameter.data = clone_lazily(self._tensors[name])
                names.add(name)
        return names


def find_backbone_parameters(first: nn.Module, second: nn.Module, references: Iterable[Tensor]) -> dict[str, Tensor]:
    """Return the backbone of `first`. `second` has another seed, and `references` are all tensors of `first`."""
    other_parameters, aliased_ids = dict(second.named_parameters()), _find_aliased_ids(references)
    parameters: dict[str, Tensor] = {
        name: parameter
        for name, parameter in first.named_parameters()
        if not parameter.requires_grad and _is_plain_tensor(parameter) and id(parameter) not in aliased_ids
        if name in other_parameters and are_equal_tensors(parameter, other_parameters[name])
    }
    return parameters if sum(tensor.nbytes for tensor in parameters.values()) >= MIN_BACKBONE_BYTES else {}


def _is_plain_tensor(tensor: Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_inference())
    return type(tensor) in (Tensor, nn.Parameter) and is_dense and tensor.is_cpu and tensor.numel() > 0


def _find_aliased_ids(tensors: Iterable[Tensor]) -> set[int]:
    """Return the ids of the tensors whose memory overlaps another's. Replacing their data would break the alias."""
    address_ranges = set[tuple[Any, Any, int]]()
    for tensor in filter(_is_plain_tensor, tensors):
        start = get_data_address(tensor) + tensor.storage_offset() * tensor.itemsize
        last_index = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        address_ranges.add((start, start + (last_index + 1) * tensor.itemsize, id(tensor)))
    aliased_ids, max_end, max_end_id = set[int](), 0, 0
    for start, end, tensor_id in sorted(address_ranges):
        if start < max_end:
            aliased_ids |= {tensor_id, max_end_id}
        max_end, max_end_id = max((max_end, max_end_id), (end, tensor_id))
    return aliased_ids
