"""The `trial` decorator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from headway_workers.benchmarks.base import Goal


@dataclass(frozen=True)
class TrialDeclaration:
    """A function decorated with `trial`, and the decorator's arguments."""

    function: Callable[..., Any]
    defaults: Mapping[str, Any]
    goals: Mapping[str, Goal]
    sources: Sequence[str | PathLike[str]] | None
    data_version: str | None
    steady: bool

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)


@overload
def trial(function: Callable[..., Any], /) -> TrialDeclaration: ...
@overload
def trial(
    *,
    defaults: Mapping[str, Any] = ...,
    goals: Mapping[str, Goal] = ...,
    sources: Sequence[str | PathLike[str]] | None = ...,
    data_version: str | None = ...,
    steady: bool = ...,
) -> Callable[[Callable[..., Any]], TrialDeclaration]: ...
def trial(
    function: Callable[..., Any] | None = None,
    /,
    *,
    defaults: Mapping[str, Any] = {},
    goals: Mapping[str, Goal] = {},
    sources: Sequence[str | PathLike[str]] | None = None,
    data_version: str | None = None,
    steady: bool = True,
) -> Any:
    """Declare a training loop that calls `headway.report` as a benchmark. Use as `@trial` or `@trial(...)`.

    The benchmark has the function's name, with hyphens for underscores. The parameters `lr`, `momentum`,
    `weight_decay`, `batch_size`, `updates` and `epochs` receive the spec fields of those names, `seed` receives the
    run's seed, and `data_dir` receives `HEADWAY_DATA_DIR`. Every other parameter needs a default, and becomes an option
    as in `benchmark`.

    Args:
        function: The function to decorate, at the top level of its module.
        defaults: Default values of spec fields, such as `{"lr": [0.1, 0.01]}`.
        goals: `"minimize"` or `"maximize"` by metric name. The first entry is the default metric. Without `goals`, the
            default metric is a reported one whose name contains "loss".
        sources: Files, directories or glob patterns to add to the snapshot, as in `benchmark`.
        data_version: A label to change whenever the data changes. Stored runs are reused across sweeps only if both
            `sources` and `data_version` are set.
        steady: Whether early metrics predict final ones. `False` prevents a race from eliminating cells early.

    Returns:
        A `TrialDeclaration`, which is callable like `function`, or a decorator if `function` is omitted.

    Raises:
        TypeError: If `function` is not callable, as in `@trial("name")`.
    """
    if function is None:
        return partial(trial, defaults=defaults, goals=goals, sources=sources, data_version=data_version, steady=steady)
    if not callable(function):
        raise TypeError(f"trial expected a function, got {function!r}. Write @trial or @trial(goals=...).")
    source_list = [sources] if isinstance(sources, str | PathLike) else sources
    version = None if data_version is None else str(data_version)
    return TrialDeclaration(function, defaults, goals, source_list, version, steady)
