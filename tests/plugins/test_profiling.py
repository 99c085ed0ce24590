"""Task profiling: validation errors, stackability and data loading mode."""

import itertools
import threading
import time
from operator import attrgetter
from typing import Literal

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from headway import Task, benchmark
from headway_workers.configs import Evaluation, RunHyperparameters, Workload
from headway_workers.core.backends.audit import find_unstackable_reason
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.context import TrainingContext
from headway_workers.core.initialization import build_initialized_model
from headway_workers.core.models.vmap import VmapModel
from headway_workers.options import ComponentConfig
from headway_workers.plugin_error import PluginError
from headway_workers.plugins import checksums
from headway_workers.plugins.metrics import build_metrics
from headway_workers.plugins.profiling import profile_task
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

INPUTS = torch.randn(600, 4, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] > INPUTS[:, 1]).long()
LOSS, SUM_LOSS = nn.functional.cross_entropy, nn.CrossEntropyLoss(reduction="sum")


class Net(nn.Module):
    def __init__(self, transform=lambda net, x: x):
        super().__init__()
        self.layer, self.transform = nn.Linear(4, 2), transform
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        return self.layer(self.transform(self, x))


def build_extended_net(extra, transform):
    (net := Net(transform)).extra = extra
    return net


class ItemDataset:
    def __init__(self, get_item=lambda row: (INPUTS[row].numpy(), int(LABELS[row]))):
        self.get_item = get_item

    def __len__(self):
        return len(INPUTS)

    def __getitem__(self, row):
        return self.get_item(row)


def build_profiled_task(stream=False, **fields):
    task = Task(**{"model": Net, "loss": LOSS, "train": (INPUTS, LABELS)} | fields)
    metrics = build_metrics(task, {"score": "maximize"})
    return task, metrics, profile_task(task, metrics, stream)


def train_stack(learning_rates, updates=8, stream=False, **fields):
    task, metrics, profile = build_profiled_task(stream, **fields)
    evaluation = Evaluation((updates,), (updates,), 100)
    workload = Workload(
        ComponentConfig("example"),
        profile.dataset,
        profile.model,
        ComponentConfig("momentum"),
        updates,
        100,
        evaluation,
    )
    hyperparameters = [
        RunHyperparameters(3, MomentumSchedule(0.5), LearningRateSchedule(rate), ComponentConfig("torch"))
        for rate in learning_rates
    ]
    backend = ReferenceBackend if profile.model.unstackable_reason else StackedBackend
    stack = backend(TrainingContext(task, metrics, workload, torch.device("cpu")), hyperparameters)
    stack.run_updates(updates)
    return stack, [values for values, _ in stack.evaluate(use_full_splits=True)]


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"model": Net()}, r"model=lambda: Net\("),
        ({"model": lambda net=Net(): net}, "same module on each call"),  # noqa: B008
        ({"model": lambda: nn.LazyLinear(2)}, "lazy layers"),
        ({"model": nn.ReLU}, "no parameters"),
        (
            {"model": lambda: build_extended_net(itertools.count(1), lambda net, x: x * next(net.extra))},
            "extra is an iterator",
        ),
        ({"model": lambda: Net(lambda net, x: x * (1 + time.perf_counter() * 1e3 % 1))}, "Two identical runs"),
        ({"model": lambda: Net(lambda net, x: setattr(net, "lock", threading.Lock()) or x)}, "cannot be saved"),
        (
            {"model": lambda: build_extended_net([nn.Linear(4, 4)], lambda net, x: net.extra[0](x))},
            r"extra\[0\].*never train",
        ),
        ({"loss": lambda outputs, y, scale=nn.Linear(2, 2): LOSS(scale(outputs), y)}, "never train"),  # noqa: B008
        (
            {"model": lambda: nn.Linear(4, 1), "loss": nn.MSELoss(), "train": (INPUTS, INPUTS[:, 0])},
            "Task.loss broadcasts outputs",
        ),
        ({"loss": nn.CrossEntropyLoss}, r"CrossEntropyLoss\(\)"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"shape \[8\]"),
        ({"loss": nn.CrossEntropyLoss(reduction="sum")}, "loss is a sum"),
        ({"loss": SUM_LOSS, "model": lambda: nn.Sequential(nn.Dropout(), nn.Linear(4, 2))}, "loss is a sum"),
        ({"loss": SUM_LOSS, "model": lambda: Net(lambda net, x: x + torch.randn_like(x))}, "loss is a sum"),
        (
            {"measures": {"score": lambda outputs, y: nn.functional.l1_loss(outputs[:, :1], y)}},
            r"measures\['score'\] broadcasts",
        ),
        ({"loss": lambda outputs, y: LOSS(outputs, y).detach()}, "requires_grad=False"),
        ({"train": (INPUTS * torch.nan, LABELS)}, "nan before any training"),
        ({"train": (INPUTS, LABELS[1:])}, "600 inputs and 599 targets"),
        (
            {"train": ItemDataset(lambda row: {"x": INPUTS[row]})},
            "a batch of train is a dict. Replace loss with compute_loss",
        ),
        ({"train": ItemDataset(lambda row: (INPUTS[row, : 1 + row % 4], 0))}, "one shape"),
        ({"measures": {"score": lambda outputs, y: (outputs.argmax(1) == y).sum()}}, r"measures\['score'\] is a sum"),
        ({"measures": {"other": LOSS}}, r"goals\['other'\] is None"),
    ],
)
def test_invalid_task_raises_descriptive_error(fields, pattern):
    with pytest.raises((PluginError, TypeError, ValueError), match=pattern):
        build_profiled_task(**fields)


def update_running_mean(net, x):
    if net.training:
        net.mean = 0.5 * net.mean + 0.5 * x.mean(0)
    return x - net.mean


class RecurrentNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 2, batch_first=True)

    def forward(self, x):
        return self.lstm(x[..., None])[0][:, -1]


def count_calls(net, x):
    net.extra += net.training
    return x


def build_hooked_net():
    (net := Net()).layer.weight.register_hook(lambda gradient: gradient.clamp(-1e9, 1e9))
    return net


def build_net_with_shared_storage():
    net = build_extended_net(nn.Linear(4, 2), lambda net, x: x + net.extra(x).sum())
    net.extra.weight.data = net.layer.weight.data
    return net


def apply_embedding(net, x):
    return net.extra((x > 9).long().sum(1)) + x  # no sample reaches the padding index


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda: Net(lambda net, x: x if x.max() < 99 else -x), "reads a tensor's values in Python (__bool__)"),
        (lambda: Net(update_running_mean), "model.mean changes during training"),
        (lambda: build_extended_net(0, count_calls), "model.extra changes during training"),
        (lambda: build_extended_net([], lambda net, x: x if net.training else net.extra.append(0) or x), "evaluation"),
        (
            lambda: build_extended_net(torch.randn(4), lambda net, x: x + 1e-9 * net.extra),
            "extra differs between seeds",
        ),
        (lambda: build_extended_net(nn.Linear(1, 1), lambda net, x: x), "extra.weight gets no gradient"),
        (lambda: build_extended_net(nn.Embedding(5, 4, padding_idx=4), apply_embedding), "embedding with padding_idx"),
        (lambda: Net(lambda net, x: x if np.random.rand() > 1e-9 else -x), "NumPy random generator"),
        (lambda: Net(lambda net, x: x + 0 * net.layer.weight.data.sum()), "accesses a tensor's .data"),
        (lambda: Net(lambda net, x: checkpoint(torch.tanh, x, use_reentrant=False)), "activation checkpointing"),
        (build_hooked_net, "layer.weight has a gradient hook"),
        (build_net_with_shared_storage, "share storage"),
        (RecurrentNet, "second reference to lstm.weight"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_audit_detects_unstackable_behavior(model, reason):
    assert reason in build_profiled_task(model=model)[2].model.unstackable_reason


@pytest.mark.parametrize(
    ("method", "perturb_result", "reason"),
    [
        ("compute_gradient", lambda result: result["layer.bias"][-1].mul_(1.01), "the gradient of layer.bias differs"),
        ("compute_outputs", lambda result: result[-1].mul_(1.1), "a stack gives loss="),
    ],
)
def test_mismatch_in_one_row_prevents_stacking(monkeypatch, method, perturb_result, reason):
    assert build_profiled_task()[2].model.unstackable_reason is None
    original_method = getattr(VmapModel, method)

    def call_perturbed_method(*arguments):
        perturb_result(result := original_method(*arguments))
        return result

    monkeypatch.setattr(VmapModel, method, call_perturbed_method)
    assert reason in build_profiled_task()[2].model.unstackable_reason


def test_cpu_generator_prevents_stacking_on_gpu():
    stack, _ = train_stack([0.1], model=lambda: Net(lambda net, x: x * torch.rand(())))
    assert find_unstackable_reason(ReferenceBackend(stack.context, stack.runs)) is None
    stack.context.is_cuda = True
    assert "torch random generator on the CPU" in find_unstackable_reason(ReferenceBackend(stack.context, stack.runs))


def test_median_measure_receives_full_split_outside_vmap():
    def compute_median(outputs, targets):
        return np.median(outputs[targets == 1, 1].numpy())

    stack, values = train_stack([0.1, 0.5], measures={"score": compute_median})
    for row in (0, 1):
        weight, bias = (stack.get_weights()[f"layer.{name}"][row] for name in ("weight", "bias"))
        assert values[row]["train_score"] == pytest.approx(compute_median(INPUTS @ weight.T + bias, LABELS), rel=1e-5)


def test_in_place_operations_and_squeeze_preserve_metrics():
    def mutate_arguments(outputs, targets):
        return outputs.zero_().mean() + targets.zero_().sum()

    class SqueezingNet(Net):
        def forward(self, x):
            return self.layer(x.div_(2)).squeeze()

    metrics = train_stack(
        [0.1], model=SqueezingNet, train=(INPUTS[:513], LABELS[:513]), measures={"score": mutate_arguments}
    )[1][0]
    assert metrics["loss"] == pytest.approx(train_stack([0.1], train=(INPUTS[:513] / 2, LABELS[:513]))[1][0]["loss"])


def test_batch_norm_accepts_non_tensor_arguments():
    class ScaledBatchNorm(nn.BatchNorm1d):
        def forward(self, x, scale):
            return scale * super().forward(x)

    def build_net(norm, *arguments):
        (model := Net(lambda net, x: net.norm(x, *arguments))).norm = norm(4)
        return model

    assert (
        train_stack([0.1], model=lambda: build_net(ScaledBatchNorm, 1.0))[1]
        == train_stack([0.1], model=lambda: build_net(nn.BatchNorm1d))[1]
    )


def test_root_module_in_evaluation_mode_is_switched_to_training():
    stack, _ = train_stack([0.1], model=lambda: nn.Sequential(nn.Dropout(), nn.Linear(4, 2)).eval())
    assert (stack.context.is_random, stack.context.template[0].training) == (True, True)


def test_float64_arrays_are_cast_to_model_dtype():
    arrays = INPUTS.double().numpy(), LABELS.numpy()
    assert build_profiled_task(model=RecurrentNet, train=arrays)[2].model.native_dtype is None
    assert train_stack([0.1], val=arrays)[1] == train_stack([0.1], val=(INPUTS, LABELS))[1]


def test_float64_loss_weights_match_float32():
    weights = torch.arange(1, int(LABELS.max()) + 2)
    _, expected = train_stack([0.1], loss=nn.CrossEntropyLoss(weights.float()))
    assert train_stack([0.1], loss=nn.CrossEntropyLoss(weights.double()))[1] == expected


@pytest.mark.filterwarnings("ignore:.*(weight_norm|performance drop)")
def test_initializer_skips_frozen_layers_and_constant_weights_add_note():
    def build_pretrained_model():
        torch.manual_seed(1)
        return nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.utils.weight_norm(nn.Linear(4, 2)))

    assert "same weights" in build_profiled_task(model=build_pretrained_model)[2].dataset.note
    assert build_profiled_task()[2].dataset.note is None
    model = build_initialized_model(build_pretrained_model, ComponentConfig("zeros"), 0, torch.float32)
    assert model[0].weight.equal(build_pretrained_model()[0].weight)


def test_model_with_tied_weights_tuple_output_and_sampling_is_stackable():
    class SamplingAutoencoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = nn.Linear(4, 4), nn.Linear(4, 4)
            self.decoder.weight = self.encoder.weight

        def forward(self, x):
            code = self.encoder(x) + torch.randn(x.shape)
            return self.decoder(code), code.square().mean()

    fields = {
        "model": SamplingAutoencoder,
        "train": INPUTS,
        "loss": lambda outputs, x: (outputs[0] - x).square().mean() + outputs[1],
    }
    assert build_profiled_task(**fields)[2].model.unstackable_reason is None
    stack, values = train_stack([0.01, 0.1], **fields)
    assert values[1] == pytest.approx(train_stack([0.1], **fields)[1][0], rel=1e-5)
    assert stack.get_weights().keys() == SamplingAutoencoder().state_dict().keys()


def test_metrics_are_independent_of_split_type_and_streaming():
    expected = train_stack([0.1, 0.3])[1]
    for train, stream in itertools.product([(INPUTS.double().numpy(), LABELS.numpy()), ItemDataset()], [False, True]):
        stack, values = train_stack([0.1, 0.3], train=train, stream=stream)
        assert values == [pytest.approx(metrics, rel=1e-6) for metrics in expected]
        assert hasattr(stack.context.data.splits["train"], "reader") == stream


def test_oversized_dataset_is_streamed_by_batch(monkeypatch):
    monkeypatch.setattr(checksums, "MAX_RESIDENT_BYTES", 1000)
    read_rows = []
    stack, _ = train_stack([0.1], train=ItemDataset(lambda row: read_rows.append(row) or (INPUTS[row], LABELS[row])))
    assert "GiB, above the" in stack.context.workload.dataset.streaming_reason
    read_rows.clear()
    stack.run_updates(1)
    assert len(read_rows) == 100


def test_augmentation_varies_by_epoch_and_is_deterministic_per_seed():
    noisy_dataset = ItemDataset(lambda row: (torch.zeros(4) + np.random.normal(), LABELS[row]))
    stack, values = train_stack([0.1, 0.3], train=noisy_dataset)
    assert "random items" in stack.context.workload.dataset.streaming_reason
    assert len(stack.context.data.draw_batches([3], 0, 12)[0].unique()) == 1200
    assert values[1] == pytest.approx(train_stack([0.3], train=noisy_dataset)[1][0], rel=1e-5)


def test_noise_in_prepare_is_a_function_of_seed_and_update():
    stack, _ = train_stack([0.1], train=(0 * INPUTS, LABELS), prepare=lambda x: x + torch.randn_like(x))
    inputs, _ = stack.context.data.draw_batches([3, 5], 2, 2)
    for row, update in enumerate((2, 3)):
        for column, seed in enumerate((3, 5)):
            torch.manual_seed(int(np.random.default_rng([3, update, seed]).integers(2**63)))
            assert inputs[row, column].equal(torch.randn(100, 4))


def test_parameters_become_options():
    @benchmark
    def example(
        data_dir, width=8, p: float = 0, norm: Literal["a", "b"] = "a", sizes=(1, 2), cap: int | None = None, path="x"
    ):
        raise AssertionError

    options = list(
        map(attrgetter("name", "value_type", "default", "choices", "is_list", "nullable"), example.get_options())
    )
    assert options == [
        ("width", int, 8, (), False, False),
        ("p", float, 0.0, (), False, False),
        ("norm", str, "a", ("a", "b"), False, False),
        ("sizes", int, [1, 2], (), True, False),
        ("cap", int, None, (), False, True),
        ("path", str, "x", (), False, False),
    ]


def test_annotations_support_aliases_and_unresolved_names():
    type Norm = Literal["a", "b"]
    type Rate = float
    type Size = Width  # noqa: F821

    @benchmark
    def example(data_dir: Path, width: Size = 8, p: list[Rate] = (0, 1), norm: Norm | None = None) -> UndefinedType:  # noqa: F821
        raise AssertionError

    options = [(option.name, option.value_type, option.choices) for option in example.get_options()]
    assert options == [("width", int, ()), ("p", float, ()), ("norm", str, ("a", "b"))]
