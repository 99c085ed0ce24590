"""SGD, classical momentum, Nesterov's accelerated gradient and the heavy ball, which share one update rule."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from headway_workers.optimizers.base import MOMENTUM_FIELDS, FirstOrderRule, Optimizer, RuleSettings
from headway_workers.options import ComponentConfig, Option
from headway_workers.schedules import DESCENDING, MomentumSchedule

if TYPE_CHECKING:
    from torch import Tensor

    from headway_workers.optimizers.base import Hyperparams, State


class MomentumRule(FirstOrderRule):
    """v <- mu v - epsilon grad f(theta + lookahead mu v);  theta <- theta + v  (Sutskever et al., 2013).

    `lookahead` is 1 for NAG and 0 for CM. Unlike in `torch.optim.SGD`, the velocity includes the learning rate,
    and theta is never the look-ahead point.
    """

    name = "momentum"
    slots = ("v",)

    def compute_coefficients(self, hyperparams: Hyperparams) -> Hyperparams:
        if "lookahead" not in hyperparams:
            return hyperparams
        return {**hyperparams, "lookahead_scale": hyperparams["mu"] * hyperparams["lookahead"]}

    def get_lookahead(self, state: State, coefficients: Hyperparams) -> tuple[Tensor, Tensor]:
        return state["v"], coefficients["lookahead_scale"]

    def apply_update(self, theta: Tensor, g: Tensor, state: State, coefficients: Hyperparams) -> None:
        theta.add_(state["v"].mul_(coefficients["mu"]).addcmul_(g, coefficients["epsilon"], value=-1))


def _build_nag_settings(momentum: MomentumSchedule, options: Mapping[str, Any]) -> RuleSettings:
    return RuleSettings(momentum, {} if momentum == MomentumSchedule(0.0) else {"lookahead": 1.0})


def _build_shb_dw_settings(momentum: MomentumSchedule, options: Mapping[str, Any]) -> RuleSettings:
    return RuleSettings(MomentumSchedule(momentum.mu_max, ComponentConfig(DESCENDING.name, options)))


_RULE = MomentumRule()
_SCHEDULE_FIELDS = MOMENTUM_FIELDS - {"mu_max"}
_define_sgd_variant = partial(Optimizer, rule=_RULE, family="sgd")

OPTIMIZERS = (
    _define_sgd_variant(
        name="sgd",
        summary="stochastic gradient descent",
        ignored_fields=MOMENTUM_FIELDS,
        momentum_hint="For SGD with momentum, use cm (classical momentum) or torch-sgd (torch.optim.SGD).",
    ),
    _define_sgd_variant(name="cm", summary="classical momentum"),
    _define_sgd_variant(name="nag", summary="Nesterov's accelerated gradient", build_settings=_build_nag_settings),
    _define_sgd_variant(
        name="shb",
        summary="stochastic heavy ball: classical momentum with a constant coefficient",
        ignored_fields=_SCHEDULE_FIELDS,
    ),
    Optimizer(
        name="shb-dw",
        summary="heavy ball with descending warm-up",
        options=(
            Option("decay", float, 0.999, "momentum decay factor per update", gt=0, le=1),
            Option("floor", float, 0.9, "minimum momentum", ge=0, lt=1),
        ),
        rule=_RULE,
        family="shb-dw",
        ignored_fields=_SCHEDULE_FIELDS,
        defaults={"mu_max": [0.999]},
        incomparable_fields=frozenset({"mu_max"}),
        build_settings=_build_shb_dw_settings,
    ),
)
