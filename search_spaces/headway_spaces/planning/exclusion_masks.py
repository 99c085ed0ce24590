"""Matches the entries of `exclude` against a whole grid, without building its cells."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from headway_spaces.spec.axes import Axis, Distribution, get_value_key
from headway_spaces.spec.exclusions import Condition, Exclusion
from headway_spaces.spec.fields import Axes, get_components, get_implicit_values

type Mask = NDArray[np.bool_]


class GridMatcher:
    """Matches exclusions against grids. Its caches are keyed by object id, so its arguments must outlive it."""

    def __init__(self) -> None:
        self._masks: dict[tuple[int, int, bool], Mask] = {}  # by axis id, condition id and `is_reduced`
        self._columns: dict[int, tuple[list[str], NDArray[np.float64]]] = {}  # by the id of the axis

    def compute_mask(self, axes: Axes, exclusions: Iterable[Exclusion]) -> Mask:
        """Return one flag per cell, in expansion order: whether any of `exclusions` matches the cell."""
        masks = (self._match_axes(axes, exclusion.conditions, is_reduced=False) for exclusion in exclusions)
        return reduce(np.logical_or, masks)

    def has_match(self, axes: Axes, exclusion: Exclusion) -> bool:
        """Return whether `exclusion` matches a cell of the grid, or a cell that can be sampled from it."""
        return bool(self._match_axes(axes, exclusion.conditions, is_reduced=True).any())

    def _match_axes(
        self, axes: Axes, conditions: Mapping[str, Condition], is_reduced: bool, parent_values: Mapping[str, str] = {}
    ) -> Mask:
        """Return the mask of `axes`: the top-level fields, or the options of the component in `parent_values`.

        With `is_reduced`, each axis is reduced to one flag, and a distribution matches if any of its values does.
        """
        prefix = "".join(f"{name}." for name in parent_values)
        implicit_values = get_implicit_values(parent_values)
        is_possible = all(
            key in implicit_values and condition.matches_value(implicit_values[key])
            for key, condition in conditions.items()
            if key.startswith(prefix) and (key.removeprefix(prefix) if prefix else key.partition(".")[0]) not in axes
        )
        mask = np.array([is_possible])
        for name, axis in axes.items():
            condition = conditions.get(prefix + name)
            if entries := get_components(axis):
                factor = np.concatenate(
                    [
                        self._match_axes(entry.axes, conditions, is_reduced, {name: entry.name})
                        & (condition is None or condition.matches_value(entry.name))
                        for entry in entries
                    ]
                )
            elif condition:
                if (cache_key := (id(axis), id(condition), is_reduced)) not in self._masks:
                    self._masks[cache_key] = self._match_values(axis, condition, is_reduced)
                factor = self._masks[cache_key]
            elif is_reduced or len(axis) == 1:
                continue
            else:
                factor = np.ones(len(axis), dtype=bool)
            mask = mask & factor.any() if is_reduced else np.logical_and.outer(mask, factor).ravel()
        return mask

    def _match_values(self, axis: Axis, condition: Condition, is_reduced: bool) -> Mask:
        if is_reduced and isinstance(distribution := next(iter(axis)), Distribution):
            return np.array([_overlaps_distribution(condition, distribution)])
        if id(axis) not in self._columns:
            values = list(axis)
            numbers = np.array([value if isinstance(value, int | float) else np.nan for value in values], dtype=float)
            self._columns[id(axis)] = (list(map(get_value_key, values)), numbers)
        value_keys, numbers = self._columns[id(axis)]
        if condition.interval:
            return (condition.interval[0] <= numbers) & (numbers <= condition.interval[1])
        return np.fromiter(map(condition.value_keys.__contains__, value_keys), dtype=bool, count=len(value_keys))


def _overlaps_distribution(condition: Condition, distribution: Distribution) -> bool:
    has_common_value = any(
        distribution.get_fraction(value) is not None for value in condition.interval or condition.axis
    )
    return has_common_value or condition.matches_value(distribution.get_value(0.5))
