"""Loads a W&B sweep file, and translates its top-level keys."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from headway_spaces import limits
from headway_spaces.errors import ErrorCollector, SpecError, format_value, suggest_name
from headway_spaces.spec.loader import load_document
from headway_spaces.spec.model import SETTING_PARSERS, SETTINGS
from headway_spaces.spec.validators import parse_choice, parse_mapping, parse_scalar
from headway_spaces.wandb.parameters import TranslatedParameters, translate_parameters
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import Goal
from headway_workers.environment import is_server_secret
from headway_workers.options import MAX_UPDATES, Option
from headway_workers.trials import script
from headway_workers.trials.script import ScriptDefinition

DEFAULT_BUDGET = 30
_SEARCHES = {"grid": "grid", "random": "random", "bayes": "tpe"}
_KEYS = ("method", "program", "command", "parameters", "metric", "metrics", "early_terminate", "run_cap")
_LABEL_KEYS = ("name", "description", "project", "entity")
_UNSUPPORTED_KEYS = {
    "scheduler": "Headway schedules the runs itself. Remove this key, and set resources in the imported spec.",
    "controller": "Headway has no custom controllers. Remove this key.",
}
_COUNT_OPTION = Option("", int, None, "", ge=1, le=MAX_UPDATES)


@dataclass
class ImportedSweep:
    """A translated sweep file.

    Attributes:
        name: The name of the benchmark that the file declares.
        options: The benchmark's options, each with one of the file's values as its default.
        defaults: One value for each spec field that the script receives.
        goals: The goal of the file's metric by its name. Empty if the file names no metric.
        warnings: The differences from W&B's behavior, each prefixed with its key.
    """

    name: str
    summary: str
    spec_document: dict[str, Any]
    script: ScriptDefinition
    options: list[Option]
    defaults: dict[str, Any]
    goals: dict[str, Goal] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class _TypedLoader(yaml.CSafeLoader):
    """Infers types as W&B does: by YAML 1.1, except that 1e-5 is a number. A date stays a string."""


_TypedLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)
_TypedLoader.add_constructor("tag:yaml.org,2002:timestamp", _TypedLoader.yaml_constructors["tag:yaml.org,2002:str"])


def _convert_keys_to_strings(node: Any) -> Any:
    if isinstance(node, dict):
        return {str(key): _convert_keys_to_strings(value) for key, value in node.items()}
    return list(map(_convert_keys_to_strings, node)) if isinstance(node, list) else node


def is_sweep_file(content: bytes) -> bool:
    """Return whether `content` is a W&B sweep file rather than a spec."""
    try:
        keys = load_document(content).keys()
    except SpecError:
        return False
    return "benchmark" not in keys and not keys.isdisjoint(("parameters", "program", "method"))


def _translate_command(document: dict[str, Any]) -> tuple[str | None, tuple[str, ...]]:
    """Return the program and the command."""
    command, program = document.get("command", list(script.DEFAULT_COMMAND)), document.get("program")
    if not isinstance(command, list) or not command or any(isinstance(item, dict | list) for item in command):
        raise SpecError("command", f"expected a list with one argument per item, got {format_value(command)}.")
    for item in map(str, command):
        for match in script.MACRO_PATTERN.finditer(item):
            if (variable := match[1].removeprefix(script.ENVIRONMENT_MACRO_PREFIX)) != match[1]:
                if is_server_secret(variable):
                    raise SpecError("command", f"{variable} is a credential of the server, which no run receives.")
            elif match[0] == item and match[1] not in script.MACROS:
                raise SpecError(
                    "command", f"unknown macro {format_value(item)}. {suggest_name(match[1], script.MACROS)}"
                )
            elif match[0] != item and match[1] in script.MACROS:
                raise SpecError("command", f"{match[0]} must be an item of its own, since no shell runs the command.")
    if not isinstance(program, str | None) or (not program and "${program}" in command):
        raise SpecError("program", f"expected the path of a script, such as train.py, got {format_value(program)}.")
    return program, tuple(map(str, command))


def _translate_metric(document: dict[str, Any], sweep: ImportedSweep) -> None:
    key, raw = "metric", document.get("metric")
    if "metrics" in document:
        if raw is not None or not isinstance(document["metrics"], list) or len(document["metrics"]) != 1:
            raise SpecError("metrics", "Headway selects winners by one metric. Name it under metric.")
        key, raw = "metrics", document["metrics"][0]
    if raw is None:
        return
    metric = parse_mapping(key, raw, ("name", "goal", "target", "impute"))
    name = parse_scalar(f"{key}.name", metric.get("name"), SETTINGS["metric"])
    sweep.goals[name] = parse_scalar(f"{key}.goal", metric.get("goal", "minimize"), SETTINGS["goal"])
    sweep.spec_document |= {"metric": name, "goal": sweep.goals[name]}
    if metric.get("impute", "worst") != "worst":
        raise SpecError(f"{key}.impute", "a run without a value always ranks last. Use worst, or remove this key.")
    if "target" in metric:
        sweep.spec_document["target"] = parse_scalar(f"{key}.target", metric["target"], Option("", float, None, ""))
        sweep.warnings.append(f"{key}.target: it adds the metric updates_to_target, and does not stop the sweep.")


def _translate_run_cap(raw: Any, search: str, parameters: TranslatedParameters, sweep: ImportedSweep) -> None:
    run_cap = None if raw is None else parse_scalar("run_cap", raw, replace(_COUNT_OPTION, le=limits.MAX_RUNS))
    if search == "grid":
        if run_cap and run_cap < parameters.combination_count:
            size = f"{run_cap:,} is below the grid's {parameters.combination_count:,} runs"
            raise SpecError("run_cap", f"{size}, and a grid trains all of them. Remove it, or use method: random.")
        return
    seed_count = len(parameters.fields.get("seeds", [0]))
    if run_cap is None:
        sweep.warnings.append(f"run_cap: it is not set, so the sweep ends after {DEFAULT_BUDGET} cells.")
    elif run_cap < seed_count:
        raise SpecError("run_cap", f"every cell trains all {seed_count} seeds, which exceeds {run_cap}. Increase it.")
    sweep.spec_document |= {"search": search, "budget": run_cap // seed_count if run_cap else DEFAULT_BUDGET}


def _translate_hyperband(raw: Any, search: str, parameters: TranslatedParameters, sweep: ImportedSweep) -> None:
    key = "early_terminate"
    settings = parse_mapping(key, raw, ("type", "min_iter", "max_iter", "s", "eta", "strict"))
    parse_choice(f"{key}.type", settings.pop("type", None), ["hyperband"])
    if search != "grid":
        raise SpecError(key, "hyperband becomes a race, which needs a grid. Remove this key, or use method: grid.")
    if "updates" not in parameters.fields:
        epochs = parameters.fields.get("epochs", [])
        if "max_iter" not in settings and len(epochs) != 1:
            raise SpecError(key, "a race needs the run length. Add max_iter, with the script's last step or epoch.")
        counts_epochs = "max_iter" not in settings
        length = epochs[0] if counts_epochs else settings.pop("max_iter")
        sweep.spec_document["updates"] = parse_scalar(f"{key}.max_iter", length, _COUNT_OPTION)
        sweep.script = replace(sweep.script, runs_to_end=True, counts_epochs=counts_epochs or epochs == [length])
    sweep.spec_document |= {"search": "race", **({"across_mu_max": True} if "mu_max" in parameters.fields else {})}
    replaced_keys = f", in place of {', '.join(settings)}" if settings else ""
    effect = "It stops only a script that uses headway.get_checkpoint_directory()."
    sweep.warnings.append(f"{key}: hyperband becomes a race, which has its own rungs{replaced_keys}. {effect}")


def _translate_labels(document: dict[str, Any], sweep: ImportedSweep) -> None:
    for key, setting in (("name", "name"), ("project", "experiment")):
        if document.get(key) is not None:
            sweep.spec_document[setting] = parse_scalar(key, document[key], SETTINGS[setting])
    if tags := {key: document[key] for key in ("description", "entity") if document.get(key) is not None}:
        sweep.spec_document["tags"] = SETTING_PARSERS["tags"](tags)


def _build_benchmark_name(stem: str) -> str:
    name = re.sub(r"[\W_]+", "-", stem).strip("-").lower()[:100] or "sweep"
    return f"{name}-script" if name in BENCHMARKS else name


def _simplify_axis(axis: Any) -> Any:
    return axis[0] if isinstance(axis, list) and len(axis) == 1 else axis


def translate_sweep(content: bytes, stem: str) -> ImportedSweep:
    """Translate the content of a file named `stem`. Raise a `SpecError` with each key that cannot be translated."""
    load_document(content, "A sweep file has the keys program, method and parameters.")  # checks the size limits
    try:
        raw = _convert_keys_to_strings(yaml.load(content, _TypedLoader))
    except (yaml.YAMLError, ValueError) as error:
        raise SpecError("spec", f"the sweep file is not valid YAML: {str(error).splitlines()[0][:200]}") from None
    document = parse_mapping("", raw, (*_KEYS, *_LABEL_KEYS, *_UNSUPPORTED_KEYS))
    search = _SEARCHES[parse_choice("method", document.get("method"), _SEARCHES)]
    errors = ErrorCollector()
    for key in sorted(document.keys() & _UNSUPPORTED_KEYS.keys()):
        with errors.collect_errors():
            raise SpecError(key, _UNSUPPORTED_KEYS[key])
    program, command, parameters = None, script.DEFAULT_COMMAND, TranslatedParameters()
    with errors.collect_errors():
        program, command = _translate_command(document)
    with errors.collect_errors():
        parameters = translate_parameters(document.get("parameters"), search == "grid")

    name = _build_benchmark_name(stem)
    options = {key: _simplify_axis(axis) for key, axis in parameters.option_axes.items()}
    fields = {key: axis if key == "seeds" else _simplify_axis(axis) for key, axis in parameters.fields.items()}
    spec_document = {"benchmark": {"name": name, **options} if options else name, **fields}
    definition = ScriptDefinition(program, command, tuple(parameters.script_parameters))
    summary = f"The script {program or ' '.join(command)}"
    sweep = ImportedSweep(name, summary, spec_document, definition, parameters.options, parameters.defaults)
    with errors.collect_errors():
        _translate_metric(document, sweep)
    with errors.collect_errors():
        _translate_run_cap(document.get("run_cap"), search, parameters, sweep)
    with errors.collect_errors():
        _translate_labels(document, sweep)
    if document.get("early_terminate") is not None:
        with errors.collect_errors():
            _translate_hyperband(document["early_terminate"], search, parameters, sweep)
    errors.raise_collected()
    if tuned_names := [*parameters.defaults, *(f"benchmark.{key}" for key in options)]:
        spec_document["tune"] = tuned_names  # W&B selects one winner over all parameters
    return sweep


def load_sweep_file(path: Path) -> ImportedSweep:
    """Read and translate a sweep file. Raises `OSError` if it is unreadable, and `SpecError` if it is invalid."""
    with open(path, "rb") as file:
        return translate_sweep(file.read(limits.MAX_SPEC_BYTES + 1), path.resolve().stem)
