"""The `benchmark` decorator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from headway_workers.benchmarks.base import Goal
from headway_workers.options import Option
from headway_workers.signatures import parse_options

if TYPE_CHECKING:
    from headway_workers.core.task import Task

DATA_DIR_PARAMETER = "data_dir"  # a parameter of this name receives HEADWAY_DATA_DIR


@dataclass(frozen=True)
class BenchmarkDeclaration:
    """A function decorated with `benchmark`, and the decorator's arguments."""

    function: Callable[..., Task]
    defaults: Mapping[str, Any]
    goals: Mapping[str, Goal]
    sources: Sequence[str | PathLike[str]] | None
    data_version: str | None
    stream: bool
    steady: bool

    def __call__(self, *args: Any, **options: Any) -> Task:
        return self.function(*args, **options)

    def get_options(self) -> list[Option]:
        """Return the parameters that a spec can set."""
        return parse_options(self.function, {DATA_DIR_PARAMETER})


@overload
def benchmark(function: Callable[..., Task], /) -> BenchmarkDeclaration: ...
@overload
def benchmark(
    *,
    defaults: Mapping[str, Any] = ...,
    goals: Mapping[str, Goal] = ...,
    sources: Sequence[str | PathLike[str]] | None = ...,
    data_version: str | None = ...,
    stream: bool = ...,
    steady: bool = ...,
) -> Callable[[Callable[..., Task]], BenchmarkDeclaration]: ...
def benchmark(
    function: Callable[..., Task] | None = None,
    /,
    *,
    defaults: Mapping[str, Any] = {},
    goals: Mapping[str, Goal] = {},
    sources: Sequence[str | PathLike[str]] | None = None,
    data_version: str | None = None,
    stream: bool = False,
    steady: bool = True,
) -> BenchmarkDeclaration | Callable[[Callable[..., Task]], BenchmarkDeclaration]:
    """Declare a function that returns a `Task` as a benchmark. Use as `@benchmark` or `@benchmark(...)`.

    The benchmark has the function's name, with hyphens for underscores. Parameters that are booleans, numbers, strings,
    lists of these, or string `Literal`s become options that a spec can sweep. Every parameter needs a default,
    except `data_dir`, which receives `HEADWAY_DATA_DIR`.

    Args:
        function: The function to decorate, at the top level of its module.
        defaults: Default values of spec fields, such as `{"batch_size": 32}`.
        goals: `"minimize"` or `"maximize"` for each name in `Task.measures`.
        sources: Files, directories or glob patterns that the benchmark depends on, relative to the function's file.
            These are added to the snapshot, which always includes the imported user modules.
        data_version: A label to change whenever the data changes. Stored runs are reused across sweeps only if both
            `sources` and `data_version` are set.
        stream: Whether to read the data batch by batch regardless of its size.
        steady: Whether early metrics predict final ones. `False` prevents a race from eliminating cells early.

    Returns:
        A `BenchmarkDeclaration`, which is callable like `function`, or a decorator if `function` is omitted.

    Raises:
        TypeError: If `function` is not callable, as in `@benchmark("name")`. The other arguments and the task are
            validated when a sweep is planned, which raises `SpecError`.
    """
    if function is not None and not callable(function):
        usage = "@benchmark or @benchmark(defaults=...)"
        raise TypeError(f"benchmark expected a function, got {function!r}. Write {usage}.")
    source_list = [sources] if isinstance(sources, str | PathLike) else sources

    def create_declaration(function: Callable[..., Task]) -> BenchmarkDeclaration:
        version = None if data_version is None else str(data_version)
        return BenchmarkDeclaration(function, defaults, goals, source_list, version, stream, steady)

    return create_declaration if function is None else create_declaration(function)
