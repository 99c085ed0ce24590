"""Sample spaces for `random` and `tpe`: one per configuration, with a distribution for each tuned field."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from headway_spaces.errors import SpecError
from headway_spaces.planning.grid import CellValues, Subgrid
from headway_spaces.spec.distributions import CategoricalDistribution, Distribution
from headway_spaces.spec.exclusions import Exclusion
from headway_spaces.spec.fields import Axes, get_components
from headway_spaces.spec.model import Spec

_MAX_CONSECUTIVE_DUPLICATES = 1000  # after this many duplicate samples, a space is treated as exhausted


@dataclass(frozen=True)
class SampleSpace:
    """The cells that a search can sample for one configuration."""

    template: CellValues  # cell values, with a distribution for each sampled field
    budget: int
    seed: tuple[int, int]
    exclusions: Sequence[Exclusion] = ()

    @property
    def distributions(self) -> dict[str, Distribution]:
        return {key: value for key, value in self.template.items() if isinstance(value, Distribution)}

    def get_cell(self, fractions: Mapping[str, float]) -> CellValues:
        """Return the cell at the coordinates `fractions` of the unit hypercube."""
        return self.template | {key: field.get_value(fractions[key]) for key, field in self.distributions.items()}

    def get_fractions(self, values: CellValues) -> dict[str, float] | None:
        """Invert `get_cell`. Return None if the cell is outside this space."""
        fields = self.distributions
        fixed_keys = self.template.keys() - fields.keys()
        if values.keys() != self.template.keys() or any(values[key] != self.template[key] for key in fixed_keys):
            return None
        fractions = {key: value for key in fields if (value := fields[key].get_fraction(values[key])) is not None}
        return fractions if len(fractions) == len(fields) else None

    def is_excluded(self, values: CellValues) -> bool:
        return any(exclusion.matches_cell(values) for exclusion in self.exclusions)

    def iter_samples(self) -> Iterator[CellValues]:
        """Yield distinct random cells, in an order determined by `seed`."""
        rng, keys = np.random.default_rng(self.seed), list(self.distributions)
        cell_keys, duplicate_count = set(), 0
        while duplicate_count < _MAX_CONSECUTIVE_DUPLICATES:
            values = self.get_cell(dict(zip(keys, rng.random(len(keys)).tolist(), strict=True)))
            duplicate_count = duplicate_count + 1 if repr(values) in cell_keys or self.is_excluded(values) else 0
            if not duplicate_count:
                cell_keys.add(repr(values))
                yield values

    def sample_first_round(self, search: str) -> list[CellValues]:
        """Sample the full budget for `random`, or a third of it (at least 4 cells) for `tpe`."""
        cell_count = self.budget if search == "random" else min(self.budget, max(self.budget // 3, 4))
        return list(islice(self.iter_samples(), cell_count))


def iter_distribution_fields(axes: Axes, prefix: str = "") -> Iterator[str]:
    """Yield the path of each field that has a distribution. A path can occur more than once."""
    for name, axis in axes.items():
        for entry in get_components(axis):
            yield from iter_distribution_fields(entry.axes, f"{name}.")
        if isinstance(axis, list) and any(isinstance(value, Distribution) for value in axis):
            yield prefix + name


def _convert_axes(axes: Axes, tune: Sequence[str], prefix: str = "") -> Axes:
    """Replace each tuned axis that has multiple values with a categorical distribution."""
    new_axes = dict(axes)
    for name, axis in axes.items():
        if entries := get_components(axis):
            new_axes[name] = [replace(entry, axes=_convert_axes(entry.axes, tune, f"{name}.")) for entry in entries]
        elif prefix + name in tune and len(axis) > 1:
            new_axes[name] = [CategoricalDistribution(tuple(axis))]
    return new_axes


def build_sample_spaces(spec: Spec, subgrids: Sequence[Subgrid]) -> list[SampleSpace]:
    """Return a space per configuration. Spaces without distributions have one cell; the rest split the budget."""
    budget, exclusions = spec.budget or 0, spec.exclude or ()
    subgrids = [
        replace(subgrid, axes=_convert_axes(subgrid.axes, spec.tune), exclusions=exclusions) for subgrid in subgrids
    ]
    if (configuration_count := sum(subgrid.count_cells() for subgrid in subgrids)) > budget:
        raise SpecError("budget", f"{budget:,} cells are too few for {configuration_count:,} configurations.")
    templates = {repr(template): template for subgrid in subgrids for template in subgrid.iter_cells()}.values()
    spaces = [
        SampleSpace(template, 1, (spec.search_seed, index), exclusions) for index, template in enumerate(templates)
    ]
    spaces = [space for space in spaces if not exclusions or any(space.iter_samples())]  # every sample may be excluded
    sampled_indices = [index for index, space in enumerate(spaces) if space.distributions]
    shared_budget = budget - len(spaces) + len(sampled_indices)
    for offset, index in enumerate(sampled_indices):
        spaces[index] = replace(spaces[index], budget=len(range(offset, shared_budget, len(sampled_indices))))
    return spaces
