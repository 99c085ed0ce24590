"""Small stacks of MLPs, and their oracle: float64 autograd with the optimizers' formulas, one run at a time."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
from torch import nn
from torch.nn import functional

from headway_workers.configs import DatasetInfo, Evaluation, ModelProfile, RunHyperparameters, Workload
from headway_workers.core import losses
from headway_workers.core.context import TrainingContext
from headway_workers.core.steppers import build_stepper
from headway_workers.core.steppers.base import Schedule, StackState
from headway_workers.core.task import Task
from headway_workers.optimizers import RULES
from headway_workers.options import ComponentConfig
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

LOSS_SCALE = 1.5
LOSSES = {
    "logistic": (losses.LogisticCrossEntropy(), functional.binary_cross_entropy_with_logits),
    "squared": (losses.SquaredError(), functional.mse_loss),
    "softmax": (losses.CrossEntropy(), functional.cross_entropy),
}
# The constants of a rule, which alternate between the runs of a stack.
RULE_CONSTANTS = {
    "momentum": [{"lookahead": 1.0}, {}],
    "torch-sgd": [{"nesterov": 1.0, "dampening": 0.0}, {"nesterov": 0.0, "dampening": 0.3}],
    "adam": [{"beta2": 0.99, "adam_eps": 1e-3}, {"beta2": 0.4, "adam_eps": 1e-2}],
    "adamw": [{"beta2": 0.99, "adam_eps": 1e-3}],
    "rmsprop": [{"alpha": 0.9, "rmsprop_eps": 1e-2}],
    "adagrad": [{"adagrad_eps": 1e-2}],
    "lion": [{"beta2": 0.8}],
    "muon": [{"nesterov": 1.0, "adam_beta1": 0.9, "beta2": 0.99, "adam_eps": 1e-3, "adam_rate_ratio": 1.0}],
}
ELEMENTWISE_RULES = [name for name, rule in RULES.items() if hasattr(rule, "slots") and not rule.matrix_slots]


def apply_plain_update(rule, theta, g, point, slots, t, mu, epsilon, decay, constants):
    """Return the next theta and slots of one parameter, given the gradient `g` at `point`."""
    if rule in ("adamw", "lion"):
        theta = theta * (1 - epsilon * decay)
    else:
        g = g + decay * point
    match rule:
        case "momentum":
            v = mu * slots["v"] - epsilon * g
            return theta + v, {"v": v}
        case "torch-sgd":
            b = mu * slots["b"] + (1 - constants["dampening"]) * g if t else g
            return theta - epsilon * (g + mu * b if constants["nesterov"] else b), {"b": b}
        case "adam" | "adamw":
            beta2 = constants["beta2"]
            m, s = mu * slots["m"] + (1 - mu) * g, beta2 * slots["s"] + (1 - beta2) * g**2
            denominator = (s / (1 - beta2 ** (t + 1))).sqrt() + constants["adam_eps"]
            return theta - epsilon * m / (1 - mu ** (t + 1)) / denominator, {"m": m, "s": s}
        case "rmsprop":
            s = constants["alpha"] * slots["s"] + (1 - constants["alpha"]) * g**2
            b = mu * slots["b"] + g / (s.sqrt() + constants["rmsprop_eps"])
            return theta - epsilon * b, {"s": s, "b": b}
        case "adagrad":
            s = slots["s"] + g**2
            return theta - epsilon * g / (s.sqrt() + constants["adagrad_eps"]), {"s": s}
        case "lion":
            m = constants["beta2"] * slots["m"] + (1 - constants["beta2"]) * g
            return theta - epsilon * (mu * slots["m"] + (1 - mu) * g).sign(), {"m": m}
    raise ValueError(f"The oracle has no rule {rule!r}.")


def build_model(layers):
    model, width = nn.Sequential(), layers[0]
    for item in layers[1:]:
        model.append(nn.Linear(width, item) if isinstance(item, int) else item())
        width = item if isinstance(item, int) else width
    return model


def build_groups(group_scales, model):
    scales = {p: group_scales.get(name, (1, 1)) for name, p in model.named_parameters()}
    return [{"params": [p], "lr_scale": rate, "weight_decay_scale": decay} for p, (rate, decay) in scales.items()]


@dataclass
class DenseStack:
    """`layers` holds widths, and a module class after each width that has an activation function."""

    layers: tuple = (5, 3, nn.Sigmoid, 4)
    rule: str = "momentum"
    loss: str = "squared"
    seeds: tuple = (0, 1)  # of each run
    batch_size: int = 7
    weight_decay: float = 0.1
    clip_norm: float | None = None
    device: str = "cpu"
    group_scales: dict = field(default_factory=dict)  # (lr_scale, weight_decay_scale) by parameter name
    workload_fields: dict = field(default_factory=dict)

    def __post_init__(self):
        generator, constants = torch.Generator().manual_seed(0), RULE_CONSTANTS[self.rule]
        sample_count = 4 * self.batch_size
        inputs = torch.rand(sample_count, self.layers[0], generator=generator)
        targets = torch.rand(sample_count, self.layers[-1], generator=generator)
        task = Task(
            partial(build_model, self.layers),
            LOSSES[self.loss][0],
            (inputs, targets.argmax(1) if self.loss == "softmax" else targets),
            loss_scale=lambda batch_size: LOSS_SCALE,
            parameter_groups=partial(build_groups, self.group_scales),
        )
        workload = Workload(
            *(ComponentConfig("dense"), DatasetInfo("original", sample_count, 0), ModelProfile(100, 100, 100, 100)),
            *(ComponentConfig(self.rule), 1000, self.batch_size, Evaluation((), (), 0)),
            **self.workload_fields,
        )
        context = TrainingContext(task, (), workload, torch.device(self.device))
        runs = [
            RunHyperparameters(
                *(seed, MomentumSchedule(0.9), LearningRateSchedule(0.01), ComponentConfig("torch")),
                weight_decay=self.weight_decay * (1 + row % 3),
                clip_norm=self.clip_norm,
                constants=constants[row % len(constants)],
            )
            for row, seed in enumerate(self.seeds)
        ]
        self.initial_params = {
            name: torch.randn(len(runs), *p.shape, generator=generator) / p.shape[-1] ** 0.5
            for name, p in build_model(self.layers).named_parameters()
        }
        params = {name: p.to(self.device, context.dtype, copy=True) for name, p in self.initial_params.items()}
        self.state = StackState(context, runs, params, {})

    @cached_property
    def stepper(self):
        return build_stepper(RULES[self.rule], self.state)

    @staticmethod
    def get_hyperparameters(row, t):
        """Return mu and epsilon, which differ between runs and between updates."""
        return 0.9 - 0.25 * ((row + t) % 3), 0.2 / (1 + row % 4 + t)

    def iter_updates(self, update_count):
        """Yield the schedule and the draws of each update."""
        for t, draws in enumerate(self.state.draw_updates(0, update_count)):
            values = zip(*(self.get_hyperparameters(row, t) for row in range(len(self.seeds))), strict=True)
            t_column = torch.full((1, 1), t, dtype=torch.float64, device=self.device)
            yield Schedule(*map(self.state.build_column, values), t_column), draws

    def _train_plain_run(self, row, update_count):
        model, run = build_model(self.layers), self.state.runs[row]
        thetas = {name: p[row].double() for name, p in self.initial_params.items()}
        slots = {name: dict.fromkeys(RULES[self.rule].slots, 0.0) for name in thetas}
        for t in range(update_count):
            mu, epsilon = self.get_hyperparameters(row, t)
            inputs, targets = (tensor.cpu() for tensor in self.state.context.data.load_batch(run.seed, t))
            points = {
                name: (theta + mu * slots[name]["v"] if "lookahead" in run.constants else theta + 0).requires_grad_()
                for name, theta in thetas.items()
            }
            outputs = torch.func.functional_call(model, points, inputs.double())
            loss = LOSSES[self.loss][1](outputs, targets.double() if targets.ndim > 1 else targets, reduction="sum")
            (loss * LOSS_SCALE / self.batch_size).backward()
            for name, point in points.items():
                lr_scale, decay_scale = self.group_scales.get(name, (1, 1))
                arguments = (t, mu, epsilon * lr_scale, run.weight_decay * decay_scale * (point.ndim > 1))
                thetas[name], slots[name] = apply_plain_update(
                    self.rule, thetas[name], point.grad, point.detach(), slots[name], *arguments, run.constants
                )
        return thetas, slots

    def measure_error(self, update_count):
        """Return the largest relative error of any run's slot or change in a parameter, after `update_count`."""
        errors = []
        for row in range(len(self.seeds)):
            thetas, slots = self._train_plain_run(row, update_count)
            for name, theta in thetas.items():
                start = self.initial_params[name][row].double()
                pairs = [(self.state.params[name][row].cpu() - start, theta - start)]
                pairs += [(self.stepper.state[f"{slot}/{name}"][row].cpu(), x) for slot, x in slots[name].items()]
                errors += [(actual.view_as(expected) - expected).norm() / expected.norm() for actual, expected in pairs]
        return float(torch.stack(errors).max())
