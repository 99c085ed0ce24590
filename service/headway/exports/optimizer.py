"""Exports a run's optimizer as a Python file that depends only on torch and embeds the update rule's source."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

from headway.errors import Conflict
from headway.reports.templating import TEMPLATES
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.configs import RunHyperparameters, Workload
from headway_workers.optimizers import RULES
from headway_workers.optimizers.base import FirstOrderRule
from headway_workers.schedules import LOW_MOMENTUM


def _strip_annotations(definition: ast.stmt) -> str:
    class AnnotationStripper(ast.NodeTransformer):
        def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
            return ast.copy_location(ast.Assign([node.target], node.value or ast.Constant(None)), node)

    for node in ast.walk(AnnotationStripper().visit(definition)):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(definition)


def _get_method_source(method: Callable[..., Any]) -> str:
    return _strip_annotations(ast.parse(textwrap.dedent(inspect.getsource(method))).body[0])


def _read_optimizer_class_sources() -> list[str]:
    """Read the reference backend's optimizer as text, to avoid importing torch."""
    module = ast.parse(files("headway_workers.core").joinpath("rule_optimizer.py").read_text())
    return [_strip_annotations(node) for node in module.body if isinstance(node, ast.ClassDef)]


def _format_arguments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _describe_loss_reduction(workload: Workload) -> str:
    reduction = workload.benchmark.options.get("reduction") if workload.benchmark.name in BENCHMARKS else None
    if reduction == "step-mean":
        return "sum over the batch of the mean over the scored steps"
    return f"{'sum' if reduction == 'sum' else 'mean'} over the batch"


def find_unexportable_reason(workload: Workload, hyperparameters: RunHyperparameters) -> str | None:
    """Return the error message for a run whose optimizer cannot be exported, or None if it can."""
    if not RULES[workload.rule.name].is_first_order:
        return f"Cannot export {workload.rule.name!r} as a torch.optim.Optimizer: Hessian-free updates need curvature."
    if workload.is_trial:
        subject = f"the trial {workload.benchmark.name!r}"
    elif hyperparameters.optimizer:
        subject = f"the plug-in optimizer {hyperparameters.optimizer.name!r}"
    elif hyperparameters.rate.is_plugin:
        subject = f"the plug-in schedule {hyperparameters.rate.schedule.name!r}"
    else:
        return None
    return f"Cannot export {subject}, which is your own code. Call it with the values that `headway result` lists."


def render_optimizer_file(workload: Workload, hyperparameters: RunHyperparameters, metadata: Mapping[str, Any]) -> str:
    """Return the source of the file, with `metadata` as its `RUN`. Raise `Conflict` if it cannot be exported."""
    if reason := find_unexportable_reason(workload, hyperparameters):
        raise Conflict(reason)
    rule, updates = RULES[workload.rule.name], workload.updates
    momentum, lr = hyperparameters.momentum, hyperparameters.rate
    assert isinstance(rule, FirstOrderRule)
    rule_classes = [cls for cls in type(rule).__mro__ if issubclass(cls, FirstOrderRule) and cls is not FirstOrderRule]
    return TEMPLATES.get_template("optimizer.py.jinja").render(
        metadata={repr(name): repr(value) for name, value in metadata.items()},
        workload=workload,
        hyperparameters=hyperparameters,
        rule=rule,
        rule_docstring="\n\n".join(inspect.cleandoc(cls.__doc__ or "") for cls in rule_classes),
        methods=[_get_method_source(getattr(rule, name)) for name in rule.list_method_names()],
        classes=_read_optimizer_class_sources(),
        momentum_arguments=_format_arguments(
            {"mu_max": momentum.mu_max, **momentum.schedule.options, "updates": updates}
        ),
        rate_arguments=_format_arguments({"epsilon": lr.epsilon, **lr.schedule.options, "updates": updates}),
        rate_formula=lr.formula,
        low_momentum=LOW_MOMENTUM,
        constants=repr(dict(hyperparameters.constants)),
        loss_reduction=_describe_loss_reduction(workload),
    )
