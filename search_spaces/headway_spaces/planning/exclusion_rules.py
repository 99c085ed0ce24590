"""Validates `exclude` against the grid of a spec, and applies it to `widen`."""

from collections.abc import Sequence
from dataclasses import replace

from headway_spaces.errors import SpecError, format_value
from headway_spaces.planning.exclusion_masks import GridMatcher
from headway_spaces.planning.grid import CellValues, Subgrid, check_unfiltered_size
from headway_spaces.spec.exclusions import Exclusion
from headway_spaces.spec.model import Spec


def apply_exclusions(spec: Spec, subgrids: Sequence[Subgrid]) -> list[Subgrid]:
    """Validate `spec.exclude`, and return `subgrids` without the excluded cells.

    If the search samples its cells, `subgrids` is returned unchanged, and the sample spaces apply the exclusions.
    """
    if not spec.exclude:
        return list(subgrids)
    if not spec.budget:
        check_unfiltered_size(sum(subgrid.count_cells() for subgrid in subgrids))
    matcher = GridMatcher()
    for index, exclusion in enumerate(spec.exclude):
        required_match = _drop_rate_interval(exclusion) if spec.widen else exclusion
        if not any(matcher.has_match(subgrid.axes, required_match) for subgrid in subgrids):
            hint = "Use values that the spec contains, or remove the entry."
            raise SpecError(f"exclude.{index}", f"{format_value(exclusion.to_document())} matches no cell. {hint}")
    if spec.budget:
        return list(subgrids)
    subgrids = [replace(subgrid, exclusions=spec.exclude) for subgrid in subgrids]
    subgrids = [subgrid for subgrid in subgrids if subgrid.count_cells()]
    check_remaining_benchmarks(spec, {subgrid.benchmark for subgrid in subgrids})
    return subgrids


def check_remaining_benchmarks(spec: Spec, benchmark_names: set[str]) -> None:
    """Raise `SpecError` unless `benchmark_names`, the benchmarks that have a cell left, are all those of `spec`."""
    if not benchmark_names:
        raise SpecError("exclude", "every cell is excluded. Remove an entry, or add fields to it.")
    if name := min(spec.benchmarks.keys() - benchmark_names, default=None):
        raise SpecError("exclude", f"every cell of {name} is excluded. Remove {name} from benchmark instead.")


def _drop_rate_interval(exclusion: Exclusion) -> Exclusion:
    """Remove an interval of `epsilon`, which can bound `widen` without overlapping the grid."""
    conditions = exclusion.conditions.items()
    return Exclusion({key: condition for key, condition in conditions if key != "epsilon" or not condition.interval})


def is_widening_excluded(spec: Spec, edge_values: CellValues, rate: float) -> bool:
    """Return whether `widen` must not add the learning rate `rate` beyond the cell `edge_values`.

    A grid is not widened toward a listed rate that is excluded, since the new rate would only approximate that one.
    """
    edge_rate = edge_values["epsilon"]
    conditions = (exclusion.conditions.get("epsilon") for exclusion in spec.exclude or ())
    listed_rates = [
        value for condition in conditions if condition and not condition.interval for value in condition.axis
    ]
    outer_rates = [value for value in listed_rates if (value - edge_rate) * (rate - edge_rate) > 0]
    return any(spec.is_excluded(edge_values | {"epsilon": value}) for value in (rate, *outer_rates))
