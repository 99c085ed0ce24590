"""Parses the spec field `target`, which adds the metric `updates_to_target`."""

from dataclasses import asdict, dataclass
from typing import Any

from headway_spaces.errors import SpecError
from headway_spaces.spec.validators import parse_mapping, parse_scalar
from headway_workers.options import Option

UPDATES_TO_TARGET = "updates_to_target"
TARGET_OPTIONS = {
    option.name: option
    for option in (
        Option("value", float, None, "the metric value that a run must reach"),
        Option("metric", str, None, "the metric that is compared with the value", ge=1, le=200),
        Option("goal", str, None, "optimization direction of that metric", choices=("minimize", "maximize")),
    )
}


@dataclass(frozen=True)
class Target:
    """A threshold on the curve of `metric`. Planning resolves `metric` and `goal` if they are None."""

    value: float
    metric: str | None = None
    goal: str | None = None

    def to_document(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def parse_target(raw: Any) -> Target:
    """Parse a number, or a mapping with the keys of `TARGET_OPTIONS`."""
    if not isinstance(raw, dict):
        return Target(parse_scalar("target", raw, TARGET_OPTIONS["value"]))
    values = parse_mapping("target", raw, TARGET_OPTIONS)
    if "value" not in values:
        raise SpecError("target", "the mapping has no 'value'. Example: {value: 0.9, metric: val_accuracy}.")
    return Target(**{key: parse_scalar(f"target.{key}", value, TARGET_OPTIONS[key]) for key, value in values.items()})
