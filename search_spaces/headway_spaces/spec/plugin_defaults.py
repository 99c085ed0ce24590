"""Validates and completes a plug-in's `defaults`, so that `benchmark: NAME` is a complete spec."""

from headway_spaces.errors import Problem, SpecError
from headway_spaces.spec.fields import (
    ALIASES,
    FIELDS,
    LENGTH_FIELDS,
    check_length_fields,
    get_components,
    parse_axes,
    serialize_axes,
)
from headway_spaces.spec.model import SETTING_PARSERS
from headway_spaces.spec.validators import parse_choice, parse_mapping
from headway_workers.optimizers import DEFAULT_OPTIMIZER_NAMES, OPTIMIZERS
from headway_workers.plugins.manifest import PluginManifest

_DEFAULT_GRID = {
    "optimizer": list(DEFAULT_OPTIMIZER_NAMES),
    "mu_max": [0.9, 0.99],
    "epsilon": [0.1, 0.03, 0.01, 0.003, 0.001],
}
_DEFAULT_BATCH_SIZE, _DEFAULT_EPOCHS, _DEFAULT_UPDATES = 64, 10, 1000


def complete_plugin_defaults(manifest: PluginManifest) -> None:
    """Update the defaults and the metric order of `manifest` in place, or raise `SpecError` for invalid defaults."""
    try:
        fields = parse_mapping("", manifest.defaults, [*FIELDS, "optimizer", "seeds", "metric"], ALIASES)
        seeds = SETTING_PARSERS["seeds"](fields.pop("seeds", 1))
        if seeds != list(range(len(seeds))):
            raise SpecError("seeds", "expected a seed count. Only a spec can list individual seeds.")
        metrics = {metric.name: metric for metric in manifest.metrics}
        default_metric = metrics[parse_choice("metric", fields.pop("metric", next(iter(metrics))), metrics)]
        axes = parse_axes("", fields)
        check_length_fields("", axes)
    except SpecError as error:
        prefix = f"{manifest.name}'s defaults."
        first, *rest = (Problem(prefix + problem.field, problem.message) for problem in error.problems)
        raise SpecError(first.field, first.message, *rest) from None
    fields = serialize_axes(axes)
    dataset = manifest.default_dataset
    assert dataset
    sample_count, batch_size = dataset.train_samples, dataset.batch_size or _DEFAULT_BATCH_SIZE
    fallbacks = {"batch_size": min(batch_size, sample_count or batch_size)}
    if fields.keys().isdisjoint(LENGTH_FIELDS):
        fallbacks |= {"epochs": _DEFAULT_EPOCHS} if sample_count else {"updates": _DEFAULT_UPDATES}
    manifest.defaults = _DEFAULT_GRID | fallbacks | fields | {"seeds": len(seeds)}
    manifest.metrics = tuple(dict.fromkeys([default_metric, *manifest.metrics]))
    # An optimizer's defaults normally override a benchmark's general defaults. If the plug-in lists the optimizer,
    # its values are specific to that optimizer, so they take precedence.
    listed_names = {entry.name for entry in get_components(axes.get("optimizer", []))}
    manifest.optimizer_defaults = {}
    for name, optimizer in OPTIMIZERS.items():
        keys = {option.name for option in optimizer.options}.union(optimizer.defaults if name in listed_names else ())
        manifest.optimizer_defaults[name] = {key: value for key, value in fields.items() if key in keys}
