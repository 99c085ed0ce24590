"""Spec validation errors, and helpers that format values and hints for their messages."""

import difflib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from headway_workers.optimizers.hints import DENOMINATOR_OPTIONS, NAME_SUGGESTIONS, OPTION_HINTS

_MAX_PROBLEMS = 20
_MIN_FACTOR_SUGGESTION = "'min_factor', the final learning rate as a fraction of epsilon"
_ACCUMULATE_NAMES = ("gradient_accumulation_steps", "gradient_accumulation", "accumulate_grad_batches", "grad_accum")
# Inputs whose closest match by spelling is misleading: input -> (required name, suggestion).
_SUGGESTION_OVERRIDES = {
    **NAME_SUGGESTIONS,
    **dict.fromkeys(("warmup_stable_decay", "trapezoid", "trapezoidal"), ("wsd", "'wsd'")),
    **dict.fromkeys(("min_lr", "eta_min", "end_factor", "min_lr_ratio"), ("min_factor", _MIN_FACTOR_SUGGESTION)),
    **dict.fromkeys(("decay_steps", "num_decay_steps", "cooldown"), ("decay", "'decay', a fraction of the run")),
    **dict.fromkeys(("skip", "except", "exclusions"), ("exclude", "'exclude'")),
    "seed": ("seeds", "'seeds', with a list such as [3]"),
    "steps": ("updates", "'updates'"),
}
_TORCH_ONLY_OPTIONS = ("amsgrad", "centered", "initial_accumulator_value", "maximize", "foreach", "fused", "capturable")
# Hints for the argument names of torch.optim and its utilities, used where the spec's optimizer fields are expected.
TORCH_HINTS = {
    **dict.fromkeys(("beta1", "beta_1"), "Did you mean 'mu_max'? mu_max corresponds to Adam's beta1."),
    "betas": "Write torch's betas as two fields: 'mu_max' for the first, and 'beta2' for the second.",
    **OPTION_HINTS,
    **dict.fromkeys(_ACCUMULATE_NAMES, "Did you mean 'accumulate'?"),
    **dict.fromkeys(("warmup_steps", "num_warmup_steps", "warmup_ratio"), "Did you mean 'warmup'?"),
    "ema_decay": "Did you mean 'ema'?",
    **dict.fromkeys(("max_norm", "max_grad_norm"), "Did you mean 'clip_norm'?"),
    **dict.fromkeys(("lr_scheduler", "scheduler"), "Did you mean 'epsilon_schedule'?"),
    "lr_decay": "To decay the learning rate, use 'epsilon_schedule'.",
    **{name: f"The built-in optimizers do not have torch's {name} option." for name in _TORCH_ONLY_OPTIONS},
}


@dataclass(frozen=True)
class Problem:
    """A validation error in one field of a spec or request.

    Attributes:
        field: Dotted path of the field, such as `optimizer.adam.beta2`, or `spec` for the entire document.
        message: Description of the error, usually with a suggested fix.
    """

    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class SpecError(Exception):
    """Raised when a spec or an extension is invalid or exceeds a limit.

    `str(error)` has one `field: message` line per problem.

    Args:
        field: Dotted path of the first invalid field, or `spec` for the entire document.
        message: Description of the error in `field`.
        *other_problems: Errors in other fields.

    Attributes:
        problems: The reported errors, as a non-empty list of `Problem`. Validation stops after 20 errors.
    """

    def __init__(self, field: str, message: str, *other_problems: Problem) -> None:
        self.problems = [Problem(field, message), *other_problems]
        super().__init__("\n".join(map(str, self.problems)))


class ErrorCollector:
    """Accumulates the errors of multiple fields and raises them as one `SpecError`."""

    def __init__(self) -> None:
        self._problems: list[Problem] = []

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record and suppress a `SpecError` from the body. Raise all errors once the limit is reached."""
        try:
            yield
        except SpecError as error:
            self._problems.extend(error.problems)
            if len(self._problems) >= _MAX_PROBLEMS:
                self.raise_collected()

    def raise_collected(self) -> None:
        """Raise the recorded errors, if there are any."""
        if self._problems:
            first, *rest = self._problems[:_MAX_PROBLEMS]
            raise SpecError(first.field, first.message, *rest)


def format_value(value: object) -> str:
    """Format user input for an error message, truncated and with control characters escaped."""
    text = repr(value) if isinstance(value, str) else json.dumps(value, default=str)
    return text if len(text) <= 60 else text[:57] + "..."


def format_numbers(numbers: Sequence[float]) -> str:
    """Format sorted `numbers` as a list or, if there are more than six, as a range."""
    return ", ".join(map(str, numbers)) if len(numbers) <= 6 else f"{numbers[0]} to {numbers[-1]}"


def _get_torch_hint(unknown_name: str, names: list[str]) -> str | None:
    if "mu_max" not in names:
        return None
    if unknown_name != "eps":
        return TORCH_HINTS.get(unknown_name)
    if fields := [f"'{name}'" for name in DENOMINATOR_OPTIONS if name in names]:
        return f"Did you mean {' or '.join(fields)}? That field is torch's eps; 'epsilon' is the learning rate."
    return "This optimizer has no eps; 'epsilon' is the learning rate."


def suggest_name(unknown_name: str, names: Iterable[str]) -> str:
    """Return a hint that suggests the closest match in `names`, or lists `names` if there is no close match."""
    names = list(names)
    required_name, suggestion = _SUGGESTION_OVERRIDES.get(unknown_name.lower().replace("-", "_"), (None, None))
    if required_name in names:
        return f"Did you mean {suggestion}?"
    if hint := _get_torch_hint(unknown_name.lower().replace("-", "_"), names):
        return hint
    if matches := difflib.get_close_matches(unknown_name[:100].lower(), names, n=1, cutoff=0.66):
        return f"Did you mean '{matches[0]}'?"
    return f"Use one of: {', '.join(names)}." if names else "This entry has no options."
