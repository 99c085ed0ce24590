"""Lion, with the rule and the defaults of `lion_pytorch`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headway_workers.optimizers.base import MOMENTUM_FIELDS, FirstOrderRule, Optimizer
from headway_workers.options import Option

if TYPE_CHECKING:
    from torch import Tensor

    from headway_workers.optimizers.base import Hyperparams, State


class Lion(FirstOrderRule):
    """theta <- (1 - epsilon wd) theta - epsilon sign(mu m + (1 - mu) g);  m <- beta2 m + (1 - beta2) g.

    See Chen et al. (2023).
    """

    name = "lion"
    slots = ("m",)

    def apply_weight_decay(
        self, theta: Tensor, point: Tensor, g: Tensor, weight_decay: Tensor, coefficients: Hyperparams
    ) -> None:
        theta.mul_(1 - coefficients["epsilon"] * weight_decay)

    def apply_update(self, theta: Tensor, g: Tensor, state: State, coefficients: Hyperparams) -> None:
        direction = state["m"].lerp(g, 1 - coefficients["mu"]).sign_()
        theta.addcmul_(direction, coefficients["epsilon"], value=-1)
        state["m"].lerp_(g, 1 - coefficients["beta2"])


OPTIMIZERS = (
    Optimizer(
        name=Lion.name,
        summary="Lion, a sign update with decoupled decay; mu_max is beta 1",
        options=(Option("beta2", float, 0.99, "decay of the moving average of the gradient", ge=0, lt=1),),
        rule=Lion(),
        family="lion",
        ignored_fields=MOMENTUM_FIELDS - {"mu_max"},
        defaults={"epsilon": [1e-4], "mu_max": [0.9]},
        incomparable_fields=frozenset({"epsilon"}),
    ),
)
