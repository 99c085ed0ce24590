"""Runs a task on a few samples to validate it, profile its model and select its backend."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import DatasetInfo, ModelProfile, RunHyperparameters
from headway_workers.core.backends.audit import find_unstackable_reason
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.selection import describe_stacking_error, verify_stack
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.batches import concatenate_batches
from headway_workers.core.context import TrainingContext
from headway_workers.core.evaluation import LOSS, MAX_POOLED_OUTPUTS, get_max_call_size
from headway_workers.core.lightning import compute_lightning_loss, find_lightning_base, list_ignored_hooks
from headway_workers.core.output_joining import infer_joiner
from headway_workers.core.parameter_groups import read_parameter_groups
from headway_workers.core.seeding import find_used_generators
from headway_workers.core.structured_loader import StructuredLoader, find_unstackable_batch_reason
from headway_workers.core.task import Task
from headway_workers.options import ComponentConfig
from headway_workers.plugins.data_fingerprint import describe_dataset
from headway_workers.plugins.flop_count import count_flops
from headway_workers.plugins.manifest import TaskProfile
from headway_workers.plugins.probe_context import (
    ProbeContext,
    apply_measures,
    build_probe_context,
    load_probe_batches,
    supports_native_dtypes,
)
from headway_workers.plugins.validation import (
    snapshot_functions,
    validate_factory,
    validate_loss,
    validate_measures,
    validate_resumption,
)
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

MAX_STACKED_PARAMETERS = 10_000_000  # a larger model gains little from a stack, whose verification would be slow
_MAX_CHEAP_SAMPLE_BYTES = 100_000  # a larger sample, such as a photograph, implies an expensive forward pass
_CHECKED_BATCH_COUNT = 8
# Two updates make the gradients below a zero-initialized layer non-zero. Clipping keeps any model finite.
_WARMUP_UPDATES = 2
_TRIAL_RUNS = [
    RunHyperparameters(
        seed, MomentumSchedule(0.5), LearningRateSchedule(epsilon), ComponentConfig("torch"), clip_norm=1.0
    )
    for seed in (0, 1)
    for epsilon in (1e-2, 1e-3)
]
_SAME_WEIGHTS_NOTE = "Every seed has the same weights at initialization, so error bars exclude that variance."


def describe_task_data(
    task: Task, should_stream: bool, item_digests: dict[object, str] | None = None
) -> tuple[DatasetInfo, int]:
    """Return the result of `describe_dataset`, and undo its effects on the state of the task's functions."""
    initial_state = snapshot_functions(task)
    description = describe_dataset(task, should_stream, item_digests)
    initial_state.restore()
    return description


def profile_task(task: Task, metrics: tuple[Metric, ...], should_stream: bool) -> TaskProfile:
    """Return the task's profile. Raise `PluginError`, or the plug-in's exception, if the task cannot be trained."""
    return profile_described_task(task, metrics, *describe_task_data(task, should_stream))


def profile_described_task(
    task: Task, metrics: tuple[Metric, ...], dataset_info: DatasetInfo, sample_bytes: int
) -> TaskProfile:
    """Like `profile_task`, with the result of `describe_task_data`."""
    initial_state = snapshot_functions(task)
    models = validate_factory(task)
    profile, has_batch_norm = (
        _create_initial_profile(task, metrics, models[0], sample_bytes),
        _has_batch_norm(models[0]),
    )
    is_large = sum(map(Tensor.numel, models[0].parameters())) > MAX_STACKED_PARAMETERS
    if initial_state.find_change():  # the models may depend on the side effects of `task.model`
        initial_state.restore()
        models = []
    is_expensive = is_large or sample_bytes > _MAX_CHEAP_SAMPLE_BYTES
    context = build_probe_context(task, metrics, dataset_info, profile, is_expensive, models)
    notes = [dataset_info.note, _describe_initialization(models or [context.build_model(seed) for seed in (0, 1)])]
    del models, initial_state
    if task.parameter_groups:
        read_parameter_groups(context.get_initial_model(), task.parameter_groups)
    context = _select_dtype(context, task)
    notes.append(_describe_evaluation(context, dataset_info))
    profile = replace(context.workload.profile, flops=_count_sample_flops(context))
    context.release_model()
    # Hessian-free optimizers need a stack, so a large model that they could train is still checked.
    is_first_order_only = has_batch_norm or dataset_info.is_structured or dataset_info.streaming_reason
    if reason := _check_stackability(context, dataset_info, is_large and bool(is_first_order_only)):
        validate_resumption(context, _TRIAL_RUNS[0])
    couples_samples = not reason and (has_batch_norm or _is_random(context))
    context.shared_state.restore()
    dataset_info = replace(dataset_info, note=" ".join(filter(None, notes)) or None)
    return TaskProfile(replace(profile, unstackable_reason=reason), dataset_info, couples_samples)


def _create_initial_profile(
    task: Task, metrics: tuple[Metric, ...], model: nn.Module, sample_bytes: int
) -> ModelProfile:
    """Return a profile with the fields that need no forward pass. The sizes are placeholders."""
    is_float64 = all(parameter.dtype in (torch.float64, torch.complex128) for parameter in model.parameters())
    measure_names = dict.fromkeys(metric.measure for metric in metrics if metric.measure not in (LOSS, *task.measures))
    return replace(
        ModelProfile(1, 1, 1, sample_bytes, user_defined=True),
        native_dtype="float64" if is_float64 else "float32",
        measure_names=tuple(measure_names),
        has_parameter_groups=task.parameter_groups is not None,
        warning=_describe_lightning_use(task, model),
    )


def _describe_lightning_use(task: Task, model: nn.Module) -> str | None:
    """Return a warning if `model` is a `LightningModule` with code that the task does not run."""
    if not find_lightning_base(model):
        return None
    name = type(model).__name__
    if task.compute_loss is not compute_lightning_loss:
        return f"{name} is a LightningModule, but its training_step is not used. To use it, call Task.from_lightning."
    hooks = ", ".join(list_ignored_hooks(model))
    return f"Task.from_lightning does not call these hooks of {name}: {hooks}." if hooks else None


def _select_dtype(context: ProbeContext, full_task: Task) -> ProbeContext:
    """Return a validated context: `context` if the task runs with its own dtypes, and otherwise one that casts."""
    try:
        _validate_and_measure(context, full_task)
        apply_measures(context, context.get_initial_model(), load_probe_batches(context)[1:])
    except Exception:
        if supports_native_dtypes(context):
            raise
    else:
        return context
    context = context.cast_to_float32()
    _validate_and_measure(context, full_task)
    return context


def _validate_and_measure(context: ProbeContext, full_task: Task) -> None:
    """Validate the loss, its backward pass and the measures, and set the sizes in `context.workload.profile`."""
    model, sample_count, saved_bytes = context.get_initial_model(), context.workload.batch_size, {}

    def record_storage(tensor: Tensor) -> Tensor:
        if tensor.layout is torch.strided:
            saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        loss, outputs = validate_loss(context, model)
    loss.backward()
    for parameter in model.parameters():
        saved_bytes.pop(parameter.untyped_storage().data_ptr(), None)
    output_count = sum(leaf.numel() for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor))
    profile = replace(
        context.workload.profile,
        parameter_count=sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers())),
        backbone_count=context.backbone.element_count,
        activation_count=max(sum(saved_bytes.values()) // (4 * sample_count), 1),
        output_count=max(output_count // sample_count, 1),
    )
    context.workload = replace(context.workload, profile=profile)
    validate_measures(context, full_task)


def _count_sample_flops(context: ProbeContext) -> int:
    """Return the FLOPs of a forward pass per sample. If none can be counted, assume one product per parameter.

    This is a separate pass, because a dispatch mode changes which kernels run and which tensors they save.
    """
    model, batch, workload = context.get_initial_model(), context.data.load_batch(0, 0), context.workload
    flops = count_flops(lambda: context.compute_loss(model, batch))
    return flops // workload.batch_size or 2 * workload.profile.parameter_count


def _describe_initialization(models: Sequence[nn.Module]) -> str | None:
    # Trainable parameters come first, so that the comparison usually ends before it reaches a frozen backbone.
    first_weights, second_weights = (sorted(model.parameters(), key=lambda p: not p.requires_grad) for model in models)
    is_identical = len(first_weights) == len(second_weights) and all(map(torch.equal, first_weights, second_weights))
    return _SAME_WEIGHTS_NOTE if is_identical else None


@torch.no_grad()
def _describe_evaluation(context: ProbeContext, dataset_info: DatasetInfo) -> str | None:
    """Return a note if a measure cannot receive the outputs for a full split in one call."""
    profile, sample_count = context.workload.profile, max(size or 0 for size in dataset_info.sample_counts)
    chunk_size = max(MAX_POOLED_OUTPUTS // profile.output_count, 1)
    call_size = get_max_call_size(context)
    if isinstance(data := context.data, StructuredLoader):
        if not context.task.measures:
            return None
        model, batches = context.get_initial_model().eval(), data.iter_evaluation_batches("train", None)
        results = [((context.call_model(model, inputs), targets), count) for (inputs, targets), count in batches]
        if concatenate_batches(results) is None:
            return "The outputs of two batches cannot be concatenated, so Task.measures are averaged over batches."
    elif call_size < min(chunk_size, sample_count):
        model, split = context.get_initial_model().eval(), next(iter(context.data.splits.values()))
        if not infer_joiner(lambda chunk: model(context.data.load_samples(chunk)[0].clone()), split, 0):
            chunk_size = call_size
    if sample_count <= chunk_size:
        return None
    return f"A split of over {chunk_size:,} samples is evaluated in chunks, whose metrics are averaged by size."


def _has_batch_norm(model: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in model.modules())


def _is_random(context: TrainingContext) -> bool:
    """Return whether the model or `Task.prepare` draws random numbers."""
    splits = list(context.data.splits.values())[:1]
    return context.is_random or bool(find_used_generators(lambda: list(map(context.data.load_samples, splits))))


def _check_stackability(context: TrainingContext, dataset_info: DatasetInfo, is_too_large: bool) -> str | None:
    if dataset_info.is_stateful:
        return "its Dataset is stateful or has a private random generator"
    if context.is_structured:
        training_batches = list(context.data.iter_batches(0, 0, _CHECKED_BATCH_COUNT))
        for batches in (training_batches, *([batch] for batch, _ in load_probe_batches(context))):
            if reason := find_unstackable_batch_reason(batches):
                return reason
    if is_too_large:
        return f"the model has over {MAX_STACKED_PARAMETERS:,} parameters"
    try:
        if reason := find_unstackable_reason(ReferenceBackend(context, _TRIAL_RUNS[:1])):
            return reason
        run_groups = [_TRIAL_RUNS[:2], _TRIAL_RUNS[2:]] if context.is_random else [_TRIAL_RUNS]
        for runs in run_groups:
            stack = StackedBackend(context, runs)
            stack.run_updates(_WARMUP_UPDATES)
            verify_stack(stack, range(len(runs)), should_compare_metrics=True)
    except Exception as error:
        return describe_stacking_error(error)
    return None
