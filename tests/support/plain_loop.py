"""The oracle for plug-ins: a plain PyTorch loop over `torch.optim`, which shares no training code with Headway."""

import math
import random
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

# The first element of the seed sequence (stream, counter, seed).
MODEL_STREAM, ORDER_STREAM, BATCH_STREAM, UPDATE_STREAM, BUILD_STREAM, EVALUATION_STREAM = 1, 2, 3, 4, 8, 9


@dataclass(frozen=True)
class RunConfig:
    """One run at a constant learning rate and momentum. `denominator_eps` is the `eps` of the adaptive optimizers."""

    optimizer: str
    epsilon: float
    mu_max: float
    weight_decay: float
    seed: int
    updates: int
    batch_size: int
    clip_norm: float | None
    denominator_eps: float


@dataclass(frozen=True)
class RunOutput:
    """The final validation metrics (None where undefined), and the tensors of the final `state_dict`."""

    metrics: dict[str, float | None]
    weights: dict[str, torch.Tensor]


def make_generator(stream, counter, seed):
    return np.random.default_rng([stream, counter, seed])


def seed_global_generators(stream, counter, seed):
    value = int(make_generator(stream, counter, seed).integers(2**63))
    torch.default_generator.manual_seed(value)  # torch.manual_seed, without its slow calls for each accelerator
    np.random.seed(value % 2**32)
    random.seed(value)


@cache
def compile_source(source, path):
    return compile(source, path, "exec")


def load_task(path: Path, name: str, options: dict):
    """Reimport `path` and its sibling modules, and return the task of the function `name`."""
    sibling_names = [sibling.stem for sibling in path.parent.glob("*.py")]
    shadowed_modules = {sibling: sys.modules.pop(sibling) for sibling in sibling_names if sibling in sys.modules}
    module = sys.modules[path.stem] = ModuleType(path.stem)
    module.__file__ = str(path)
    meta_path = list(sys.meta_path)
    # A worker in this process may have installed a finder that serves the siblings from its snapshot.
    sys.meta_path[:] = [finder for finder in meta_path if not finder.__module__.startswith("headway")]
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile_source(path.read_text(), str(path)), module.__dict__)
        seed_global_generators(BUILD_STREAM, 1, 0)
        return getattr(module, name)(**options)
    finally:
        sys.path.remove(str(path.parent))
        sys.meta_path[:] = meta_path
        for sibling in sibling_names:
            sys.modules.pop(sibling, None)
        sys.modules.update(shadowed_modules)


def count_rows(split):
    return len(split[0] if isinstance(split, tuple) else split)


def read_batch(task, split, rows):
    """Return the (inputs, targets) of `rows`, as copies, with `task.prepare` applied to the inputs."""
    if isinstance(split, Dataset):
        inputs, targets = default_collate([split[int(row)] for row in rows])
    else:
        inputs, targets = (torch.as_tensor(part)[rows] for part in (split if isinstance(split, tuple) else [split] * 2))
    return (task.prepare(inputs.float()) if task.prepare else inputs), targets


def set_training_mode(model):
    """Call `model.train()`. If the root is in training mode, submodules keep their evaluation mode."""
    frozen_modules = [module for module in model.modules() if model.training and not module.training]
    model.train()
    for module in frozen_modules:
        module.training = False


def build_optimizer(model, config):
    groups = [
        {"params": [p for p in model.parameters() if p.ndim >= 2], "weight_decay": config.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    learning_rate, momentum, eps = config.epsilon, config.mu_max, config.denominator_eps
    match config.optimizer:
        case "cm" | "nag":
            return torch.optim.SGD(groups, learning_rate, momentum=momentum, nesterov=config.optimizer == "nag")
        case "adam":
            return torch.optim.Adam(groups, learning_rate, betas=(momentum, 0.999), eps=eps)
        case "adamw":
            return torch.optim.AdamW(groups, learning_rate, betas=(momentum, 0.999), eps=eps)
        case "rmsprop":
            return torch.optim.RMSprop(groups, learning_rate, momentum=momentum, eps=eps)
        case "adagrad":
            return torch.optim.Adagrad(groups, learning_rate, eps=eps)
    raise ValueError(f"The plain loop has no optimizer {config.optimizer!r}.")


@torch.no_grad()
def remove_lookahead(optimizer, config):
    """Convert the parameters of Nesterov SGD, theta + mu v with v = -epsilon * momentum_buffer, to theta."""
    for parameter, state in optimizer.state.items():
        parameter.add_(state["momentum_buffer"], alpha=config.mu_max * config.epsilon)


@torch.no_grad()
def evaluate_model(task, model):
    model.eval()
    seed_global_generators(EVALUATION_STREAM, 0, 0)
    inputs, targets = read_batch(task, task.val, np.arange(count_rows(task.val)))
    outputs = model(inputs)
    values = {name: float(measure(outputs, targets)) for name, measure in {"loss": task.loss, **task.measures}.items()}
    return {f"val_{name}": None if math.isnan(value) else value for name, value in values.items()}


def train_plain_loop(task, config: RunConfig) -> RunOutput:
    """Train one run. `task` must come from a separate call of `load_task`, since training may change its state."""
    seed_global_generators(MODEL_STREAM, 0, config.seed)
    model = task.model()
    set_training_mode(model)
    optimizer = build_optimizer(model, config)
    row_count = count_rows(task.train)
    for update in range(config.updates):
        epoch, batch_index = divmod(update, row_count // config.batch_size)
        permutation = make_generator(ORDER_STREAM, epoch, config.seed).permutation(row_count)
        rows = permutation[batch_index * config.batch_size : (batch_index + 1) * config.batch_size]
        seed_global_generators(BATCH_STREAM, update, config.seed)
        inputs, targets = read_batch(task, task.train, rows)
        seed_global_generators(UPDATE_STREAM, update, config.seed)
        optimizer.zero_grad()
        task.loss(model(inputs), targets).backward()
        if config.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(model.parameters(), config.clip_norm)
        optimizer.step()
    if config.optimizer == "nag":
        remove_lookahead(optimizer, config)
    weights = {name: value.clone() for name, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    return RunOutput(evaluate_model(task, model), weights)
