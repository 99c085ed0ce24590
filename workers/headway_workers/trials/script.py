"""The definition of a script as a trial, and the expansion of its command into an argument list."""

import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from headway_workers.environment import is_server_secret

DEFAULT_COMMAND: tuple[str, ...] = ("${env}", "${interpreter}", "${program}", "${args}")
MACRO_PATTERN = re.compile(r"\$\{([^}]*)\}")
ENVIRONMENT_MACRO_PREFIX = "envvar:"

# The arguments that each macro produces for one parameter.
_ARGUMENT_FORMATTERS: dict[str, Callable[[str, Any], list[str]]] = {
    "args": lambda name, value: [f"--{name}={value}"],
    "args_no_hyphens": lambda name, value: [f"{name}={value}"],
    "args_no_equals": lambda name, value: [f"--{name}", str(value)],
    "args_no_boolean_flags": lambda name, value: (
        [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]
    ),
    "args_append_hydra": lambda name, value: [f"+{name}={value}"],
    "args_override_hydra": lambda name, value: [f"++{name}={value}"],
}
MACROS = ("env", "interpreter", "program", *_ARGUMENT_FORMATTERS, "args_json", "args_json_file")


@dataclass(frozen=True)
class ScriptParameter:
    """One value that a script receives.

    Attributes:
        path: The script's name for the value, preceded by the names of its parents if it is nested.
        source: The spec field that supplies the value, "seed", or "benchmark." and an option's name.
        is_json: Whether the spec holds the value as JSON text, because it has no option type.
    """

    path: tuple[str, ...]
    source: str
    is_json: bool = False


@dataclass(frozen=True)
class ScriptDefinition:
    """A script and its command. Only a file defines one, so a request to a server never contains a command.

    Attributes:
        program: The script's path, relative to the working directory. None if `command` has no `${program}`.
        runs_to_end: Whether reports after the spec's `updates` are merged into the last point. Otherwise the first
            such report ends the run.
        counts_epochs: Whether the spec's `updates` is in epochs, so that a printed `epoch` overrides a step.
    """

    program: str | None
    command: tuple[str, ...] = DEFAULT_COMMAND
    parameters: tuple[ScriptParameter, ...] = ()
    runs_to_end: bool = False
    counts_epochs: bool = False

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Invert `dataclasses.asdict` and a conversion to JSON."""
        parameters = [ScriptParameter(**item | {"path": tuple(item["path"])}) for item in document["parameters"]]
        return cls(**{**document, "command": tuple(document["command"]), "parameters": tuple(parameters)})

    def build_config(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the script's nested parameters, from `values` by `ScriptParameter.source`."""
        config: dict[str, Any] = {}
        for parameter in self.parameters:
            parent, value = config, values[parameter.source]
            for name in parameter.path[:-1]:
                parent = parent.setdefault(name, {})
            parent[parameter.path[-1]] = json.loads(value) if parameter.is_json else value
        return config

    def build_command(self, config: Mapping[str, Any], config_file: Path) -> list[str]:
        """Return the argument list. `config_file` is written if the command has `${args_json_file}`."""
        arguments = []
        for item in self.command:
            macro = match[1] if (match := MACRO_PATTERN.fullmatch(item)) else None
            if macro in _ARGUMENT_FORMATTERS:
                arguments += [text for pair in config.items() for text in _ARGUMENT_FORMATTERS[macro](*pair)]
            elif macro == "args_json":
                arguments.append(json.dumps(config))
            elif macro == "args_json_file":
                config_file.write_text(json.dumps(config))
                arguments.append(str(config_file))
            elif macro in ("interpreter", "program"):
                arguments.append(sys.executable if macro == "interpreter" else str(self.program))
            elif macro != "env":  # /usr/bin/env would only search PATH, as execvp does
                arguments.append(MACRO_PATTERN.sub(_expand_variable, item))
        return arguments


def _expand_variable(match: re.Match[str]) -> str:
    """Expand `${envvar:NAME}`. Other macros within an item stay literal, as in W&B."""
    if (name := match[1].removeprefix(ENVIRONMENT_MACRO_PREFIX)) == match[1]:
        return match[0]
    if name not in os.environ or is_server_secret(name):
        raise LookupError(f"command uses {match[0]}, but {name} is not set. Export it on every node.")
    return os.environ[name]
