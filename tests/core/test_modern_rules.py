"""Compares muon, lion, torch-sgd and parameter group scales with their reference implementations, on both backends."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lion_pytorch import Lion
from torch import nn
from torch.nn import functional
from torch.optim import _muon

from headway.exports.optimizer import render_optimizer_file
from headway_workers.core.rule_optimizer import RuleOptimizer, build_parameter_groups
from headway_workers.core.task import Task
from headway_workers.optimizers import RULES
from headway_workers.plugin_error import PluginError
from support.in_process import plan_spec_dict
from support.plain_loop import MODEL_STREAM, ORDER_STREAM, make_generator, seed_global_generators
from support.task_backends import (
    BACKEND_CLASSES,
    BASE_SPEC,
    BATCH_SIZE,
    TRAIN_SAMPLE_COUNT,
    UPDATE_COUNT,
    build_context_and_runs,
    train_with_resumption,
)

TOKENS = torch.randint(5, (34, 3), generator=torch.Generator().manual_seed(0))
TRAIN, VAL = ((tokens, tokens.sum(1) % 3) for tokens in TOKENS.split(TRAIN_SAMPLE_COUNT))
HIDDEN_NAMES = {"kernel.weight", "tall.weight", "wide.weight"}
GRID = {"epsilon": [0.02, 0.005], "weight_decay": 0.3, "epsilon_schedule": "cosine", "seeds": 2}


class TokenClassifier(nn.Module):
    def __init__(self, is_kernel_flat=False):
        super().__init__()
        self.embedding, self.kernel = nn.Embedding(5, 4), nn.Conv1d(4, 3, 3)
        self.tall, self.wide, self.head = nn.Linear(3, 7), nn.Linear(7, 4), nn.Linear(4, 3)
        if is_kernel_flat:  # torch.optim.Muon accepts only parameters of two dimensions
            self.kernel.weight = nn.Parameter(self.kernel.weight.detach().flatten(1))

    def forward(self, tokens):
        features = functional.conv1d(self.embedding(tokens).mT, self.kernel.weight.view(3, 4, 3), self.kernel.bias)
        return self.head(self.wide(self.tall(features[..., 0].tanh()).tanh()).tanh())


def get_scales(name):
    """Return the (lr_scale, weight_decay_scale) of a parameter."""
    return {"tall": (0.5, 2.0), "head": (3.0, 0.0), "embedding": (0.0, 1.0)}.get(name.partition(".")[0], (1.0, 1.0))


def build_scaled_groups(model):
    return [
        {"params": module.parameters(), "lr_scale": get_scales(name)[0], "weight_decay_scale": get_scales(name)[1]}
        for name, module in model.named_children()
    ]


def build_torch_groups(model, run, is_scaled, learning_rate=None, is_included=lambda name: True):
    groups = []
    for name, p in model.named_parameters():
        lr_scale, decay_scale = get_scales(name) if is_scaled else (1, 1)
        rate, weight_decay = (learning_rate or run.rate.epsilon) * lr_scale, run.weight_decay * decay_scale
        groups += [{"params": [p], "lr": rate, "weight_decay": weight_decay * (p.ndim > 1)}] * is_included(name)
    return groups


def build_muon(model, run, is_scaled, nesterov=True, adam_lr=3e-4, adam_beta1=0.9, beta2=0.999, mu_max=0.95):
    matrix_groups = build_torch_groups(model, run, is_scaled, is_included=HIDDEN_NAMES.__contains__)
    other_groups = build_torch_groups(model, run, is_scaled, adam_lr, lambda name: name not in HIDDEN_NAMES)
    muon = torch.optim.Muon(matrix_groups, momentum=mu_max, nesterov=nesterov)
    return [muon, torch.optim.AdamW(other_groups, betas=(adam_beta1, beta2))]


def build_lion(model, run, is_scaled, mu_max=0.9, beta2=0.99):
    return [Lion(build_torch_groups(model, run, is_scaled), betas=(mu_max, beta2))]


def build_sgd(model, run, is_scaled, mu_max, **options):
    return [torch.optim.SGD(build_torch_groups(model, run, is_scaled), momentum=mu_max, **options)]


def train_plain_loop(run, build_optimizers, is_kernel_flat=True, has_schedulers=True):
    seed_global_generators(MODEL_STREAM, 0, run.seed)
    model = TokenClassifier(is_kernel_flat).double()
    optimizers = build_optimizers(model)
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: (1 + math.cos(math.pi * t / UPDATE_COUNT)) / 2)
        for optimizer in optimizers * has_schedulers
    ]
    for rows in make_generator(ORDER_STREAM, 0, run.seed).permutation(TRAIN_SAMPLE_COUNT).reshape(-1, BATCH_SIZE):
        model.zero_grad()
        functional.cross_entropy(model(TRAIN[0][rows]), TRAIN[1][rows]).backward()
        for optimizer_or_scheduler in (*optimizers, *schedulers):
            optimizer_or_scheduler.step()
    return flatten_weights(model.state_dict())


def flatten_weights(weights):
    return {name: tensor.flatten() for name, tensor in weights.items()}


def train_backend(backend_class, spec, is_scaled=False):
    groups = build_scaled_groups if is_scaled else None
    task = Task(TokenClassifier, functional.cross_entropy, TRAIN, val=VAL, parameter_groups=groups)
    context, runs = build_context_and_runs(task, spec)
    results = train_with_resumption(backend_class, context, runs)
    return [(run, flatten_weights(weights)) for run, (weights, _) in zip(runs, results, strict=True)]


@pytest.fixture
def float64_muon(monkeypatch):
    """Make torch.optim.Muon run its Newton-Schulz iterations in float64 instead of bfloat16."""

    class Float64Torch:
        bfloat16 = torch.float64

        def __getattr__(self, name):
            return getattr(torch, name)

    monkeypatch.setattr(_muon, "torch", Float64Torch())


CASES = [
    ("muon", build_muon, {}, False),
    ("muon", build_muon, {"nesterov": False, "adam_lr": 0.01, "adam_beta1": 0.7, "beta2": 0.9, "mu_max": 0.8}, True),
    ("lion", build_lion, {}, False),
    ("lion", build_lion, {"mu_max": 0.6, "beta2": 0.8}, True),
    ("torch-sgd", build_sgd, {"mu_max": 0.9, "dampening": 0.3}, False),
    ("torch-sgd", build_sgd, {"mu_max": 0.9, "nesterov": True}, True),
]


@pytest.mark.usefixtures("float64_muon")
@pytest.mark.parametrize("backend_class", BACKEND_CLASSES)
@pytest.mark.parametrize(("name", "build_optimizers", "options", "is_scaled"), CASES)
def test_rule_matches_reference_implementation(backend_class, name, build_optimizers, options, is_scaled):
    for run, weights in train_backend(backend_class, GRID | {"optimizer": name} | options, is_scaled):
        expected = train_plain_loop(run, lambda model, run=run: build_optimizers(model, run, is_scaled, **options))
        torch.testing.assert_close(weights, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_matches_unmodified_torch_muon_within_bfloat16_rounding(shape):
    run = plan_spec_dict(BASE_SPEC | {"optimizer": "muon"}).cells[0].hyperparameters
    actual, expected = (nn.Parameter(torch.zeros(shape)) for _ in range(2))
    groups, schedules = [{"params": [actual], "is_hidden_matrix": True}], (lambda t: 0.95, lambda t: 0.02)
    optimizer = RuleOptimizer(groups, RULES["muon"], *schedules, UPDATE_COUNT, run.constants, 0.1, None)
    torch_optimizer = torch.optim.Muon([expected], lr=0.02)
    for gradient in torch.randn(UPDATE_COUNT, *shape, generator=torch.Generator().manual_seed(0)):
        actual.grad = expected.grad = gradient
        optimizer.step()
        torch_optimizer.step()
    assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.usefixtures("float64_muon")
@pytest.mark.parametrize(("name", "build_optimizers", "options", "is_scaled"), CASES[:4])
def test_exported_rule_matches_reference_implementation(name, build_optimizers, options, is_scaled):
    cell = plan_spec_dict(BASE_SPEC | GRID | {"optimizer": name} | options).cells[0]
    run = cell.hyperparameters
    exec(render_optimizer_file(cell.workload, run, {}), namespace := {})
    optimizer_class, rule = namespace["Tuned"], namespace["Rule"]()

    def build_exported_optimizers(model):
        params = optimizer_class.split_groups(model, build_scaled_groups(model), rule) if is_scaled else model
        return [optimizer_class(params)]

    actual = train_plain_loop(run, build_exported_optimizers, is_kernel_flat=False, has_schedulers=False)
    expected = train_plain_loop(run, lambda model: build_optimizers(model, run, is_scaled, **options))
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-10)
    if name == "muon":
        with pytest.raises(ValueError, match=r"Pass the model instead of model\.parameters"):
            optimizer_class(TokenClassifier().parameters())


@settings(max_examples=20)
@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 99))
def test_newton_schulz_applies_its_polynomial_to_the_singular_values_of_each_run(row_count, column_count, seed):
    matrices = np.random.default_rng(seed).normal(size=(3, row_count, column_count)) * [[[1e-3]], [[1]], [[1e3]]]
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    actual = RULES["muon"].orthogonalize_matrices(torch.from_numpy(matrices))
    np.testing.assert_allclose(actual, left * values[:, None] @ right, atol=1e-9)


def get_hidden_names(model, parameter_groups=None):
    task = Task(TokenClassifier, functional.cross_entropy, TRAIN, parameter_groups=parameter_groups)
    groups = build_parameter_groups(model, task, RULES["muon"])
    matrices = {p for group in groups if group["is_hidden_matrix"] for p in group["params"]}
    return {name for name, p in model.named_parameters() if p in matrices}


def test_hidden_matrices_exclude_embeddings_normalizations_and_the_output_layer():
    model = nn.Module()
    model.class_token, model.pos_embed = nn.Parameter(torch.ones(1, 1, 4)), nn.Parameter(torch.ones(3, 4))
    model.tokens, model.tied, model.norm = nn.Embedding(5, 4), nn.Linear(4, 5), nn.LayerNorm((3, 4))
    model.attention, model.head, model.lstm = nn.MultiheadAttention(4, 2), nn.Linear(4, 2), nn.LSTM(4, 4)
    model.tied.weight = model.tokens.weight
    expected = {"attention.in_proj_weight", "attention.out_proj.weight", "lstm.weight_ih_l0", "lstm.weight_hh_l0"}
    assert get_hidden_names(model) == expected


def test_parameter_group_overrides_the_selection_of_hidden_matrices():
    def build_groups(model):
        flags = {"head": True, "kernel": False}
        return [
            {"params": module.parameters()} | ({"is_hidden_matrix": flags[name]} if name in flags else {})
            for name, module in model.named_children()
        ]

    assert get_hidden_names(TokenClassifier(), build_groups) == {"tall.weight", "wide.weight", "head.weight"}


@pytest.mark.parametrize(
    ("build_groups", "message"),
    [
        (lambda model: None, "returned NoneType; expected a list"),
        (lambda model: model.parameters(), "group 0 is not a dict"),
        (lambda model: [{"params": model.head.parameters()}], "omits embedding.weight, kernel.weight"),
        (lambda model: [{"params": model.parameters()}, {"params": model.head.bias}], "lists head.bias twice"),
        (lambda model: [{"params": TokenClassifier().parameters()}], "not a parameter of the model"),
        (lambda model: [{"params": model.parameters(), "lr": 0.1}], "unsupported key 'lr'"),
        (lambda model: [{"params": model.parameters(), "lr_scale": -1}], "lr_scale=-1; expected"),
        (lambda model: [{"params": model.parameters(), "weight_decay_scale": math.nan}], "weight_decay_scale=nan"),
    ],
)
def test_invalid_parameter_groups_raise_plugin_error(build_groups, message):
    with pytest.raises(PluginError, match=message):
        get_hidden_names(TokenClassifier(), build_groups)
