"""Detects task errors that would otherwise cause wrong results or an obscure exception."""

import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from headway_workers.configs import RunHyperparameters
from headway_workers.core.backends.audit import iter_graph_nodes
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.batches import clone_tensors, concatenate_batches, copy_batch
from headway_workers.core.context import TrainingContext
from headway_workers.core.evaluation import LOSS, get_max_call_size, is_constant
from headway_workers.core.initialization import build_initialized_model
from headway_workers.core.lightning import compute_lightning_loss
from headway_workers.core.seeding import find_used_generators
from headway_workers.core.state.snapshot import StateSnapshot, format_path
from headway_workers.core.structured_evaluation import convert_metrics, has_only_ignored_labels
from headway_workers.core.task import Measure, Task
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.probe_context import TORCH_INIT, ProbeContext, load_probe_batches

_REPEAT_COUNT = 4  # a sum grows by this factor when every sample is repeated, and a mean does not


def snapshot_functions(task: Task) -> StateSnapshot:
    """Return a snapshot of the state that the task's functions refer to, so that the probe can undo its calls."""
    names = ("model", "loss", "prepare", "compute_loss", "evaluate")
    return StateSnapshot({name: getattr(task, name) for name in names}, (task, task.train, task.val, task.test))


def validate_factory(task: Task) -> list[nn.Module]:
    """Return the models of seeds 0 and 1. Raise `PluginError` unless `task.model` returns a new trainable module.

    Seed 0 is built last, since a model may be valid only until the next one is built.
    """
    other_model, model = (build_initialized_model(task.model, TORCH_INIT, seed, None) for seed in (1, 0))
    if other_model is model:
        raise PluginError("Task.model() returns the same module on each call. Construct a new module inside it.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise PluginError("Task.model() returns lazy layers. Initialize them with one forward pass inside it.")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise PluginError("Task.model() returns a module with no parameters to train. Set requires_grad on one.")
    return [model, other_model]


@contextmanager
def _reject_broadcast(name: str) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        yield
    for record in records:
        if "Using a target size" in str(record.message):
            raise PluginError(f"{name} broadcasts outputs against targets. Make their shapes equal. {record.message}")


def _describe_loss_function(task: Task) -> str:
    if task.compute_loss is compute_lightning_loss:
        return "training_step"
    return "Task.compute_loss" if task.loss is None else "Task.loss"


@torch.no_grad()
def _is_unlabeled(outputs: Any, targets: Any) -> bool:
    has_finite_outputs = all(leaf.isfinite().all() for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor))
    has_integer_targets = isinstance(targets, Tensor) and not targets.is_floating_point()
    return has_finite_outputs and has_integer_targets and is_constant(targets)


def validate_loss(context: ProbeContext, model: nn.Module) -> tuple[Tensor, Any]:
    """Run one forward pass of `context.get_initial_model()`. Return the loss and the model's outputs, if known."""
    snapshot, outputs = context.model_state, None
    if name := snapshot.find_iterator():
        raise PluginError(
            f"{name} is an iterator, whose position cannot be saved in a checkpoint. Keep an index in an attribute."
        )
    task, batch = context.task, context.data.load_batch(0, 0)
    field_name = _describe_loss_function(task)
    with _reject_broadcast(field_name):
        if task.loss is None:
            loss, is_unlabeled = task.compute_batch_metrics(model, batch)[LOSS], has_only_ignored_labels(batch)
        else:
            outputs, targets = context.call_model(model, batch[0]), batch[1]
            loss, is_unlabeled = task.loss(outputs, targets), _is_unlabeled(outputs, targets)
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        is_tensor = isinstance(loss, Tensor)
        actual = f"shape {list(loss.shape)} and requires_grad={loss.requires_grad}" if is_tensor else type(loss)
        fix = "Reduce it with .mean(), and do not call .item() or .detach() on it."
        raise PluginError(f"{field_name} must return the batch mean as a scalar with a gradient, got {actual}. {fix}")
    if not (loss.detach().isfinite() or (loss.isnan() and is_unlabeled)):
        raise PluginError(f"{field_name} is {loss.item()} before any training. Check for NaN in the data or log(0).")
    parameter_ids = set(map(id, model.parameters()))
    paths = {id(tensor): format_path(path) for path, tensor in snapshot.tensor_references}
    for node in iter_graph_nodes(loss):
        if isinstance(leaf := getattr(node, "variable", None), nn.Parameter) and id(leaf) not in parameter_ids:
            raise PluginError(
                f"{field_name} depends on {paths.get(id(leaf), 'a parameter')}, which is not in model.parameters() and "
                "would never train. Register it in the model (nn.ModuleList, nn.ModuleDict or nn.ParameterList), "
                "or freeze it with requires_grad_(False)."
            )
    return loss, outputs


@torch.no_grad()
def validate_measures(context: ProbeContext, full_task: Task) -> None:
    """Check that each metric is a scalar mean. `context` holds only a subset of the data of `full_task`."""
    task, model = context.task, context.get_initial_model().eval()
    batch, sample_count = load_probe_batches(context)[0]
    # A batch that cannot be repeated is checked only for scalar results.
    repeated_batch = concatenate_batches([(batch, sample_count)] * _REPEAT_COUNT)
    batches = [batch] if repeated_batch is None else [batch, repeated_batch]
    if task.loss is None:
        _validate_batch_metrics(task, model, batches, (LOSS, *context.workload.profile.measure_names))
        return
    outputs: list[Any] = []
    inputs = [copy_batch(batch[0]) for batch in batches]
    is_model_random = bool(find_used_generators(lambda: outputs.append(context.call_model(model, inputs[0]))))
    with suppress(Exception) if context.is_structured else nullcontext():  # the first axis may not be the sample axis
        outputs += [context.call_model(model, repeated_inputs) for repeated_inputs in inputs[1:]]
    arguments = [(output, batch[1]) for output, batch in zip(outputs, batches, strict=False)]
    for name, measure in task.get_measures().items():
        field_name = "Task.loss" if name == LOSS else f"Task.measures[{name!r}]"
        try:
            with _reject_broadcast(field_name):
                _validate_measure(field_name, measure, arguments, is_model_random)
        except ArithmeticError:  # undefined on this subset
            continue
        except ValueError:  # scikit-learn's error for an undefined value; a real error recurs on the full split
            if not context.is_structured:
                full_split = next(iter(full_task.get_splits().values()))
                full_inputs, full_targets = context.data.load_samples(full_split[: get_max_call_size(context)])
                measure(model(full_inputs.clone()), full_targets.clone())


def _validate_measure(name: str, measure: Measure, arguments: list[tuple[Any, Any]], is_model_random: bool) -> None:
    values: list[Any] = []
    used_generators = find_used_generators(lambda: values.extend(measure(*clone_tensors(pair)) for pair in arguments))
    if torch.as_tensor(values[0]).numel() != 1:
        raise PluginError(f"{name} must return a scalar, got shape {list(np.shape(values[0]))}. Return the mean.")
    _reject_sum(name, list(map(float, values)), bool(used_generators) or is_model_random)


def _validate_batch_metrics(task: Task, model: nn.Module, batches: list[Any], names: Collection[str]) -> None:
    results: list[dict[str, float]] = []

    def record_metrics(batch: Any) -> None:
        results.append(convert_metrics("Task.compute_loss", task.compute_batch_metrics(model, copy_batch(batch))))

    is_random = bool(find_used_generators(lambda: record_metrics(batches[0])))
    for repeated_batch in batches[1:]:
        with suppress(Exception):  # the first axis may not be the sample axis, although it has that length
            record_metrics(repeated_batch)
    origin = "the LightningModule" if task.compute_loss is compute_lightning_loss else "Task.compute_loss"
    for name in names:
        _reject_sum(f"{name!r} from {origin}", [result[name] for result in results if name in result], is_random)


def _reject_sum(name: str, values: list[float], is_random: bool) -> None:
    """Reject a sum, which depends on the split size. `values` are for a batch and for the repeated batch."""
    if len(values) == 2 and values[0]:
        tolerance = 0.25 if is_random and values[0] > 0 else 1e-3
        if math.isclose(values[1], _REPEAT_COUNT * values[0], rel_tol=tolerance):
            raise PluginError(f"{name} is a sum over samples. Return the mean, which is independent of the split size.")


def validate_resumption(context: TrainingContext, run: RunHyperparameters) -> None:
    """Raise `PluginError` unless a run resumed after one update matches an uninterrupted run."""
    backend = ReferenceBackend(context, [run])
    backend.run_updates(3)
    expected_weights = backend.get_weights()
    del backend
    backend = ReferenceBackend(context, [run])
    backend.run_updates(1)
    backend.evaluate(use_full_splits=True)
    checkpoint = backend.state_dict()
    del backend
    backend = ReferenceBackend(context, [run], 1, checkpoint)
    backend.run_updates(2)
    for name, tensor in backend.get_weights().items():
        if not torch.allclose(tensor, expected_weights[name], rtol=1e-5, atol=0, equal_nan=True):
            raise PluginError(
                f"Two identical runs end with different values of {name}, so runs cannot be compared or resumed. "
                "Store the model's state in its attributes, and seed its private random generators."
            )
