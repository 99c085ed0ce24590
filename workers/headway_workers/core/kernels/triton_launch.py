"""Builds Triton functions from generated source, and launches a tiled kernel with its fastest tile on this GPU."""

# mypy: disable-error-code="import-untyped"

import hashlib
import linecache
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from torch.utils._pytree import tree_map_only


class Tile(NamedTuple):
    """The part of a matrix product that one program computes, and its launch options."""

    row_count: int
    column_count: int
    warp_count: int
    stage_count: int


_fastest_tiles: dict[tuple[Any, ...], Tile] = {}  # run counts within a factor of two share an entry


@cache
def build_device_function(source: str) -> Any:
    """Return the function `epilogue` of `source` as a Triton function."""
    # Triton reads the source through `inspect`, and identifies a function argument by its module and name.
    module_name = "generated_" + hashlib.sha256(source.encode()).hexdigest()[:16]
    filename = f"{module_name}.py"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": module_name, "tl": tl}
    exec(compile(source, filename, "exec"), namespace)
    return triton.jit(namespace["epilogue"])


class TiledLaunch:
    """A call site of `kernel` over a result of `shape` [run, row, column]. The first call on a GPU selects the tile.

    `triton.autotune` cannot restore the tensors of a tuple argument, so this class times the tiles on copies. All tiles
    sum the inner axis in the same order.
    """

    def __init__(self, kernel: Any, shape: tuple[int, int, int], tiles: Sequence[Tile], **constants: Any) -> None:
        self._kernel, self._shape, self._constants = kernel, shape, constants
        self.tiles = tiles

    def __call__(self, *args: Any) -> None:
        if len(self.tiles) > 1:
            is_cuda = any(isinstance(argument, Tensor) and argument.is_cuda for argument in args)
            self.tiles = [self._find_fastest_tile(args) if is_cuda else self.tiles[0]]
        self._launch_kernel(self.tiles[0], args)

    def _find_fastest_tile(self, args: tuple[Any, ...]) -> Tile:
        sizes = (self._shape[0].bit_length(), *(argument for argument in args if isinstance(argument, int)))
        key = (self._kernel, tuple(self.tiles), *self._constants.values(), *sizes)
        if key not in _fastest_tiles:
            copies = tree_map_only(Tensor, Tensor.clone, args)
            durations = [_measure_milliseconds(partial(self._launch_kernel, tile, copies)) for tile in self.tiles]
            _fastest_tiles[key] = self.tiles[durations.index(min(durations))]
        return _fastest_tiles[key]

    def _launch_kernel(self, tile: Tile, args: tuple[Any, ...]) -> None:
        run_count, row_count, column_count = self._shape
        grid = (math.ceil(column_count / tile.column_count), math.ceil(row_count / tile.row_count), run_count)
        self._kernel[grid](
            *args,
            **self._constants,
            TILE_ROWS=tile.row_count,
            TILE_COLUMNS=tile.column_count,
            num_warps=tile.warp_count,
            num_stages=tile.stage_count,
            enable_fp_fusion=True,
        )


def _measure_milliseconds(launch: Callable[[], None]) -> float:
    try:
        return triton.testing.do_bench(launch, warmup=1, rep=3, return_mode="median")
    except triton.OutOfResources:  # the tile exceeds this GPU's shared memory
        return math.inf
