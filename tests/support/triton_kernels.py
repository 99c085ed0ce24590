"""Runs and compiles Triton kernels without a GPU.

Both context managers intercept every `kernel[grid](...)` launch, so a test calls the product's own launch code with CPU
tensors. Neither needs `TRITON_INTERPRET`, which would fix one mode for the whole process at import.

    with interpret_kernels():
        model.step(...)
    with compile_kernels(90) as kernels:
        model.step(...)
    assert not any(kernel.spill_bytes for kernel in kernels)
"""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from types import MethodType, SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.runtime import interpreter  # noqa: E402
from triton.runtime.jit import JITFunction  # noqa: E402

MAX_SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024, 100: 227 * 1024}  # per thread block, by compute capability
ARCHITECTURES = tuple(MAX_SHARED_BYTES)


@cache
def _get_interpreted_function(function):
    return interpreter.InterpretedFunction(function)


def _add_bounds_check(method_name, mask_index, tensors):
    """Patch a memory access of the interpreter to fail on an unmasked address outside the storages of `tensors`."""
    method = getattr(interpreter.interpreter_builder, method_name)
    storages = [tensor.untyped_storage() for tensor in tensors]
    starts = np.array([storage.data_ptr() for storage in storages], np.uint64)
    ends = starts + np.array([storage.nbytes() for storage in storages], np.uint64)

    def access_memory(*args, **kwargs):
        addresses, mask = np.broadcast_arrays(args[0].data, args[mask_index].data)
        addresses = addresses[mask.astype(bool)].reshape(-1, 1)
        assert ((starts <= addresses) & (addresses < ends)).any(1).all(), f"{method_name} is out of bounds"
        return method(*args, **kwargs)

    return patch.object(interpreter.interpreter_builder, method_name, access_memory)


@contextmanager
def interpret_kernels():
    """Execute launches in Triton's interpreter with bounds checks. Yield the names of the launched kernels."""
    kernel_names = []

    def launch_kernel(kernel, *args, grid, warmup, **kwargs):
        kernel_names.append(kernel.__name__)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        # The interpreter patches `triton.language`; library functions such as `tl.sum` use `triton.language.core`.
        core_patches = interpreter._patch_lang(triton.language.sum.fn)
        try:
            with (
                _add_bounds_check("create_masked_load", 1, tensors),
                _add_bounds_check("create_masked_store", 2, tensors),
                np.errstate(all="ignore"),
            ):
                _get_interpreted_function(kernel.fn).run(*args, grid=grid, warmup=warmup, **kwargs)
        finally:
            core_patches.restore()

    def call_device_function(function, *args, **kwargs):
        return _get_interpreted_function(function.fn).rewrite()(*args, **kwargs)

    def bind_tensor_method(function, instance, owner):
        return function if instance is None else MethodType(function, instance)

    # The overflow checks take 40% of the time, and their assertions are disabled outside Triton's debug mode.
    options = replace(interpreter.interpreter_builder.options, sanitize_overflow=False)
    with (
        patch.object(interpreter.interpreter_builder, "options", options),
        patch.object(JITFunction, "run", launch_kernel),
        patch.object(JITFunction, "__call__", call_device_function),
        patch.object(JITFunction, "__get__", bind_tensor_method, create=True),
    ):
        yield kernel_names


@dataclass(frozen=True)
class KernelResources:
    name: str
    shared_bytes: int
    register_count: int  # per thread
    spill_bytes: int  # stack frame per thread
    ptx: str


def _read_resources(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    register_count, spill_bytes = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return KernelResources(compiled.name, compiled.metadata.shared, register_count, spill_bytes, compiled.asm["ptx"])


@contextmanager
def compile_kernels(architecture):
    """Compile launches for sm_`architecture` instead of executing them, and assert that they fit its shared memory.

    Arguments are specialized as in a real launch. Yields a list that receives one `KernelResources` per binary.
    """
    resources, hashes, run_kernel = [], set(), JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{architecture}",  # the key of a kernel's in-memory cache
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )

    def compile_kernel(kernel, *args, grid, warmup, **kwargs):
        compiled = run_kernel(kernel, *args, grid=grid, warmup=True, **kwargs)
        shared_bytes, limit = compiled.metadata.shared, MAX_SHARED_BYTES[architecture]
        assert shared_bytes <= limit, f"{compiled.name} uses {shared_bytes} shared bytes; sm_{architecture} has {limit}"
        if compiled.hash not in hashes:
            hashes.add(compiled.hash)
            resources.append(_read_resources(compiled))
        return compiled

    with patch.object(triton.runtime.driver, "_active", driver), patch.object(JITFunction, "run", compile_kernel):
        yield resources
