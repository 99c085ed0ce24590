"""Extracts metrics from a script's output: `name=value` pairs and JSON objects."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from headway_workers.trials.reporting import convert_to_float

MAX_LINE_BYTES = 2**16
_MAX_NESTING_DEPTH = 4
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_PAIR = re.compile(
    rf"(?<![^\s,;|:(\[\]{{])([a-z_][\w./@-]{{0,199}}) ?= {{0,20}}({_NUMBER})"
    r"(?=(?:/\d+|%|\.)?(?:$|[\s;|)\]}]|,(?!\d)))",
    re.IGNORECASE | re.ASCII,
)
_ANSI_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_PROGRESS_BAR = re.compile(r"(?:it/s|s/it|/s(?=[,\]]))[^\]\[]*\]")  # the end of a tqdm bar, including its postfix
_SCALAR_REPR = re.compile(rf"\b(?:tensor|np\.\w+)\(({_NUMBER})[^()]*\)")
_CALL_START = re.compile(r"\w\(\w+=")  # as in Namespace(lr=0.1) or Linear(in_features=2)
_PYTHON_LITERALS = {"nan": "NaN", "inf": "Infinity", "True": "true", "False": "false", "None": "null", "'": '"'}
_PYTHON_LITERAL = re.compile(r"'|(?<=[ :-])(?:nan|inf|True|False|None)(?=[,}])")

MetricValues = dict[str, int | float]


class LineSplitter:
    """Splits a byte stream into lines, in constant memory. A line that exceeds `MAX_LINE_BYTES` is dropped."""

    def __init__(self) -> None:
        self._partial_line = b""

    def split_lines(self, content: bytes, is_final: bool = False) -> list[str]:
        """Return the lines that `content` completes. Text before a carriage return is overwritten, as in a terminal."""
        *lines, partial_line = (self._partial_line + content + b"\n" * is_final).split(b"\n")
        overwritten_length = partial_line.rstrip(b"\r").rfind(b"\r") + 1
        self._partial_line = partial_line[overwritten_length:][-MAX_LINE_BYTES - 1 :]
        visible_lines = (line.rstrip(b"\r").rpartition(b"\r")[2] for line in lines)
        return [line.decode(errors="replace") for line in visible_lines if 0 < len(line) <= MAX_LINE_BYTES]


def iter_numbers(document: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, int | float]]:
    """Yield the numbers of a nested mapping under dotted names, as W&B does."""
    for name, value in document.items():
        if isinstance(value, Mapping):
            yield from iter_numbers(value, f"{prefix}{name}.", depth + 1) if depth < _MAX_NESTING_DEPTH else ()
        elif not isinstance(value, bool) and (number := convert_to_float(value)) is not None:
            yield f"{prefix}{name}", value if type(value) is int else number


def _convert_numeric_strings(document: dict[str, Any]) -> dict[str, Any]:
    """Convert values such as '0.25', which Hugging Face's `Trainer` prints."""
    names = (name for name, value in document.items() if isinstance(value, str) and re.fullmatch(_NUMBER, value))
    return document | {name: float(document[name]) for name in names}


def _parse_object(text: str) -> dict[str, Any] | None:
    """Return the JSON object, or the `repr` of a dictionary, at the start of `text`."""
    for is_python in (False, True):
        try:
            candidate = _PYTHON_LITERAL.sub(lambda match: _PYTHON_LITERALS[match[0]], text) if is_python else text
            return json.JSONDecoder(object_hook=_convert_numeric_strings).raw_decode(candidate)[0]
        except (ValueError, RecursionError):
            continue
    return None


def parse_line(line: str) -> MetricValues:
    """Return the numbers that `line` names. A progress bar is skipped, because its values depend on timing."""
    if "=" not in line and "{" not in line:
        return {}
    line = _SCALAR_REPR.sub(r"\1", _PROGRESS_BAR.split(_ANSI_ESCAPE.sub("", line))[-1])
    if "{" in line and (document := _parse_object(line[line.index("{") :])):
        return dict(iter_numbers(document))
    if call := _CALL_START.search(line):
        line = line[: call.start()] + " " + line[call.start() :].rpartition(")")[2] * (")" in line)
    return {name: int(text) if text.isdigit() and len(text) < 19 else float(text) for name, text in _PAIR.findall(line)}
