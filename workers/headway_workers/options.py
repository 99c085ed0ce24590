"""Option declarations for the components of a spec: benchmarks, optimizers, schedules and initializers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_UPDATES = 10**9


@dataclass(frozen=True)
class Option:
    """One value that a spec can set. With `is_list`, the value is a list, and only a list of lists is an axis."""

    name: str
    value_type: type
    default: Any
    help: str
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None
    choices: tuple[str, ...] = ()
    is_list: bool = False
    nullable: bool = False


@dataclass(frozen=True, kw_only=True)
class ComponentDefinition:
    """A component that a spec selects by name, and its options."""

    name: str
    summary: str
    options: tuple[Option, ...] = ()

    def build_config(self, **options: Any) -> "ComponentConfig":
        """Return this component's config, with defaults for the options that `options` omits."""
        return ComponentConfig(self.name, {option.name: option.default for option in self.options} | options)


@dataclass(frozen=True)
class ComponentConfig:
    """A component's name, with a value for each of its options."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
