"""A workload prepared on one device. A context has no per-run state, so a worker caches it across slices."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils.hooks import RemovableHandle

from headway_workers import cost_model
from headway_workers.benchmarks.base import Metric
from headway_workers.configs import Workload
from headway_workers.core.batch_loader import BatchLoader
from headway_workers.core.batches import unpack_inputs
from headway_workers.core.cuda_runtime import create_cuda_runtime
from headway_workers.core.evaluation import Evaluator
from headway_workers.core.initialization import build_initialized_model, cast_module, get_named_tensors
from headway_workers.core.models import build_stacked_model
from headway_workers.core.models.base import StackedModel
from headway_workers.core.models.vmap import upcast_outputs
from headway_workers.core.seeding import find_used_generators
from headway_workers.core.state.contents import AttributeSet
from headway_workers.core.state.frozen import FrozenBackbone, find_backbone_parameters
from headway_workers.core.state.snapshot import StateSnapshot
from headway_workers.core.structured_evaluation import StructuredEvaluator
from headway_workers.core.structured_loader import StructuredLoader
from headway_workers.core.task import Task
from headway_workers.options import ComponentConfig

_MIN_CHUNK_SIZE = 128  # samples; smaller matrix products are inefficient
_FIRST_HOOK_ID = 10**9  # fixed, so that hook handles remain valid in a resumed run


class TrainingContext:
    """The task, data and evaluator of a workload.

    `dtype` is the compute dtype. Under `precision: auto`, a plug-in's tensors keep their native dtypes.
    """

    def __init__(self, task: Task, metrics: tuple[Metric, ...], workload: Workload, device: torch.device) -> None:
        self.task, self.workload, self.device, self.is_cuda = task, workload, device, device.type == "cuda"
        self.cuda = create_cuda_runtime(device)
        native_dtype = workload.profile.native_dtype if workload.precision == "auto" else None
        self.dtype = torch.float64 if "float64" in (workload.precision, native_dtype) else torch.float32
        self._cast_dtype = None if native_dtype else self.dtype
        self.loss_scale = task.loss_scale(workload.batch_size)
        for function in (task.compute_loss, *task.get_measures().values()):
            if isinstance(function, nn.Module):  # may hold tensors, such as class weights
                cast_module(function, self._cast_dtype).to(device)
        self.is_structured = workload.dataset.is_structured or task.needs_sources
        loader_class = StructuredLoader if self.is_structured else BatchLoader
        self.data = loader_class(task, workload, device, self.dtype, should_cast=not native_dtype)
        self.backbone = FrozenBackbone({}, device)
        self.shared_state = self.create_snapshot({"model()": task.model})
        if workload.profile.user_defined:
            self.shared_state = self.create_snapshot({"model()": task.model, **self._find_reused_objects()})
        self.is_stacking_faster: dict[int, bool] = {}  # cached timing results, by stack width
        self.gpu_bytes: int | None = None  # cached memory budget, so that a stack's width is equal in all slices
        self.evaluator = (StructuredEvaluator if self.is_structured else Evaluator)(self, metrics)

    def _find_reused_objects(self) -> dict[str, Any]:
        """Set `backbone`, and return snapshot roots for the objects that model instances share."""
        models, snapshots = [], []
        for seed in (0, 1):
            models.append(self.build_model(seed))
            snapshots.append(self.snapshot_structure(models[-1]))
        first, second = snapshots
        self.shared_state.restore()
        shared_objects = first.find_shared_objects(second)
        references = [tensor for _, tensor in first.tensor_references]
        self.backbone = FrozenBackbone(find_backbone_parameters(models[0], models[1], references), self.device)
        return {f"model()[{index}]": node for index, node in enumerate(shared_objects)}

    def activate(self) -> None:
        """Set torch's process-wide TF32 and cuDNN flags for this workload."""
        # cuDNN tunes its kernels for each new shape, and only streamed batches can vary in shape.
        torch.backends.cudnn.benchmark = self.workload.allow_tf32 and not self.workload.dataset.streaming_reason
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = self.workload.allow_tf32

    def build_model(self, seed: int, init: ComponentConfig = ComponentConfig("torch")) -> nn.Module:  # noqa: B008
        """Restore `shared_state`, then return a run's initial model on the CPU."""
        self.shared_state.restore()
        RemovableHandle.next_id = _FIRST_HOOK_ID
        return build_initialized_model(self.task.model, init, seed, self._cast_dtype)

    def snapshot_state(self, model: nn.Module, saved_elsewhere: Iterable[Tensor] = ()) -> StateSnapshot:
        """Return a snapshot of all state that an update of `model` can modify."""
        tensors = dict(model.named_parameters()) | dict(model.named_buffers())  # TorchScript stores them in C++
        is_scripted = any(isinstance(module, torch.jit.ScriptModule) for module in model.modules())
        hook_counter = AttributeSet(RemovableHandle, ("next_id",))
        roots = {"model": model, "scripted": tensors if is_scripted else None, "hooks": hook_counter}
        return self.create_snapshot(roots, saved_elsewhere)

    def create_snapshot(self, roots: dict[str, Any], saved_elsewhere: Iterable[Tensor] = ()) -> StateSnapshot:
        """Return a snapshot of `roots` and of the task's functions, without the data."""
        task = self.task
        roots = {"loss": task.loss, "prepare": task.prepare, "measures": task.measures} | roots
        roots |= {"compute_loss": task.compute_loss, "evaluate": task.evaluate}
        splits = (task.train, task.val, task.test)
        if self.workload.dataset.is_stateful:
            datasets = [split for split in splits if not isinstance(split, tuple | Tensor | np.ndarray)]
            return StateSnapshot({"dataset": datasets} | roots, (task,), saved_elsewhere, excluded_types=())
        return StateSnapshot(roots, (task, *splits), saved_elsewhere)

    def use_autocast(self) -> AbstractContextManager[Any]:
        """Return the context for calls of the model: autocast in bfloat16, and otherwise none."""
        if self.workload.precision != "bfloat16":
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def call_model(self, model: Callable[..., Any], inputs: Any) -> Any:
        """Return the model's outputs. In bfloat16, the call runs under autocast and the outputs are upcast."""
        args, kwargs = unpack_inputs(inputs)
        if self.workload.precision != "bfloat16":
            return model(*args, **kwargs)
        with self.use_autocast():
            outputs = model(*args, **kwargs)
        return upcast_outputs(outputs)

    def compute_loss(self, model: nn.Module, batch: Any, update: int | None = 0) -> Tensor:
        """Return the training loss. Backends treat `batch` as opaque, so only this method unpacks it."""
        if self.task.loss is None:
            with self.use_autocast():
                loss = self.task.compute_batch_metrics(model, batch, update)["loss"]
        else:
            inputs, targets = batch
            loss = self.task.loss(self.call_model(model, inputs), targets)
        return loss if self.loss_scale == 1 else self.loss_scale * loss

    def get_chunk_size(self, run_count: int) -> int:
        """Return the sample count of an evaluation chunk. `profile.sample_bytes` bounds an input's element count."""
        profile = self.workload.profile
        element_count = run_count * profile.activation_count + profile.sample_bytes
        sample_bytes = cost_model.get_element_size(self.workload) * element_count
        min_size = min(_MIN_CHUNK_SIZE, self.workload.batch_size)
        return max(cost_model.EVALUATION_BYTES[self.device.type] // sample_bytes, min_size)

    @cached_property
    def template(self) -> nn.Module:
        """The module that defines a stack's forward pass. The module's tensors are unused, and stay on the CPU."""
        model = self.build_model(0)
        if not self.is_cuda:
            self.backbone.share_with(model)
        self.template_state = self.snapshot_structure(model)  # before the stacked model adds its hooks
        return model

    def snapshot_structure(self, model: nn.Module) -> StateSnapshot:
        """Return a snapshot without the values of the parameters and buffers."""
        params, buffers = get_named_tensors(model)
        return self.snapshot_state(model, (params | buffers).values())

    @cached_property
    def stacked_model(self) -> StackedModel:
        compute_metrics = partial(self.task.compute_batch_metrics, update=None)
        return build_stacked_model(self.template, self.task.loss, self.workload.precision, compute_metrics)

    @cached_property
    def is_random(self) -> bool:
        """Whether an update draws random numbers, as dropout does."""
        batch = self.data.load_batch(0, 0)
        if not self.workload.profile.user_defined:
            batch = tuple(tensor[:2] for tensor in batch)
        params, buffers = get_named_tensors(self.template)
        tensors = self.backbone.clone_tensors()
        tensors |= {
            name: t.detach().to(self.device, copy=True) for name, t in (params | buffers).items() if name not in tensors
        }
        # `compute_loss` needs the module itself, so `functional_call` cannot replace its tensors.
        with torch.no_grad(), _reparametrize_module(self.template, tensors, tie_weights=True):
            return bool(find_used_generators(lambda: self.compute_loss(self.template, batch), self.is_cuda))
