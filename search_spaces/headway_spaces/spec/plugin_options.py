"""Makes the options of optimizer plug-ins available as top-level fields."""

from collections.abc import Iterable

from headway_spaces.errors import SpecError
from headway_spaces.spec.fields import ALIASES, FIELDS, find_field_name
from headway_workers.optimizers.base import Optimizer
from headway_workers.optimizers.user_defined import PLUGIN_RULE
from headway_workers.options import Option

_PARAMETER_NAMES = {"epsilon": "lr", "mu_max": "momentum", "weight_decay": "weight_decay"}  # by spec field
_SHADOWABLE_ALIASES = {"beta"}  # a common option name; in a spec with such a plug-in, it refers to the option


def collect_plugin_options(optimizers: Iterable[Optimizer], reserved_names: Iterable[str]) -> dict[str, list[Option]]:
    """Return the declarations of each option name of the plug-ins in `optimizers`, any built-in declaration last.

    Raise `SpecError` if an option has one of `reserved_names` or the name of an alias.
    """
    reserved_names = [*reserved_names, *(ALIASES.keys() - _SHADOWABLE_ALIASES)]
    options: dict[str, list[Option]] = {}
    for optimizer in (optimizer for optimizer in optimizers if optimizer.rule is PLUGIN_RULE):
        for option in optimizer.options:
            if field := find_field_name(option.name, reserved_names):
                raise _build_collision_error(optimizer.name, option.name, ALIASES.get(field, field))
            options.setdefault(option.name, []).append(option)
    return {
        name: [*declarations, FIELDS[name]] if name in FIELDS else declarations
        for name, declarations in options.items()
    }


def _build_collision_error(optimizer_name: str, option_name: str, field: str) -> SpecError:
    cause = f"the parameter {option_name} of {optimizer_name} collides with the spec field {field}."
    hint = f" To receive the value of {field}, name it {_PARAMETER_NAMES[field]}." if field in _PARAMETER_NAMES else ""
    return SpecError(f"optimizer.{optimizer_name}", f"{cause} Rename the parameter.{hint}")
