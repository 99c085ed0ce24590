"""Reads specs and extensions from files, stdin, presets and command-line arguments."""

import os
import re
import sys

from headway.errors import NotFound, Refusal
from headway_spaces import limits
from headway_spaces.errors import format_value, suggest_name
from headway_spaces.presets import load_presets


def get_preset_text(name: str, error_noun: str = "preset") -> str:
    """Return a preset's YAML text, or raise `NotFound`. `error_noun` is the resource type in the error message."""
    presets = load_presets()
    if name not in presets:
        suggestion = suggest_name(name, presets)
        hint = suggestion if suggestion.endswith("?") else "'headway presets' lists the presets."
        raise NotFound(f"There is no {error_noun} {format_value(name)}. {hint}")
    return presets[name]


def read_spec_bytes(source: str) -> bytes:
    """Read a spec from a file path, a preset name, or `-` for stdin.

    Reading stops one byte past the size limit, so that an oversized file is rejected without being loaded.
    """
    if source == "-":
        return sys.stdin.buffer.read(limits.MAX_SPEC_BYTES + 1)
    if not os.path.exists(source) or (os.path.isdir(source) and source in load_presets()):
        return get_preset_text(source, "file or preset").encode()
    try:
        with open(source, "rb") as file:
            return file.read(limits.MAX_SPEC_BYTES + 1)
    except OSError as error:
        raise Refusal(f"Cannot read {format_value(source)}: {error.strerror}.") from error


def read_extension_bytes(arguments: list[str]) -> bytes:
    """Return the extension in a single file or `-` argument, or in `field=values` and `field: values` arguments."""
    if len(arguments) == 1 and (arguments[0] == "-" or os.path.isfile(arguments[0])):
        return read_spec_bytes(arguments[0])
    for argument in arguments:
        if not re.match(r"\s*(\{|\w+\s*[=:])", argument):
            hint = "Expected a file or a quoted assignment, such as 'epsilon=[0.3, 1]'."
            raise NotFound(f"There is no file {format_value(argument)}. {hint}")
    return "".join(re.sub(r"^(\w+)\s*[=:]", r"\1: ", argument.strip()) + "\n" for argument in arguments).encode()
