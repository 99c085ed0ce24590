"""The `cuda_graphs` backend on a real GPU, against a plain loop on that GPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import DatasetInfo, Evaluation, ModelProfile, RunHyperparameters, Workload
from headway_workers.core.backends.graphs.backend import CompiledCudaGraphsBackend, CudaGraphsBackend
from headway_workers.core.backends.graphs.run import Scope
from headway_workers.core.context import TrainingContext
from headway_workers.core.cuda_runtime import CudaRuntime
from headway_workers.core.plugin_optimizer import OPTIMIZER_FACTORIES
from headway_workers.core.task import Task
from headway_workers.options import ComponentConfig
from headway_workers.runtime.messages import Checkpoint, Job, Slice
from headway_workers.runtime.worker import Worker
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DEVICE = torch.device("cuda")
SAMPLE_COUNT, BATCH_SIZE, LENGTH, VOCABULARY_SIZE, WIDTH, UPDATE_COUNT, WARMUP_UPDATES = 256, 32, 16, 16, 64, 40, 30
TOKENS = torch.randint(VOCABULARY_SIZE, (SAMPLE_COUNT, LENGTH), generator=torch.Generator().manual_seed(0))
LABELS = TOKENS[:, -1].clone()
METRICS = (Metric("val_loss", "val", "loss", "minimize"),)
INIT_STREAM, ORDER_STREAM, UPDATE_STREAM = 1, 2, 4


class TokenClassifier(nn.Module):
    def __init__(self, build_body):
        super().__init__()
        self.embedding, self.body = nn.Embedding(VOCABULARY_SIZE, WIDTH), build_body()
        self.dropout, self.head = nn.Dropout(0.3), nn.Linear(WIDTH, VOCABULARY_SIZE)

    def forward(self, tokens):
        features = self.body(self.embedding(tokens))
        return self.head(self.dropout((features[0] if isinstance(features, tuple) else features)[:, -1]))


class HostRead(nn.Module):
    def forward(self, x):
        return x / x.abs().max().item()


MODELS = {
    "convnet": lambda: nn.Sequential(nn.Conv1d(LENGTH, 32, 3, padding=1, bias=False), nn.BatchNorm1d(32), nn.Tanh()),
    "transformer": lambda: nn.TransformerEncoderLayer(WIDTH, 2, 128, 0.1, "gelu", batch_first=True),
    "lstm": lambda: nn.LSTM(WIDTH, WIDTH, batch_first=True),
    "host_read": HostRead,
}


class CountingSgd(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            group["step"] = group.get("step", 0) + 1
            for p in group["params"]:
                p.sub_(p.grad + 0.01 * torch.randn_like(p), alpha=10 * group["lr"] / group["step"] ** 0.5)


OPTIMIZERS = {
    "adamw": lambda model, lr: torch.optim.AdamW(model.parameters(), lr, eps=1e-3, weight_decay=0),
    "rmsprop": lambda model, lr: torch.optim.RMSprop(model.parameters(), lr, eps=1e-2),
    "sgd": lambda model, lr: torch.optim.SGD(model.parameters(), 5 * lr, momentum=0.9),
    "counting": lambda model, lr: CountingSgd(model.parameters(), {"lr": lr}),
}


@pytest.fixture(autouse=True)
def optimizer_plugins(monkeypatch):
    for name, build in OPTIMIZERS.items():
        monkeypatch.setitem(OPTIMIZER_FACTORIES, name, partial(lambda f, model, run: f(model, run.rate.epsilon), build))


def build_task(model_name):
    model = partial(TokenClassifier, MODELS[model_name])
    return Task(model=model, loss=functional.cross_entropy, train=(TOKENS, LABELS), val=(TOKENS, LABELS))


def build_workload(rule="plugin", updates=UPDATE_COUNT, **fields):
    dataset = DatasetInfo("plug-in", SAMPLE_COUNT, 0, val_samples=SAMPLE_COUNT)
    profile = ModelProfile(10**5, 10**6, 10**4, 200, user_defined=True, native_dtype="float32")
    evaluation = Evaluation((updates,), (updates,), SAMPLE_COUNT)
    return Workload(
        ComponentConfig("tokens"), dataset, profile, ComponentConfig(rule), updates, BATCH_SIZE, evaluation, **fields
    )


def build_runs(optimizer_name, **fields):
    optimizer, init = optimizer_name and ComponentConfig(optimizer_name), ComponentConfig("torch")
    rates = [LearningRateSchedule(epsilon, warmup=WARMUP_UPDATES) for epsilon in (0.002, 0.004)]
    pairs = [(seed, rate) for seed in (0, 1) for rate in rates]
    return [RunHyperparameters(s, MomentumSchedule(0.9), r, init, optimizer=optimizer, **fields) for s, r in pairs]


def seed_torch(stream, counter, seed):
    torch.manual_seed(int(np.random.default_rng([stream, counter, seed]).integers(2**63)))


def train_plain_loop(model_name, optimizer_name, run, updates, use_bfloat16):
    """Return the initial and the final parameters."""
    seed_torch(INIT_STREAM, 0, run.seed)
    model = TokenClassifier(MODELS[model_name]).to(DEVICE)
    initial = {name: p.detach().clone() for name, p in model.named_parameters()}
    optimizer = OPTIMIZERS[optimizer_name](model, run.rate.epsilon)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda update: min(1, (update + 1) / WARMUP_UPDATES))
    for update in range(updates):
        epoch, index = divmod(update, SAMPLE_COUNT // BATCH_SIZE)
        order = np.random.default_rng([ORDER_STREAM, epoch, run.seed]).permutation(SAMPLE_COUNT)
        rows = order.reshape(-1, BATCH_SIZE)[index]
        seed_torch(UPDATE_STREAM, update, run.seed)
        optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=use_bfloat16):
            outputs = model(TOKENS[rows].to(DEVICE))
        functional.cross_entropy(outputs.float(), LABELS[rows].to(DEVICE)).backward()
        optimizer.step()
        scheduler.step()
    return initial, dict(model.named_parameters())


def assert_matches_plain_loop(weights, model_name, optimizer_name, runs, updates=UPDATE_COUNT, use_bfloat16=False):
    """Compare the error with the distance that training covers. Other dropout masks would give over 10%."""
    for row, run in enumerate(runs):
        initial, final = train_plain_loop(model_name, optimizer_name, run, updates, use_bfloat16)
        error = torch.cat([(weights[name][row].to(DEVICE) - p).flatten() for name, p in final.items()]).norm()
        distance = torch.cat([(initial[name] - p).flatten() for name, p in final.items()]).norm()
        assert error < (0.03 if use_bfloat16 else 0.002) * distance


def train_backend(model_name, runs, workload, backend_class=CudaGraphsBackend):
    """Return the backend, and each run's scope, whether it is compiled, and its rejection after the last replay."""
    context = TrainingContext(build_task(model_name), METRICS, workload, DEVICE)
    context.activate()
    backend = backend_class(context, runs)
    backend.run_updates(5)
    backend.evaluate(use_full_splits=True)
    backend.run_updates(UPDATE_COUNT - 6)
    modes = {(run.scope, run.is_compiled, run.rejection) for run in backend.graph_runs}
    backend.run_updates(1)
    return backend, modes


@pytest.mark.parametrize(
    ("model_name", "optimizer_name", "precision"),
    [
        ("convnet", "sgd", "auto"),
        ("convnet", "rmsprop", "auto"),
        ("convnet", "adamw", "bfloat16"),
        ("transformer", "adamw", "auto"),
        ("transformer", "sgd", "bfloat16"),
        ("lstm", "adamw", "auto"),
    ],
)
def test_whole_update_is_replayed_and_matches_plain_loop(model_name, optimizer_name, precision):
    runs = build_runs(optimizer_name)
    backend, modes = train_backend(model_name, runs, build_workload(precision=precision))
    assert modes == {(Scope.UPDATE, False, None)}
    use_bfloat16 = precision == "bfloat16"
    assert_matches_plain_loop(backend.get_weights(), model_name, optimizer_name, runs, use_bfloat16=use_bfloat16)


def test_built_in_rule_is_replayed_and_matches_torch_optim():
    runs = build_runs(None, constants={"beta2": 0.999, "adam_eps": 1e-3})
    backend, modes = train_backend("transformer", runs, build_workload("adamw"))
    assert modes == {(Scope.UPDATE, False, None)}
    assert_matches_plain_loop(backend.get_weights(), "transformer", "adamw", runs)


def test_compiled_model_is_replayed_and_compiled_once():
    torch._dynamo.utils.counters.clear()
    runs = build_runs("sgd")
    backend, modes = train_backend("convnet", runs, build_workload(), CompiledCudaGraphsBackend)
    assert modes == {(Scope.UPDATE, True, None)}
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    assert_matches_plain_loop(backend.get_weights(), "convnet", "sgd", runs)


@pytest.mark.parametrize(
    ("model_name", "optimizer_name", "expected_scope"),
    [("convnet", "counting", Scope.GRADIENTS), ("host_read", "sgd", None)],
)
def test_uncapturable_code_runs_eagerly(model_name, optimizer_name, expected_scope):
    runs = build_runs(optimizer_name)
    backend, modes = train_backend(model_name, runs, build_workload())
    assert {scope for scope, _, _ in modes} == {expected_scope}, modes
    assert_matches_plain_loop(backend.get_weights(), model_name, optimizer_name, runs)


class MemoryCheckpoints(dict):
    def save(self, name, tensors):
        assert all(tensor.is_cpu for tensor in tensors.values())
        self[name] = tensors
        return [Checkpoint(name, row) for row in range(len(next(iter(tensors.values()))))]

    def load(self, checkpoints):
        keys = self[checkpoints[0].name]
        return {key: torch.stack([self[item.name][key][item.row] for item in checkpoints]) for key in keys}


@pytest.mark.parametrize("should_keep_session", [False, True])
def test_worker_selects_graphs_and_continues_across_slices(tmp_path, should_keep_session):
    store, runs, workload = MemoryCheckpoints(), build_runs("sgd"), build_workload(updates=100)
    worker = Worker(DEVICE, tmp_path, store, should_keep_session=should_keep_session)
    worker._build_task = lambda workload, snapshot: (build_task("transformer"), METRICS)
    jobs = [Job(index, run) for index, run in enumerate(runs)]
    for start, target in ((0, 50), (50, 100)):
        results = []
        list(worker.train(Slice("slice", workload, tuple(jobs), start, target, 600), results, lambda: False))
        assert [(result.error, result.backend[0]) for result in results] == [(None, "cuda_graphs")] * len(runs), results
        jobs = [replace(job, checkpoint=result.checkpoint) for job, result in zip(jobs, results, strict=True)]
    assert_matches_plain_loop(store.load([job.checkpoint for job in jobs]), "transformer", "sgd", runs, 100)


def test_graph_survives_other_graphs_of_its_stream_and_a_failed_capture():
    cuda, x = CudaRuntime(DEVICE), torch.randn(64, 4096, device=DEVICE)
    output, stream = torch.zeros(64, 64, device=DEVICE), cuda.create_stream()

    def compute_output():
        output.copy_(x @ x.T + torch.rand_like(output))

    with cuda.use_stream(stream):
        compute_output()
        graph = cuda.capture_graph(compute_output)
        cuda.capture_graph(compute_output)  # destroyed at once, which frees the stream's cuBLAS workspace
        with pytest.raises(RuntimeError):
            cuda.capture_graph(lambda: x.sum().item())
    torch.cuda.empty_cache()
    outputs = []
    for function in (graph.replay, compute_output):
        torch.cuda.manual_seed(3)
        function()
        outputs.append((output.clone(), torch.rand(4, device=DEVICE)))
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-3)
