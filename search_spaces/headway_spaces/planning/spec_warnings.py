"""Warnings about spec settings that are valid but probably unintended."""

from collections import Counter
from collections.abc import Iterator, Sequence

from headway_spaces.errors import format_numbers
from headway_spaces.planning.cells import Cell
from headway_spaces.planning.grid import Subgrid, get_series_key
from headway_spaces.planning.rungs import find_unraceable_reason
from headway_spaces.planning.schedule_warnings import iter_schedule_warnings
from headway_spaces.spec.fields import LENGTH_FIELDS, get_components
from headway_spaces.spec.model import Spec
from headway_workers.benchmarks.base import Metric
from headway_workers.optimizers.base import Optimizer
from headway_workers.optimizers.user_defined import PLUGIN_RULE

_MAX_WARNINGS = 20
# Learning rates this small are more likely to be torch's eps (1e-8) or Keras's epsilon (1e-7).
_TORCH_EPS, _KERAS_EPSILON = 1e-8, 1e-7


def build_spec_warnings(spec: Spec, metric: Metric, subgrids: Sequence[Subgrid], cells: Sequence[Cell]) -> list[str]:
    """Return the distinct warnings for a plan, truncated to `_MAX_WARNINGS` and a count of the rest."""
    warnings = [
        *(f"{cell.benchmark.name}: {warning}" for cell in cells if (warning := cell.workload.profile.warning)),
        *iter_schedule_warnings(cells),
        *_warn_ignored_momentum(spec, subgrids),
        *_warn_epsilon_as_eps(spec, cells),
        *_warn_default_plugin_rate(subgrids),
        *_warn_inherited_fields(subgrids),
        *_warn_unused_fields(spec, subgrids, cells),
        *_warn_metric_choice(spec, metric, cells),
        *_warn_search_settings(spec, cells),
    ]
    warnings = list(dict.fromkeys(warnings))
    omitted_count = len(warnings) - _MAX_WARNINGS
    return [*warnings[:_MAX_WARNINGS], f"{omitted_count} more warnings are omitted."] if omitted_count > 0 else warnings


def _find_ignored_momentum(spec: Spec, subgrids: Sequence[Subgrid]) -> list[Optimizer]:
    """Return the optimizers without momentum for which `mu_max` was likely intended.

    If the spec also has a variant with momentum, which has the same rule, the optimizer is a baseline instead.
    """
    if all(value == 0 for value in spec.axes.get("mu_max", ())):
        return []
    optimizers = {grid.optimizer: grid.definition for grid in subgrids if "mu_max" not in grid.entry_fields}.values()
    rule_counts = Counter(optimizer.rule for optimizer in optimizers)
    return [optimizer for optimizer in optimizers if optimizer.momentum_hint and rule_counts[optimizer.rule] == 1]


def _warn_ignored_momentum(spec: Spec, subgrids: Sequence[Subgrid]) -> Iterator[str]:
    for optimizer in _find_ignored_momentum(spec, subgrids):
        yield f"mu_max has no effect on {optimizer.name}, which trains without momentum. {optimizer.momentum_hint}"


def _warn_epsilon_as_eps(spec: Spec, cells: Sequence[Cell]) -> Iterator[str]:
    rates: dict[str, set[float]] = {}
    for cell in cells:
        rates.setdefault(cell.optimizer.name, set()).add(cell.hyperparameters.rate.epsilon)
    for name, values in rates.items():
        field = next(
            (option.name for option in spec.optimizers[name].options if option.name.rpartition("_")[2] == "eps"), None
        )
        if field and (min(values) <= _TORCH_EPS or max(values) <= _KERAS_EPSILON):
            hint = f"For the constant in its denominator (torch's eps), set {field}."
            yield f"epsilon is the learning rate, so {name} trains with a learning rate of {min(values):g}. {hint}"


def _warn_default_plugin_rate(subgrids: Sequence[Subgrid]) -> Iterator[str]:
    for subgrid in (subgrid for subgrid in subgrids if subgrid.definition.rule is PLUGIN_RULE):
        explicit_fields = {*subgrid.inherited_fields, *subgrid.entry_fields, *subgrid.definition.defaults}
        if "epsilon" in subgrid.axes and "epsilon" not in explicit_fields:
            cause = f"{subgrid.optimizer} has no epsilon, so it uses the default values of {subgrid.benchmark}"
            yield f"{cause}, which may not suit it. Set it: {{name: {subgrid.optimizer}, epsilon: [...]}}."


def _warn_inherited_fields(subgrids: Sequence[Subgrid]) -> Iterator[str]:
    """Warn if optimizers that require different scales of a field inherit the same top-level value."""
    subgrids = [subgrid for subgrid in subgrids if subgrid.definition.rule is not PLUGIN_RULE]  # of unknown scale
    for fields, quantity in (({"epsilon"}, "epsilon"), ({"mu_max"}, "mu_max"), (set(LENGTH_FIELDS), "length")):
        grids = {subgrid.optimizer: subgrid for subgrid in subgrids if subgrid.inherited_fields & fields}
        optimizers = [subgrid.definition for subgrid in grids.values()]
        scales = {entry.name: entry.family for entry in optimizers if quantity in entry.incomparable_fields}
        for name, scale in scales.items():
            if scale and (other_names := [other for other in grids if scales.get(other) != scale]):
                (field,) = grids[name].inherited_fields & fields
                cause = f"{name} inherits the {field} that {other_names[0]} uses"
                hint = f"Set it per optimizer: {{name: {name}, {field}: ...}}."
                yield f"{cause}, but they require very different values. {hint}"


def _warn_unused_fields(spec: Spec, subgrids: Sequence[Subgrid], cells: Sequence[Cell]) -> Iterator[str]:
    unused_fields: dict[tuple[str, str], set[str]] = {}
    for cell in cells:
        values, has_fixed_dataset = cell.values, cell.workload.dataset.train_samples is not None
        fields = cell.optimizer.find_unused_fields(values, has_fixed_dataset)
        unused_fields.setdefault((values["benchmark"], values["optimizer"]), fields).intersection_update(fields)
    used_fields = {"mu_max"} if _find_ignored_momentum(spec, subgrids) else set()  # has a more specific warning
    for subgrid in subgrids:
        fields = unused_fields.get((subgrid.benchmark, subgrid.optimizer), set())  # absent if every sample is excluded
        used_fields |= subgrid.inherited_fields - fields
        for name in sorted(subgrid.entry_fields & fields):
            yield f"{name} has no effect on {subgrid.optimizer} with these settings: see docs/optimizers.md."
    for name in spec.axes:
        if name not in ("benchmark", "optimizer", *used_fields):
            hint = _suggest_nesting(spec, name)
            yield f"{name} has no effect: every optimizer in this spec ignores or overrides it.{hint}"
    for name in () if spec.has_trial else spec.tune:  # by default, tune lists every parameter of a trial
        if name not in ("mu_max", "epsilon") and len({repr(cell.values.get(name)) for cell in cells}) == 1:
            yield f"tune includes {name}, which has only one value. tune must list every axis to optimize over."
    max_updates = max(cell.workload.updates for cell in cells)
    if late_points := sorted(update for update in spec.eval_at or [] if update > max_updates):
        yield f"eval_at {format_numbers(late_points)} is past the last update ({max_updates:,}), so it has no effect."
    max_lagged_updates = max((cell.workload.updates for cell in cells if cell.workload.gradient_lags), default=0)
    if lags := [lag for lag in spec.diagnostics.gradient_lags if lag >= max_lagged_updates]:
        yield f"diagnostics.gradient_lags {format_numbers(lags)} has no effect: no first-order run exceeds that lag."
    if spec.diagnostics.before_finish and not any(cell.before_finish for cell in cells):
        yield "diagnostics.before_finish has no effect: no run has a finish phase."


def _suggest_nesting(spec: Spec, name: str) -> str:
    """Return a hint if a component of `spec` has an option `name`, such as the `decay` of `wsd`, or else ""."""
    for field, axis in spec.axes.items():
        for entry in get_components(axis) if field != "optimizer" else ():
            if any(option.name == name for option in entry.definition.options):
                return f" To set the option of {entry.name}, write {field}: {{name: {entry.name}, {name}: ...}}."
    return ""


def _warn_metric_choice(spec: Spec, metric: Metric, cells: Sequence[Cell]) -> Iterator[str]:
    if spec.has_trial:  # its metrics have no verified goal or split
        return
    if spec.metric == metric.name and spec.goal != metric.goal:
        yield f"goal is {spec.goal}, so the winner will be the cell with the worst {metric.name}."
    if metric.penalized and len({cell.hyperparameters.weight_decay for cell in cells}) > 1:
        hint = "Use validation: 0.1 and metric: val_loss."
        yield f"{metric.name} includes each cell's L2 penalty, so it cannot compare values of weight_decay. {hint}"
    fixed_benchmarks = (cell.benchmark for cell in cells if cell.workload.dataset.train_samples is not None)
    if metric.split == "test" and (benchmark := next(fixed_benchmarks, None)):
        candidates = benchmark.get_metrics(True)
        val_metric = next(other for other in candidates if (other.split, other.measure) == ("val", metric.measure))
        validation_hint = "" if val_metric in benchmark.metrics else "validation: 0.1 and "
        effect = "the winner's score will be optimistically biased"
        hint = f"Use {validation_hint}metric: {val_metric.name}."
        yield f"Selecting by {metric.name} tunes on the test split, so {effect}. {hint}"


def _warn_search_settings(spec: Spec, cells: Sequence[Cell]) -> Iterator[str]:
    if spec.search == "race":
        cell_by_series = {get_series_key(cell.values): cell for cell in cells}
        for reason in filter(None, (find_unraceable_reason(cell, spec) for cell in cell_by_series.values())):
            yield f"The race cannot rank some cells early, and trains them to completion: {reason}."
    if spec.confirm and spec.confirm <= len(spec.seeds or ()):
        yield f"confirm: {spec.confirm} has no effect, since every cell already has at least that many seeds."
