"""Adam, AdamW, RMSprop and Adagrad, with the rules and defaults of `torch.optim`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headway_workers.optimizers.base import MOMENTUM_FIELDS, FirstOrderRule, Hyperparams, Optimizer, State
from headway_workers.options import Option

if TYPE_CHECKING:
    from torch import Tensor


class Adam(FirstOrderRule):
    """m <- mu m + (1 - mu) g;  s <- beta2 s + (1 - beta2) g^2;  theta <- theta - epsilon m' / (sqrt(s') + adam_eps).

    m' = m / (1 - mu^(t + 1)) and s' = s / (1 - beta2^(t + 1)) (Kingma and Ba, 2015).
    """

    name = "adam"
    slots = ("m", "s")

    def compute_coefficients(self, hyperparams: Hyperparams) -> Hyperparams:
        return self.compute_adam_coefficients(hyperparams)

    def compute_adam_coefficients(self, hyperparams: Hyperparams) -> Hyperparams:
        correction = (1 - hyperparams["beta2"] ** (hyperparams["t"] + 1)) ** 0.5
        step_size = hyperparams["epsilon"] * correction / (1 - hyperparams["mu"] ** (hyperparams["t"] + 1))
        gains = {"m_gain": 1 - hyperparams["mu"], "s_gain": 1 - hyperparams["beta2"]}
        return {**hyperparams, **gains, "step_size": step_size, "scaled_eps": hyperparams["adam_eps"] * correction}

    def apply_update(self, theta: Tensor, g: Tensor, state: State, coefficients: Hyperparams) -> None:
        m = state["m"].lerp_(g, coefficients["m_gain"])
        s = state["s"].lerp_(g.square_(), coefficients["s_gain"])
        direction = s.sqrt().add_(coefficients["scaled_eps"]).reciprocal_().mul_(m)
        theta.addcmul_(direction, coefficients["step_size"], value=-1)


class AdamW(Adam):
    """Adam, after theta <- (1 - epsilon wd) theta (Loshchilov and Hutter, 2019)."""

    name = "adamw"

    def apply_weight_decay(
        self, theta: Tensor, point: Tensor, g: Tensor, weight_decay: Tensor, coefficients: Hyperparams
    ) -> None:
        theta.mul_(1 - coefficients["epsilon"] * weight_decay)


class RMSprop(FirstOrderRule):
    """s <- alpha s + (1 - alpha) g^2;  b <- mu b + g / (sqrt(s) + rmsprop_eps);  theta <- theta - epsilon b."""

    name = "rmsprop"
    slots = ("s", "b")

    def apply_update(self, theta: Tensor, g: Tensor, state: State, coefficients: Hyperparams) -> None:
        s = state["s"].lerp_(g.square(), 1 - coefficients["alpha"])
        b = state["b"].mul_(coefficients["mu"]).addcdiv_(g, s.sqrt().add_(coefficients["rmsprop_eps"]))
        theta.addcmul_(b, coefficients["epsilon"], value=-1)


class Adagrad(FirstOrderRule):
    """s <- s + g^2;  theta <- theta - epsilon g / (sqrt(s) + adagrad_eps)  (Duchi et al., 2011)."""

    name = "adagrad"
    slots = ("s",)

    def apply_update(self, theta: Tensor, g: Tensor, state: State, coefficients: Hyperparams) -> None:
        s = state["s"].addcmul_(g, g)
        theta.addcmul_(g.div_(s.sqrt().add_(coefficients["adagrad_eps"])), coefficients["epsilon"], value=-1)


def _build_eps_option(name: str, default: float) -> Option:
    return Option(name, float, default, "added to the denominator", gt=0)


def _define_adaptive(rule: FirstOrderRule, summary: str, options: tuple[Option, ...], **defaults: Any) -> Optimizer:
    return Optimizer(
        name=rule.name,
        summary=summary,
        options=options,
        rule=rule,
        family="adaptive",
        ignored_fields=MOMENTUM_FIELDS - defaults.keys(),
        defaults=defaults,
        incomparable_fields=frozenset({"epsilon", "mu_max"}),
    )


_BETA2_OPTION = Option("beta2", float, 0.999, "decay of the second moment", ge=0, lt=1)
ADAM_OPTIONS = (_BETA2_OPTION, _build_eps_option("adam_eps", 1e-8))
_ALPHA_OPTION = Option("alpha", float, 0.99, "decay of the second moment", ge=0, lt=1)
_RMSPROP_OPTIONS = (_ALPHA_OPTION, _build_eps_option("rmsprop_eps", 1e-8))

OPTIMIZERS = (
    _define_adaptive(Adam(), "Adam; mu_max is beta 1", ADAM_OPTIONS, epsilon=[1e-3], mu_max=[0.9]),
    _define_adaptive(
        AdamW(), "Adam with decoupled decay", ADAM_OPTIONS, epsilon=[1e-3], mu_max=[0.9], weight_decay=[0.01]
    ),
    _define_adaptive(RMSprop(), "RMSprop, with momentum", _RMSPROP_OPTIONS, epsilon=[1e-2], mu_max=[0.0]),
    _define_adaptive(Adagrad(), "Adagrad", (_build_eps_option("adagrad_eps", 1e-10),), epsilon=[1e-2]),
)
