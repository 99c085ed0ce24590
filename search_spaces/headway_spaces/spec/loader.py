"""Decodes JSON or YAML bytes into plain lists and mappings, enforcing the size limits."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

from headway_spaces import limits
from headway_spaces.errors import SpecError, format_value

_TOO_DEEP_MESSAGE = f"lists and mappings are nested more than {limits.MAX_NESTING_DEPTH} deep"
_DUPLICATE_KEY_MESSAGE = "appears twice. Use one key, with all values in one list."
_TOO_MANY_VALUES_MESSAGE = f"the document has more than {limits.MAX_SPEC_VALUES:,} values after aliases are expanded"
_PASTE_ARTIFACTS = {
    rb"\s*```": "this is a Markdown code fence. Remove the opening and closing fences",
    rb"\s*(//|/\*)": "JSON and YAML do not support this comment syntax. Remove the comment, or use #",
    rb"[^#\"']*\xc2\xa0": "the line contains a non-breaking space. Replace it with a regular space",
}
_TAG_PREFIX = "tag:yaml.org,2002:"


class _StringLoader(yaml.CSafeLoader):
    """Loads scalars as strings, which each field converts. YAML's type inference would change 1.10 to 1.1."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        prefix: [(tag, pattern) for tag, pattern in resolvers if tag in (f"{_TAG_PREFIX}null", f"{_TAG_PREFIX}merge")]
        for prefix, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def load_checked_document(self) -> Any:
        """Construct the document, rejecting duplicate keys."""
        root = self.get_single_node()
        pending_nodes, visited_nodes = [root], set()
        while pending_nodes:  # check before merges are flattened, since a key may override a merged key
            if isinstance(node := pending_nodes.pop(), yaml.CollectionNode) and node not in visited_nodes:
                visited_nodes.add(node)
                if isinstance(node, yaml.MappingNode):
                    _check_unique_keys([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
                pending_nodes += [item[1] if isinstance(item, tuple) else item for item in node.value]
        return root and self.construct_document(root)


for _type_name in ("int", "float", "bool", "timestamp"):
    _StringLoader.add_constructor(_TAG_PREFIX + _type_name, _StringLoader.yaml_constructors[f"{_TAG_PREFIX}str"])


def _check_unique_keys(keys: list[yaml.ScalarNode]) -> None:
    names = set()
    for key in keys:
        if key.value in names:
            line_number = key.start_mark.line + 1
            raise SpecError("spec", f"line {line_number}: {format_value(key.value)} {_DUPLICATE_KEY_MESSAGE}")
        names.add(key.value)


def load_document(content: bytes, hint: str = "A minimal spec is 'benchmark: quadratic'.") -> dict[str, Any]:
    """Decode a JSON or YAML mapping. `hint` is appended to the error for a document that is not a mapping.

    JSON is tried first, since YAML parsers are slower and decode JSON's surrogate pairs incorrectly.
    """
    if len(content) > limits.MAX_SPEC_BYTES:
        raise SpecError("spec", f"the document is larger than the limit of {limits.MAX_SPEC_BYTES:,} bytes")
    try:
        root = json.loads(content, object_pairs_hook=_build_mapping, parse_int=str, parse_float=str, parse_constant=str)
    except RecursionError:
        raise SpecError("spec", _TOO_DEEP_MESSAGE) from None
    except ValueError:
        root = _load_yaml(content)
    _check_node(root, 0, itertools.count(1))
    if not isinstance(root, dict):
        reason = "the document is empty" if root is None else f"{format_value(root)} is not a mapping of fields"
        raise SpecError("spec", f"{reason}. {hint}")
    return root


def _build_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise SpecError("spec", f"{format_value(key)} {_DUPLICATE_KEY_MESSAGE}")
    return mapping


def _load_yaml(content: bytes) -> Any:
    try:
        _check_events(content)
        return _StringLoader(content).load_checked_document()
    except yaml.MarkedYAMLError as error:
        line, column = (error.problem_mark.line, error.problem_mark.column) if error.problem_mark else (0, 0)
        reason = str(error.problem)[:200]
        if "nesting depth" in reason:
            raise SpecError("spec", _TOO_DEEP_MESSAGE) from None
        if artifact_message := _find_paste_artifact(content.splitlines()[: line + 1]):
            raise SpecError("spec", artifact_message) from None
        if "tab character" in reason or b"".join(content.splitlines()[line : line + 1])[column:].startswith(b"\t"):
            reason = "YAML does not allow a tab here. Use spaces"
        elif "another document" in reason:
            reason = "a spec must be one YAML document. Remove this ---"
        elif b"\n" not in content.strip():
            reason += ". The spec is a single line: curl preserves newlines only with --data-binary"
        elif error.context and error.context_mark:
            reason += f" {error.context} that starts on line {error.context_mark.line + 1}"
        raise SpecError("spec", f"line {line + 1}, column {column + 1}: {reason}.") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise SpecError("spec", f"the document is not YAML or JSON text in UTF-8 ({cause}).") from None


def _find_paste_artifact(lines: list[bytes]) -> str | None:
    """Return a message for the first copy-paste artifact. YAML would report an unrelated error on a later line."""
    for line_number, line in enumerate(lines, 1):
        for pattern, message in _PASTE_ARTIFACTS.items():
            if re.match(pattern, line):
                return f"line {line_number}: {message}."
    return None


def _check_events(content: bytes) -> None:
    """Check the size limits on the YAML event stream, to reject an oversized document before it is constructed."""
    # libyaml takes quadratic time in the number of %TAG directives.
    if content.replace(b"\0", b"").count(b"%TAG") > limits.MAX_NESTING_DEPTH:
        raise SpecError("spec", f"the document has more than {limits.MAX_NESTING_DEPTH} %TAG directives. Remove them.")
    open_collections: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    value_count = 0
    for event in yaml.parse(content, _StringLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise SpecError("spec", f"the alias {format_value(event.anchor)} is nested inside its anchor.")
            value_count += anchor_sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            value_count += 1
            anchor_sizes[event.anchor] = 1 + len(event.value) // 100
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            value_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            anchor_sizes[anchor] = value_count - start_count
        if value_count > limits.MAX_SPEC_VALUES:
            raise SpecError("spec", _TOO_MANY_VALUES_MESSAGE)
        if len(open_collections) > limits.MAX_NESTING_DEPTH:
            raise SpecError("spec", _TOO_DEEP_MESSAGE)


def _check_node(node: Any, depth: int, value_counter: Iterator[int]) -> None:
    """Recursively check the size limits and the value types of a decoded document."""
    if next(value_counter) > limits.MAX_SPEC_VALUES:
        raise SpecError("spec", _TOO_MANY_VALUES_MESSAGE)
    if depth > limits.MAX_NESTING_DEPTH:
        raise SpecError("spec", _TOO_DEEP_MESSAGE)
    if isinstance(node, str):
        if "\0" in node or node.encode(errors="replace").decode() != node:
            raise SpecError("spec", f"{format_value(node)} contains a NUL character or an unpaired surrogate.")
    elif isinstance(node, dict):
        for key, value in node.items():
            if not isinstance(key, str):
                raise SpecError("spec", f"{format_value(key)} is not a valid field name; expected a string.")
            _check_node(key, depth + 1, value_counter)
            _check_node(value, depth + 1, value_counter)
    elif isinstance(node, list):
        for item in node:
            _check_node(item, depth + 1, value_counter)
    elif not isinstance(node, bool | None):
        raise SpecError("spec", f"{format_value(node)} is not a string, a number, a list or a mapping.")
