"""Compares stacks with structured batches, accumulation, weight averages, a backbone or bfloat16 with a plain loop."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils._pytree import tree_map

from headway_workers import cost_model
from headway_workers.benchmarks.base import Metric
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.selection import verify_stack
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.models.base import UnstackableError
from headway_workers.core.models.compute_loss import ComputeLossModel
from headway_workers.core.task import Task
from support import plain_loop
from support.plain_loop import MODEL_STREAM, ORDER_STREAM, UPDATE_STREAM, seed_global_generators
from support.task_backends import (
    BATCH_SIZE,
    TRAIN_SAMPLE_COUNT,
    UPDATE_COUNT,
    build_context_and_runs,
    train_with_resumption,
)

GENERATOR = torch.Generator().manual_seed(0)
SAMPLES = {
    "x": torch.randn(34, 4, generator=GENERATOR, dtype=torch.float64),
    "mask": torch.rand(34, 4, generator=GENERATOR) < 0.8,
    "label": torch.randint(3, (34,), generator=GENERATOR),
}
TRAIN, VAL = ({key: tensor.split(TRAIN_SAMPLE_COUNT)[index] for key, tensor in SAMPLES.items()} for index in (0, 1))
PRETRAINED_WEIGHT = torch.randn(40_000, 4, generator=GENERATOR, dtype=torch.float64)  # above MIN_BACKBONE_BYTES
SPEC = {"optimizer": "torch-sgd", "mu_max": 0.8, "epsilon": [0.1, 0.02], "seeds": 2}
METRICS = (Metric("val_loss", "val"), Metric("val_error", "val", "error"))


class MaskedClassifier(nn.Module):
    def __init__(self, dropout=0.0, has_backbone=False):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(dropout))
        self.head = nn.Linear(6, 3)
        self.backbone = nn.Parameter(PRETRAINED_WEIGHT.clone(), requires_grad=False) if has_backbone else None

    def forward(self, x, mask):
        features = x * mask if self.backbone is None else functional.linear(x * mask, self.backbone[:4])
        return self.head(self.layers(features))


def compute_metrics(model, batch):
    """Modifies the batch's container, and reads a parameter outside `forward`."""
    labels = batch.pop("label")
    logits = model(**batch)
    loss = functional.cross_entropy(logits, labels) + 0.1 * model.head.weight.square().sum()
    return {"loss": loss, "error": compute_error(logits, labels)}


def compute_plain_metrics(model, batch):
    logits = model(batch["x"], batch["mask"])
    return {"loss": functional.cross_entropy(logits, batch["label"]), "error": compute_error(logits, batch["label"])}


def compute_error(logits, labels):
    return (logits.argmax(1) != labels).double().mean()


def build_task(structure, build_model=MaskedClassifier, **fields):
    if structure == "compute_loss":
        return Task(build_model, train=TRAIN, val=VAL, **{"compute_loss": compute_metrics} | fields)
    train, val = (
        (
            (split["x"], split["mask"]) if structure == "tuple" else {"x": split["x"], "mask": split["mask"]},
            split["label"],
        )
        for split in (TRAIN, VAL)
    )
    return Task(build_model, functional.cross_entropy, train, val=val, measures={"error": compute_error}, **fields)


def train_plain_loop(build_model, compute_batch_metrics, run, accumulate, decay):
    """Return the final weights and metrics, each also for the weight average."""
    seed_global_generators(MODEL_STREAM, 0, run.seed)
    model = build_model().double()
    optimizer = torch.optim.SGD(model.parameters(), run.rate.epsilon, run.momentum.mu_max)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay))  # copies the live buffers
    for update in range(UPDATE_COUNT):
        seed_global_generators(UPDATE_STREAM, update, run.seed)
        optimizer.zero_grad()
        for index in range(update * accumulate, (update + 1) * accumulate):
            epoch, position = divmod(index, TRAIN_SAMPLE_COUNT // BATCH_SIZE)
            order = plain_loop.make_generator(ORDER_STREAM, epoch, run.seed).permutation(TRAIN_SAMPLE_COUNT)
            batch = {key: tensor[order.reshape(-1, BATCH_SIZE)[position]] for key, tensor in TRAIN.items()}
            (compute_batch_metrics(model, batch)["loss"] / accumulate).backward()
        optimizer.step()
        average.update_parameters(model)
    weights = {name: tensor for name, tensor in model.state_dict().items() if name != "backbone"}
    weights |= {f"ema/{name}": p.detach() for name, p in average.module.named_parameters() if p.requires_grad}
    with torch.no_grad():
        return weights, {
            f"{prefix}val_{name}": float(value)
            for prefix, module in (("", model), ("ema_", average.module))
            for name, value in compute_batch_metrics(module.eval(), dict(VAL)).items()
        }


@pytest.mark.parametrize(
    ("structure", "model_options", "accumulate"),
    [
        ("compute_loss", {}, 1),
        ("compute_loss", {"dropout": 0.3}, 3),
        ("compute_loss", {"has_backbone": True}, 2),
        ("dict", {"has_backbone": True}, 2),
        ("tuple", {}, 3),
    ],
)
def test_stack_matches_plain_loop_and_passes_the_equivalence_check(structure, model_options, accumulate):
    build_model = partial(MaskedClassifier, **model_options)
    spec = SPEC | {"accumulate": accumulate, "ema": 0.7} | ({"seeds": [1]} if "dropout" in model_options else {})
    context, runs = build_context_and_runs(build_task(structure, build_model), spec, METRICS)
    compute_batch_metrics = compute_metrics if structure == "compute_loss" else compute_plain_metrics
    for run, (weights, metrics) in zip(runs, train_with_resumption(StackedBackend, context, runs), strict=True):
        expected_weights, expected = train_plain_loop(build_model, compute_batch_metrics, run, accumulate, 0.7)
        torch.testing.assert_close(weights, expected_weights, rtol=1e-9, atol=1e-12)
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-6)
    stack = StackedBackend(context, runs)
    stack.run_updates(2)
    verify_stack(stack, range(len(runs)), should_compare_metrics=True)


@pytest.fixture(scope="module")
def backbone_stack():
    task = build_task("compute_loss", partial(MaskedClassifier, has_backbone=True))
    stack = StackedBackend(*build_context_and_runs(task, SPEC | {"ema": 0.5, "accumulate": 2}, METRICS))
    stack.run_updates(2)
    return stack


def test_checkpoint_omits_the_backbone_and_is_portable_between_backends(backbone_stack):
    stack = backbone_stack.select_rows([3])
    assert sum(tensor.nbytes for tensor in stack.state_dict().values()) < PRETRAINED_WEIGHT.nbytes / 100
    reference = ReferenceBackend(stack.context, stack.runs, stack.update, stack.state_dict())
    for backend in (reference, stack):
        backend.run_updates(2)
    torch.testing.assert_close(stack.state_dict(), reference.state_dict())
    torch.testing.assert_close(stack.get_weights(), reference.get_weights())


def test_checkpoint_with_a_backbone_loads_only_if_it_is_unmodified(backbone_stack):
    arguments, expected = (backbone_stack.context, backbone_stack.runs, 2), backbone_stack.state_dict()
    checkpoint = expected | {"buffer/backbone": PRETRAINED_WEIGHT.repeat(4, 1, 1)}
    torch.testing.assert_close(StackedBackend(*arguments, checkpoint).state_dict(), expected)
    checkpoint["buffer/backbone"][2, 0, 0] += 1
    with pytest.raises(UnstackableError, match="frozen parameter backbone differs between runs"):
        StackedBackend(*arguments, checkpoint)


def test_equivalence_check_detects_an_error_in_a_later_accumulated_batch(backbone_stack, monkeypatch):
    compute_gradient, factors = ComputeLossModel.compute_gradient, [1.1, 1.0]

    def compute_faulty_gradient(*arguments):
        return tree_map(partial(torch.mul, other=factors.pop()), compute_gradient(*arguments))

    monkeypatch.setattr(ComputeLossModel, "compute_gradient", compute_faulty_gradient)
    with pytest.raises(UnstackableError, match="the gradient of"):
        verify_stack(backbone_stack, [0])


def test_equivalence_check_compares_the_metrics_of_the_weight_average(backbone_stack):
    stack = backbone_stack.select_rows([0, 1])
    stack._averages = tree_map(torch.zeros_like, stack._averages)
    with pytest.raises(UnstackableError, match="a stack gives ema_val_loss"):
        verify_stack(stack, [0], should_compare_metrics=True)


def build_weight_dependent_groups(model):
    return [{"params": model.parameters(), "lr_scale": model.head.weight.detach().norm().item()}]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"compute_loss": lambda model, batch, update: compute_metrics(model, batch)}, "compute_loss takes update"),
        ({"evaluate": lambda model, batches: {"error": 0.0}}, "has an evaluate function"),
        ({"parameter_groups": build_weight_dependent_groups}, "parameter_groups differs between runs"),
    ],
)
def test_unverifiable_task_has_an_unstackable_reason(fields, reason):
    context, runs = build_context_and_runs(build_task("compute_loss", **fields), SPEC, METRICS)
    with pytest.raises(UnstackableError, match=reason):
        verify_stack(StackedBackend(context, runs), [0])


class MixedLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(1, 8, 1), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(4, 8), nn.LayerNorm(8))
        self.encoder, self.head = nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", batch_first=True), nn.Linear(8, 3)

    def forward(self, x, mask):
        return self.head(self.encoder(self.layers((x * mask)[:, None])).mean(1))


def record_output_dtypes(model):
    dtypes = []
    for module in model.modules():
        module.register_forward_hook(lambda _, inputs, outputs: dtypes.append(get_dtype(outputs)))
    return dtypes


def get_dtype(outputs):
    return (outputs[0] if isinstance(outputs, tuple) else outputs).dtype


@pytest.mark.parametrize("structure", ["dict", "compute_loss"])
def test_bfloat16_stack_has_the_dtypes_of_autocast(structure):
    task = build_task(structure, MixedLayers)
    context, runs = build_context_and_runs(task, SPEC | {"precision": "bfloat16"}, METRICS)
    stack, model = StackedBackend(context, runs), MixedLayers()
    stack.run_updates(2)
    verify_stack(stack, range(len(runs)), should_compare_metrics=True)
    actual, expected = record_output_dtypes(context.template), record_output_dtypes(model)
    stack.compute_gradients()
    with torch.autocast("cpu", torch.bfloat16):
        model(TRAIN["x"].float(), TRAIN["mask"])
    assert actual == expected
    assert set(expected) == {torch.bfloat16}


def test_bfloat16_stack_rounds_as_autocast_does():
    context, runs = build_context_and_runs(build_task("compute_loss"), SPEC | {"precision": "bfloat16"}, METRICS)
    assert cost_model.get_max_stack_width(context.workload) >= len(runs)
    gradients = StackedBackend(context, runs).compute_gradients().gradients
    seed_global_generators(MODEL_STREAM, 0, 1)
    model = MaskedClassifier()
    rows = plain_loop.make_generator(ORDER_STREAM, 0, 1).permutation(TRAIN_SAMPLE_COUNT)[:BATCH_SIZE]
    batch = {key: tensor[rows] for key, tensor in TRAIN.items()}
    with torch.autocast("cpu", torch.bfloat16):
        loss = compute_metrics(model, batch | {"x": batch["x"].float()})["loss"]
    loss.backward()
    for name, p in model.named_parameters():  # the tolerance is far below bfloat16's resolution of 2^-8
        torch.testing.assert_close(gradients[name][-1], p.grad, rtol=1e-4, atol=1e-6)
