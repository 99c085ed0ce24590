"""Generates Triton source from the elementwise methods of an update rule or a loss, by calling them on symbols.

The source depends only on the rule or the loss, so Triton's disk cache holds one binary for all stacks.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from headway_workers.core.losses import Loss
from headway_workers.optimizers.base import FirstOrderRule

# The Triton expression of each tensor method. {0} is the tensor, and {scale} is the argument `value` or `alpha`.
_TEMPLATES = {
    "add": "{0} + {scale}{1}",
    "sub": "{0} - {scale}{1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "addcmul": "{0} + {scale}{1} * {2}",
    "addcdiv": "{0} + {scale}{1} / {2}",
    "lerp": "tl.where({2} < 0.5, {0} + {2} * ({1} - {0}), {1} - ({1} - {0}) * (1 - {2}))",  # exact at 0 and 1
    "square": "{0} * {0}",
    "sqrt": "tl.sqrt({0})",
    "reciprocal": "1 / {0}",
    "sigmoid": "tl.sigmoid({0})",
    "sign": "tl.where({0} > 0, 1.0, tl.where({0} < 0, -1.0, 0.0))",
}


class UntraceableError(AttributeError):
    """The traced method uses a tensor operation that has no elementwise template."""


class _Symbol:
    """A tensor operand whose operations append assignments to `lines`. An in-place method rebinds `name`."""

    def __init__(self, lines: list[str], expression: str) -> None:
        self._lines, self.name = lines, f"x{len(lines)}"
        lines.append(f"{self.name} = {expression}")

    def __str__(self) -> str:
        return self.name

    def __getattr__(self, method_name: str) -> Callable[..., "_Symbol"]:
        template = _TEMPLATES.get(method_name.removesuffix("_"))
        if template is None:
            raise UntraceableError(f"Tensor.{method_name} has no elementwise Triton template")

        def record_call(*operands: object, value: float = 1, alpha: float = 1) -> _Symbol:
            scale = "" if value * alpha == 1 else f"{value * alpha} * "
            result = _Symbol(self._lines, template.format(self, *operands, scale=scale))
            if not method_name.endswith("_"):
                return result
            self.name = result.name
            return self

        return record_call

    def __mul__(self, other: object) -> "_Symbol":
        return self.mul(other)

    def __rsub__(self, other: object) -> "_Symbol":
        return _Symbol(self._lines, f"{other} - {self}")


class _Coefficients(dict[str, Any]):
    """Loads each coefficient on first access, so the keys are those that the rule reads, in order."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines

    def __missing__(self, name: str) -> _Symbol:
        self[name] = _Symbol(self._lines, f"tl.load(coefficients[{len(self)}] + run)")
        return self[name]


@dataclass(frozen=True)
class RuleEpilogue:
    """The source of a function that applies a rule to a tile of the gradient."""

    source: str
    coefficient_names: tuple[str, ...]  # of the pointers in its argument `coefficients`


def _format_function(parameters: str, lines: Iterable[str]) -> str:
    return "\n    ".join([f"def epilogue({parameters}):", *lines]) + "\n"


def has_lookahead(rule: FirstOrderRule) -> bool:
    """Return whether any run of `rule` can take its gradient at a point other than theta."""
    return type(rule).get_lookahead is not FirstOrderRule.get_lookahead


def trace_rule(rule: FirstOrderRule) -> RuleEpilogue:
    """Return the epilogue that applies weight decay and the update. `tensors` points to theta and `rule.slots`."""
    lines: list[str] = []
    addresses = [f"tensors[{index}] + start + offsets" for index in range(1 + len(rule.slots))]
    tensors: list[Any] = [_Symbol(lines, f"tl.load({address}, mask)") for address in addresses]
    g: Any = _Symbol(lines, "gradient")
    theta, state, coefficients = tensors[0], dict(zip(rule.slots, tensors[1:], strict=True)), _Coefficients(lines)
    point = theta.addcmul(*rule.get_lookahead(state, coefficients)) if has_lookahead(rule) else theta
    rule.apply_weight_decay(theta, point, g, coefficients["weight_decay"], coefficients)
    rule.apply_update(theta, g, state, coefficients)
    lines += [f"tl.store({address}, {tensor}, mask)" for address, tensor in zip(addresses, tensors, strict=True)]
    source = _format_function("gradient, tensors, start, offsets, mask, coefficients, run", lines)
    return RuleEpilogue(source, tuple(coefficients))


def trace_loss_gradient(loss: Loss) -> str | None:
    """Return the source of `loss.compute_gradient` on a tile, or None if that method is not elementwise."""
    lines: list[str] = []
    operands: list[Any] = [_Symbol(lines, "outputs"), _Symbol(lines, "targets")]
    try:
        gradient = loss.compute_gradient(*operands)
    except (UntraceableError, TypeError):  # a function of `torch` raises TypeError for a symbol
        return None
    return _format_function("outputs, targets", [*lines, f"return {gradient}"])
