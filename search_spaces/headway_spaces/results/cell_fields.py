"""Determines which of a cell's values appear in a result, and under which names."""

from collections.abc import Sequence

from headway_spaces.planning.configurations import split_cell_values
from headway_spaces.planning.grid import CellValues
from headway_spaces.results.models import CellResult, Entry, Ranked
from headway_spaces.spec.model import Spec
from headway_workers.optimizers.user_defined import PLUGIN_RULE, TRIAL_RULE

# Tuned values are serialized next to these fields, so a plug-in's option such as `rank` needs a prefix.
_RESERVED_NAMES = {name for model in (CellResult, Entry, Ranked) for name in model.model_fields} - {"mu_max", "epsilon"}


def has_momentum(spec: Spec, values: CellValues) -> bool:
    """Return whether `mu_max` applies to the optimizer, or to the trial, of the cell `values`."""
    if (trial_fields := spec.benchmarks[values["benchmark"]].trial_fields) is not None:
        return "mu_max" in trial_fields
    return "mu_max" not in spec.optimizers[values["optimizer"]].ignored_fields


def omit_unused_momentum(spec: Spec, values: CellValues, fields: CellValues) -> CellValues:
    """Return `fields`, without `mu_max` if the cell `values` has no momentum."""
    return fields if has_momentum(spec, values) else {name: value for name, value in fields.items() if name != "mu_max"}


def select_serialized_fields(spec: Spec, values: CellValues, fields: CellValues) -> CellValues:
    """Like `omit_unused_momentum`, except that a built-in optimizer keeps `mu_max: 0` in JSON and CSV."""
    is_user_defined = spec.optimizers[values["optimizer"]].rule in (PLUGIN_RULE, TRIAL_RULE)
    return omit_unused_momentum(spec, values, fields) if is_user_defined else fields


def split_result_fields(spec: Spec, cells: Sequence[CellValues]) -> list[tuple[CellValues, CellValues]]:
    """Return the configuration and the tuned values of each cell, as they are serialized."""
    pairs = []
    for values, (configuration, tuned_values) in zip(cells, split_cell_values(cells, spec.tune), strict=True):
        items = select_serialized_fields(spec, values, tuned_values).items()
        pairs.append((configuration, {f"optimizer.{k}" if k in _RESERVED_NAMES else k: v for k, v in items}))
    return pairs
