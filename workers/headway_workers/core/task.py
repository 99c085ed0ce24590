"""The interface between a benchmark and the training core: a module factory, a loss and data."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from headway_workers.core.lightning import compute_lightning_loss
from headway_workers.core.loading.conversion import needs_source, to_source
from headway_workers.core.loading.iterable_source import GeneratedSource
from headway_workers.core.loading.source import BatchSource
from headway_workers.core.splits import Split, to_split
from headway_workers.plugin_error import PluginError

Params = dict[str, Tensor]
Draws = tuple[NDArray[Any], ...]
# Maps the model's outputs and the targets to a mean over the batch's samples.
Measure = Callable[[Any, Any], Any]


@runtime_checkable
class BatchGenerator(Protocol):
    """Generates new training data for every update."""

    def draw(self, rng: np.random.Generator, sample_count: int, /) -> Draws:
        """Return the random numbers of a batch, each array with samples along its first axis."""

    def batch(self, *draws: Tensor) -> tuple[Tensor, Tensor]:
        """Build inputs and targets from the result of `draw`, deterministically and on the device of `draws`."""


class Augmentation(Protocol):
    """A random transform of each training input. As in `BatchGenerator`, `draw` is the only random step."""

    def draw(self, rng: np.random.Generator, sample_count: int, /) -> Draws: ...

    def apply(self, inputs: Tensor, *draws: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Task:
    """The model, loss and data of a benchmark.

    A split (`train`, `val` or `test`) is a tuple or dict of tensors or arrays, a `Dataset`, an `IterableDataset` or a
    `DataLoader`. With `loss`, a batch is `(inputs, targets)`, or inputs alone for an autoencoder. With `compute_loss`,
    a batch has any structure.

    Attributes:
        model: A function that returns a new module on the CPU. With `loss`, the module is called with a batch's inputs,
            as `model(*inputs)` for a tuple and as `model(**inputs)` for a dict.
        loss: `loss(outputs, targets)`, which returns the mean over a batch. A loss that is a module is moved to the
            run's device. Trainable parameters belong in the model.
        train: The training split, or a `BatchGenerator` that generates new data for every update.
        test: The test split, if any.
        measures: Additional metrics by name, each called like `loss`. A metric may return a float, and may use NumPy or
            scikit-learn. Each is reported per split, as `train_<name>`, `val_<name>` and `test_<name>`.
        val: The validation split, if any. Without one, a spec's `validation` can hold out a fraction of `train`.
        prepare: Converts a batch of stored inputs, already cast to the run's floating-point dtype, to the model's
            input. The function may modify its argument in place.
        augmentation: A random transform of the stored training inputs, applied before `prepare`.
        additive: Whether `loss` and all `measures` are plain means over samples that `vmap` can batch. If so, wide
            stacks are evaluated faster.
        loss_scale: Maps the batch size to a factor on the training loss. Reported metrics are not scaled.
        optimum: `optimum(iter_chunks, weight_decay)`, which returns the parameters that minimize the penalized loss,
            for metrics of excess loss. `iter_chunks()` yields the training split as `(inputs, targets)` chunks.
        compute_loss: `compute_loss(model, batch)`, in place of `loss`. Returns the batch's mean loss, or a dict with
            `loss` and further per-batch means, which become metrics. It may take the update's index as `update`.
        evaluate: `evaluate(model, batches)`, which returns a dict of metrics for one split, such as BLEU.
        parameter_groups: `parameter_groups(model)`, which returns torch-style groups with the optional keys `lr_scale`
            and `weight_decay_scale`.

    Raises:
        TypeError: `model` is a module instance, `loss` is a class, a function has the wrong signature, fields are
            missing or conflict, or a split has an unsupported type.
        ValueError: A split is empty, or its inputs and targets differ in length.
    """

    model: Callable[[], nn.Module]
    loss: Measure | None = None
    train: Any = None
    test: Any = None
    measures: Mapping[str, Measure] = field(default_factory=dict)
    val: Any = None
    prepare: Callable[[Tensor], Tensor] | None = None
    augmentation: Augmentation | None = None
    additive: bool = False
    loss_scale: Callable[[int], float] = lambda batch_size: 1.0
    optimum: Callable[[Callable[[], Iterable[tuple[Tensor, Tensor]]], float], Params] | None = None
    compute_loss: Callable[..., Any] | None = None
    evaluate: Callable[[Any, Iterable[Any]], Mapping[str, Any]] | None = None
    parameter_groups: Callable[[Any], Iterable[dict[str, Any]]] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.model, nn.Module):
            name = type(self.model).__name__
            raise TypeError(f"model is an instance; expected a factory function. Write model=lambda: {name}(...).")
        if isinstance(self.loss, type):
            raise TypeError(f"loss is a class; expected an instance or a function. Write loss={self.loss.__name__}().")
        self._validate_functions()
        if self.train is None:
            raise TypeError("train is missing. Pass tensors, a Dataset, an IterableDataset or a DataLoader.")
        # Converting the splits here validates them, so that the traceback points to the caller.
        _ = self.sources if self.needs_sources else self.get_splits()

    def _validate_functions(self) -> None:
        if (self.loss is None) == (self.compute_loss is None):
            raise TypeError("Task needs exactly one of loss(outputs, targets) and compute_loss(model, batch).")
        if self.compute_loss is not None and (self.measures or self.prepare):
            raise TypeError(
                "measures and prepare apply only to a Task with loss. With compute_loss, prepare the batch inside "
                'that function, and return metrics from it: {"loss": loss, "accuracy": accuracy}.'
            )
        if self.needs_sources and (self.augmentation or self.optimum):
            raise TypeError("augmentation and optimum need a Task with loss and splits of (inputs, targets) tensors.")
        _validate_signature("compute_loss", self.compute_loss, ("model", "batch"), "update")
        _validate_signature("evaluate", self.evaluate, ("model", "batches"))
        _validate_signature("parameter_groups", self.parameter_groups, ("model",))

    @classmethod
    def from_lightning(
        cls, make_module: Callable[[], nn.Module], train: Any, val: Any = None, test: Any = None, **fields: Any
    ) -> "Task":
        """Return a task that trains with a `LightningModule`'s `training_step` and evaluates its `validation_step`.

        A value that the step logs becomes a metric if it has a goal, or if its name contains "loss". `fields` are
        further fields of the task, such as `evaluate`.
        """
        return cls(make_module, compute_loss=compute_lightning_loss, train=train, val=val, test=test, **fields)

    @property
    def needs_sources(self) -> bool:
        """Whether the fields rule out `get_splits`. Otherwise, the items of a `Dataset` may still do so."""
        has_batch_functions = self.compute_loss is not None or self.evaluate is not None
        return has_batch_functions or any(map(needs_source, self.get_split_data().values()))

    @cached_property
    def sources(self) -> dict[str, BatchSource]:
        """The splits as batch sources. They keep their iterators and worker processes for the life of the task."""
        generated = {"train": GeneratedSource(self.train)} if isinstance(self.train, BatchGenerator) else {}
        return generated | {name: to_source(name, data) for name, data in self.get_split_data().items()}

    def get_measures(self) -> dict[str, Measure]:
        """Return `loss`, if there is one, and `measures`."""
        return {**({} if self.loss is None else {"loss": self.loss}), **self.measures}

    @cached_property
    def takes_update(self) -> bool:
        """Whether `compute_loss` has a parameter named `update`."""
        return self.compute_loss is not None and "update" in _get_signature(self.compute_loss).parameters

    def compute_batch_metrics(self, model: Any, batch: Any, update: int | None = 0) -> dict[str, Any]:
        """Return the per-batch means of `compute_loss`, including `loss`. A stack passes None as `update`."""
        assert self.compute_loss is not None
        result = self.compute_loss(model, batch, **({"update": update} if self.takes_update else {}))
        if not isinstance(result, Mapping):
            return {"loss": result}
        if "loss" not in result:
            fix = 'Return the mean loss under the key "loss".'
            raise PluginError(f"Task.compute_loss returns a dict with the keys {list(result)}, but no loss. {fix}")
        return dict(result)

    def get_split_data(self) -> dict[str, Any]:
        """Return the fields that hold a fixed split, by name. A generated `train` is omitted."""
        train = None if isinstance(self.train, BatchGenerator) else self.train
        return {
            name: data for name, data in (("train", train), ("val", self.val), ("test", self.test)) if data is not None
        }

    def get_splits(self) -> dict[str, Split]:
        """Return the fixed splits of a task whose batches are `(inputs, targets)` tensors."""
        return {name: to_split(name, data) for name, data in self.get_split_data().items()}


def _get_signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function.forward if isinstance(function, nn.Module) else function)


def _validate_signature(name: str, function: Any, arguments: tuple[str, ...], optional_keyword: str = "") -> None:
    if function is None:
        return
    expected = f"a function {name}({', '.join(arguments)})"
    if not callable(function):
        raise TypeError(f"{name} is a {type(function).__name__}; expected {expected}.")
    signature = _get_signature(function)
    try:
        signature.bind(*arguments, **({optional_keyword: 0} if optional_keyword in signature.parameters else {}))
    except TypeError:
        raise TypeError(f"{name} has the signature {signature}; expected {expected}.") from None
