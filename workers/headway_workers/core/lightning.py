"""Adapts a `LightningModule`'s steps to `Task.compute_loss`, without importing Lightning."""

import inspect
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor, nn

from headway_workers.plugin_error import PluginError

evaluation_batch_index = ContextVar("evaluation_batch_index", default=0)  # within its split; set by the evaluator

_LOSS = "loss"
_SPLIT_PREFIX = re.compile(r"^(train|training|val|valid|validation|test)[_/.-]|[_/.-](train|val|valid|test)$")
_LOOP_HOOK = re.compile(r"on_(train|validation|before|after|fit)_\w+|setup|configure_gradient_clipping|backward")


class _UnavailableIndex:
    """The update's index in a stack. Any use raises, which moves the runs to the reference backend."""

    def _raise_error(self, *_: object) -> NoReturn:
        raise RuntimeError("the LightningModule reads batch_idx or global_step")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __index__ = __format__ = _raise_error
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __truediv__ = __floordiv__ = _raise_error


Index = int | _UnavailableIndex


@dataclass(frozen=True)
class _TrainerState:
    """The attributes of `self.trainer` that a step can read outside a `Trainer`."""

    global_step: Index
    training: bool
    validating: bool
    logger = None
    loggers = ()
    global_rank = local_rank = 0
    world_size = 1
    is_global_zero = True
    sanity_checking = testing = False

    def __getattr__(self, name: str) -> Any:
        raise PluginError(
            f"The LightningModule reads {name} from its Trainer, but Task.from_lightning runs without one. "
            "Use self.global_step, which is the update's index, or move the loop into a @trial function."
        )


def find_lightning_base(model: nn.Module) -> type | None:
    """Return the class `LightningModule` if `model` is an instance of it."""
    packages = ("lightning", "pytorch_lightning")
    bases = (base for base in type(model).__mro__ if base.__module__.partition(".")[0] in packages)
    return next((base for base in bases if base.__name__ == "LightningModule"), None)


def list_ignored_hooks(model: nn.Module) -> list[str]:
    """Return the hooks of Lightning's loop that `model` overrides. `Task.from_lightning` does not call them."""
    base = find_lightning_base(model)
    return [name for name in dir(base) if _LOOP_HOOK.fullmatch(name) and _is_overridden(model, name)]


def _is_overridden(model: nn.Module, name: str) -> bool:
    return getattr(type(model), name) is not getattr(find_lightning_base(model), name)


@contextmanager
def _capture_logs(model: Any, update: Index) -> Iterator[dict[str, Any]]:
    """Collect the values that `model` logs, by metric name without a split prefix."""
    values: dict[str, Any] = {}

    def log_value(name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        # A torchmetrics Metric keeps the value for the batch of its last call.
        value = getattr(value, "_forward_cache", None) if isinstance(value, nn.Module) else value
        if isinstance(value, int | float) or (hasattr(value, "shape") and math.prod(value.shape) == 1):
            values[re.sub(r"\W", "_", _SPLIT_PREFIX.sub("", name), flags=re.ASCII)] = value

    def log_values(dictionary: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        for name, value in dictionary.items():
            log_value(name, value)

    trainer, state = model._trainer, _TrainerState(update, model.training, not model.training)
    vars(model).update(log=log_value, log_dict=log_values, _trainer=state)
    try:
        yield values
    finally:
        del vars(model)["log"], vars(model)["log_dict"]
        model._trainer = trainer


def compute_lightning_loss(model: Any, batch: Any, update: int | None) -> dict[str, Any]:
    """Return the loss of `training_step` or, in evaluation mode, the metrics of `validation_step`."""
    if not find_lightning_base(model):
        name = type(model).__name__
        raise PluginError(f"make_module of Task.from_lightning returns {name}; expected a LightningModule.")
    if not model.automatic_optimization:
        raise PluginError(
            "The LightningModule sets automatic_optimization=False, but Task.from_lightning steps the optimizer "
            "itself. Return the loss from training_step, or move the loop into a @trial function."
        )
    has_validation_step = not model.training and _is_overridden(model, "validation_step")
    if has_validation_step and _LOSS in (metrics := _run_step(model, "validation_step", batch, update)):
        return metrics
    training_metrics = _run_step(model, "training_step", batch, update)
    if _LOSS not in training_metrics:
        raise PluginError('training_step returns no loss. Return a scalar tensor, or a dict with the key "loss".')
    return {**metrics, _LOSS: training_metrics[_LOSS]} if has_validation_step else training_metrics


def _run_step(model: Any, name: str, batch: Any, update: int | None) -> dict[str, Any]:
    step = getattr(model, name)
    takes_index = len(inspect.signature(step).parameters) > 1
    global_step = _UnavailableIndex() if update is None else update
    with _capture_logs(model, global_step) as metrics:
        index = evaluation_batch_index.get() if name == "validation_step" else global_step
        result = step(batch, index) if takes_index else step(batch)
        logged_loss = metrics.get(_LOSS)
        if isinstance(result, Mapping):
            model.log_dict(result)
    loss = result.get(_LOSS) if isinstance(result, Mapping) else result
    if name == "training_step":  # a logged loss may be detached or scaled
        metrics.pop(_LOSS, None)
        return metrics if loss is None else metrics | {_LOSS: loss}
    is_scalar_loss = isinstance(loss, Tensor) and loss.numel() == 1  # validation_step may return predictions
    loss = loss if logged_loss is None and is_scalar_loss else logged_loss
    return metrics if loss is None else metrics | {_LOSS: loss}
