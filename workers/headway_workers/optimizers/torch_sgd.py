"""`torch.optim.SGD`, whose momentum buffer excludes the learning rate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headway_workers.optimizers.base import MOMENTUM_FIELDS, FirstOrderRule, Optimizer, RuleSettings
from headway_workers.options import Option
from headway_workers.schedules import MomentumSchedule

if TYPE_CHECKING:
    from torch import Tensor

    from headway_workers.optimizers.base import Hyperparams, State


class TorchSgd(FirstOrderRule):
    """b <- mu b + (1 - dampening) g;  theta <- theta - epsilon (g + mu b if nesterov else b).

    As in torch, dampening applies neither to the first update nor where mu is 0.
    """

    name = "torch-sgd"
    slots = ("b",)

    def compute_coefficients(self, hyperparams: Hyperparams) -> Hyperparams:
        gain = 1 - hyperparams["dampening"] * (hyperparams["t"] > 0) * (hyperparams["mu"] > 0)
        buffer_rate = hyperparams["epsilon"] * (1 + hyperparams["nesterov"] * (hyperparams["mu"] - 1))
        gradient_rate = hyperparams["epsilon"] * hyperparams["nesterov"]
        return {**hyperparams, "gain": gain, "buffer_rate": buffer_rate, "gradient_rate": gradient_rate}

    def apply_update(self, theta: Tensor, g: Tensor, state: State, coefficients: Hyperparams) -> None:
        b = state["b"].mul_(coefficients["mu"]).addcmul_(g, coefficients["gain"])
        theta.addcmul_(b, coefficients["buffer_rate"], value=-1).addcmul_(g, coefficients["gradient_rate"], value=-1)


def _build_settings(momentum: MomentumSchedule, options: Mapping[str, Any]) -> RuleSettings:
    return RuleSettings(momentum, {name: float(value) for name, value in options.items()})


OPTIMIZERS = (
    Optimizer(
        name=TorchSgd.name,
        summary="torch.optim.SGD; mu_max is its momentum",
        options=(
            Option("nesterov", bool, False, "torch's variant of Nesterov momentum"),
            Option("dampening", float, 0.0, "the fraction of each gradient that the buffer omits", ge=0, le=1),
        ),
        rule=TorchSgd(),
        family="sgd",
        ignored_fields=MOMENTUM_FIELDS - {"mu_max"},
        build_settings=_build_settings,
    ),
)
