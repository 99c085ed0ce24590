"""Splits each cell into its configuration and its tuned fields."""

from collections import defaultdict
from collections.abc import Sequence

from headway_spaces.planning.grid import CellValues
from headway_spaces.spec.fields import LENGTH_FIELDS, get_implicit_values


def split_cell_values(cells: Sequence[CellValues], tune: Sequence[str]) -> list[tuple[CellValues, CellValues]]:
    """Return a (configuration, tuned fields) pair per cell. The tuned fields include `mu_max` and `epsilon`.

    A field is swept if it differs between cells with the same benchmark and optimizer. A component option is swept
    if it differs between the cells that have the option. A value that depends only on the optimizer, such as Adam's
    default learning rate, is therefore not swept.
    """
    cells = _fill_implicit_values(cells)
    groups: dict[tuple[str, str], list[CellValues]] = defaultdict(list)
    for values in cells:
        groups[values["benchmark"], values["optimizer"]].append(values)
    base_keys = ["benchmark", "optimizer"] if len({benchmark for benchmark, _ in groups}) > 1 else ["optimizer"]
    partitions = {}
    for group_key, group in groups.items():
        swept_keys = [*base_keys, *_find_swept_keys(group)]
        tuned_keys = [key for key in swept_keys if key in tune or key.partition(".")[0] in tune]
        fixed_keys = [key for key in swept_keys if key not in tuned_keys]
        partitions[group_key] = (fixed_keys, ["mu_max", "epsilon", *tuned_keys])
    pairs = []
    for values in cells:
        fixed_keys, tuned_keys = partitions[values["benchmark"], values["optimizer"]]
        configuration = {key: values[key] for key in fixed_keys if key in values}
        pairs.append((configuration, {key: values[key] for key in tuned_keys if key in values}))
    return pairs


def _fill_implicit_values(cells: Sequence[CellValues]) -> Sequence[CellValues]:
    """Add each implicit value, such as `accumulate: 1`, to the cells that omit it if another cell has its key."""
    implicit_values = [get_implicit_values(values) for values in cells]
    keys = {key for values, defaults in zip(cells, implicit_values, strict=True) for key in defaults if key in values}
    return [
        values | {key: value for key, value in defaults.items() if key in keys and key not in values}
        if keys
        else values
        for values, defaults in zip(cells, implicit_values, strict=True)
    ]


def _find_swept_keys(group: Sequence[CellValues]) -> list[str]:
    first_values: CellValues = {}
    swept_keys: set[str] = set()
    for values in group:
        if not values.items() <= first_values.items():
            swept_keys.update(key for key, value in values.items() if first_values.setdefault(key, value) != value)
    for exclusive_keys in (LENGTH_FIELDS, ("epsilon_schedule.at_epochs", "epsilon_schedule.at_updates")):
        has_both_keys = all(key in first_values for key in exclusive_keys)
        if has_both_keys and not all(key in group[0] for key in exclusive_keys):  # a trial's cell can have both lengths
            swept_keys.update(exclusive_keys)
    return [key for key in first_values if key in swept_keys]
