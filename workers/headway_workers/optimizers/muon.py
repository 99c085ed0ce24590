"""Muon for the hidden matrices of a model, with AdamW for its other parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headway_workers.optimizers.adaptive import ADAM_OPTIONS, AdamW
from headway_workers.optimizers.base import MOMENTUM_FIELDS, Optimizer, RuleSettings
from headway_workers.options import Option
from headway_workers.schedules import MomentumSchedule

if TYPE_CHECKING:
    from torch import Tensor, nn

    from headway_workers.optimizers.base import Hyperparams, State


class Muon(AdamW):
    """m <- mu m + (1 - mu) g;  theta <- (1 - epsilon wd) theta - epsilon sqrt(max(1, rows / columns)) NS(u).

    u is mu m + (1 - mu) g if nesterov, and otherwise m. NS is five Newton-Schulz iterations (Jordan et al., 2024).
    Only hidden matrices take this update. The other parameters take AdamW's, with mu = adam_beta1, and with epsilon
    multiplied by adam_rate_ratio.
    """

    name = "muon"
    matrix_slots = ("m",)

    def find_hidden_matrices(self, model: nn.Module) -> set[nn.Parameter]:
        """Return the matrices and convolution kernels outside embeddings, normalizations and the output layer."""
        excluded_parameters: set[nn.Parameter] = set()
        output_parameters: set[nn.Parameter] = set()
        for module in model.modules():
            # A TorchScript module has its class name in `original_name`.
            class_names = {getattr(module, "original_name", ""), *(cls.__name__ for cls in type(module).__mro__)}
            if class_names & {"Embedding", "EmbeddingBag", "LayerNorm", "RMSNorm"}:
                excluded_parameters.update(module.parameters())
            elif class_names & {"Linear", "Conv1d", "Conv2d", "Conv3d", "_ConvNd"}:
                output_parameters = set(module.parameters())
            excluded_parameters.update(p for name, p in module.named_parameters(recurse=False) if "emb" in name)
        matrices = {p for p in model.parameters() if p.ndim > 1 and 1 < len(p) < p.numel() and not p.is_complex()}
        return matrices - excluded_parameters - output_parameters

    def compute_coefficients(self, hyperparams: Hyperparams) -> Hyperparams:
        mu, epsilon = hyperparams["mu"], hyperparams["epsilon"]
        adam_hyperparams = {"mu": hyperparams["adam_beta1"], "epsilon": epsilon * hyperparams["adam_rate_ratio"]}
        gradient_weight = hyperparams["nesterov"] * (1 - mu)
        matrix_coefficients = {"matrix_epsilon": epsilon, "matrix_gain": 1 - mu, "gradient_weight": gradient_weight}
        return {**self.compute_adam_coefficients({**hyperparams, **adam_hyperparams}), **matrix_coefficients}

    def apply_matrix_update(
        self, theta: Tensor, g: Tensor, state: State, weight_decay: Tensor, coefficients: Hyperparams
    ) -> None:
        m = state["m"].lerp_(g, coefficients["matrix_gain"])
        direction = self.orthogonalize_matrices(m.lerp(g, coefficients["gradient_weight"]).flatten(2))
        step_size = coefficients["matrix_epsilon"] * max(1, direction.shape[1] / direction.shape[2]) ** 0.5
        theta.mul_(1 - coefficients["matrix_epsilon"] * weight_decay).sub_(direction.reshape_as(theta) * step_size)

    def orthogonalize_matrices(self, matrices: Tensor) -> Tensor:
        """Return `matrices` [run, row, column] with singular values near 1, computed in float32 or float64."""
        is_transposed = matrices.shape[1] > matrices.shape[2]
        x = matrices.mT if is_transposed else matrices
        x = x.float() if x.element_size() < 4 else x
        x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
        for _ in range(5):
            gram = x @ x.mT
            x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
        return x.mT if is_transposed else x


def _build_settings(momentum: MomentumSchedule, options: Mapping[str, Any]) -> RuleSettings:
    constants = {name: float(options[name]) for name in ("nesterov", "adam_beta1", "beta2", "adam_eps")}
    return RuleSettings(momentum, constants | {"adam_rate_ratio": options["adam_lr"] / options["epsilon"]})


OPTIMIZERS = (
    Optimizer(
        name=Muon.name,
        summary="Muon on the hidden matrices, and AdamW at adam_lr on the other parameters",
        options=(
            Option("adam_lr", float, 3e-4, "learning rate of the parameters that are not hidden matrices", gt=0),
            Option("nesterov", bool, True, "torch's variant of Nesterov momentum"),
            Option("adam_beta1", float, 0.9, "beta 1 of the parameters that are not hidden matrices", ge=0, lt=1),
            *ADAM_OPTIONS,
        ),
        rule=Muon(),
        family="muon",
        ignored_fields=MOMENTUM_FIELDS - {"mu_max"},
        defaults={"epsilon": [0.02], "mu_max": [0.95]},
        incomparable_fields=frozenset({"epsilon"}),
        settings_fields=("epsilon",),
        build_settings=_build_settings,
    ),
)
