"""Runs of one seed share each batch and a frozen backbone, and keep the numbers of separate plain loops."""

import functools
import io
import pickle
from dataclasses import replace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.optim import SGD

from headway_workers import cost_model
from headway_workers.configs import BestPoint
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.state.copy_on_write import get_data_address
from headway_workers.core.state.rows import get_row, stack_rows
from headway_workers.core.state.snapshot import StateSnapshot
from headway_workers.runtime.messages import Job, Slice
from headway_workers.runtime.partitioning import partition_jobs
from support.plain_loop import MODEL_STREAM, seed_global_generators
from support.reference_sweep import (
    BATCH_SIZE,
    FEATURE_COUNT,
    UPDATE_COUNT,
    PlainLoop,
    TaskWorker,
    assert_equal_weights,
    assert_runs_equal_loop,
    build_mlp,
    build_run,
    build_task,
    build_workload,
    export_weights,
    register_optimizer,
    train_runs,
    train_slice,
)

RUNS = [build_run(epsilon) for epsilon in (0.01, 0.03, 0.1)]
BACKBONE_WIDTH = 512  # its square in float32 is the smallest backbone


def build_sgd(model, lr):
    return SGD([p for p in model.parameters() if p.requires_grad], lr, momentum=0.9)


@pytest.fixture(autouse=True)
def _register_sgd(monkeypatch):
    register_optimizer(monkeypatch, build_sgd)


def test_each_batch_is_read_once_per_seed(tmp_path):
    worker, runs = TaskWorker(build_task(), tmp_path), [*RUNS, *(replace(run, seed=1) for run in RUNS)]
    assert_runs_equal_loop(worker, build_workload(accumulate=2), runs, PlainLoop(build_sgd, accumulate=2))
    assert worker.task.train.read_count == 2 * UPDATE_COUNT * 2 * BATCH_SIZE


def test_equal_initial_models_are_evaluated_once(tmp_path):
    context = TaskWorker(build_task(), tmp_path).get_context(build_workload())
    with mock.patch.object(context.evaluator, "evaluate", wraps=context.evaluator.evaluate) as evaluate:
        evaluations = ReferenceBackend(context, [*RUNS, build_run(0.1, init_scale=0)]).evaluate(use_full_splits=True)
    assert evaluate.call_count == 2
    seed_global_generators(MODEL_STREAM, 0, 0)
    expected = PlainLoop(build_sgd).compute_val_loss(build_mlp())
    assert [evaluation.values["val_loss"] == expected for evaluation in evaluations] == [True, True, True, False]
    assert [evaluation.values["epsilon"] for evaluation in evaluations] == [0.01, 0.03, 0.1, 0.1]


def test_python_state_of_an_older_checkpoint_loads():
    class OlderPickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor):
                torch.save(value, tensor_buffer := io.BytesIO())
                return 0, tensor_buffer.getvalue(), True, False, False
            return None

    OlderPickler(buffer := io.BytesIO()).dump({"attributes": {"history": torch.arange(3)}})
    StateSnapshot({"attributes": (attributes := {})}).load_changes(buffer.getvalue(), torch.device("cpu"))
    assert attributes["history"].tolist() == [0, 1, 2]


def test_groups_fit_the_memory_budget(monkeypatch, tmp_path):
    workload = build_workload()
    monkeypatch.setattr(cost_model, "CPU_LOCKSTEP_BYTES", 3 * 3 * 4 * workload.profile.parameter_count)  # three runs
    jobs = [Job(index, build_run(0.1, seed=int(index > 4))) for index in range(7)]
    groups = partition_jobs(TaskWorker(build_task(), tmp_path).get_context(workload), jobs, 1.0)
    assert [[job.training_id for job in group.jobs] for group in groups] == [[0, 1], [2, 3, 4], [5, 6]]


class InputScaler(nn.Module):
    def forward(self, inputs):
        return inputs.mul_(2)


class ErrorHistory(nn.Module):
    """Its buffer's shape and its Python state depend on the run."""

    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.zeros(0))

    def forward(self, inputs):
        if self.training:
            self.history = torch.cat([self.history, inputs.detach()[inputs > 0.2]])
        return inputs * (1 + len(self.history) / 100)


class GlobalToggle(nn.Module):
    sign = 1

    def forward(self, inputs):
        if self.training:
            GlobalToggle.sign *= -1
        return inputs + GlobalToggle.sign / 10


@pytest.mark.parametrize(
    "build_model",
    [lambda: nn.Sequential(InputScaler(), build_mlp()), lambda: nn.Sequential(build_mlp(), ErrorHistory())],
    ids=["modified-inputs", "ragged-state"],
)
def test_runs_are_isolated(build_model, tmp_path):
    worker = TaskWorker(build_task(build_model), tmp_path)
    assert_runs_equal_loop(worker, build_workload(), RUNS, PlainLoop(build_sgd, build_model))
    assert worker.task.train.read_count == UPDATE_COUNT * BATCH_SIZE


def test_best_weights_of_ragged_runs(tmp_path):
    workload, worker = (
        build_workload(),
        TaskWorker(build_task(lambda: nn.Sequential(build_mlp(), ErrorHistory())), tmp_path),
    )
    points = tuple(range(1, UPDATE_COUNT + 1))
    evaluation = replace(
        workload.evaluation, points=points, full_points=points, best_point=BestPoint("val_loss", "minimize")
    )
    results = train_runs(worker, replace(workload, evaluation=evaluation), RUNS, boundaries=())
    for result in results:
        model, weights = worker.task.model(), export_weights(worker, result)
        model[1].history = weights["1.history"]
        model.load_state_dict(weights)
        assert PlainLoop(build_sgd).compute_val_loss(model) == min(point.values["val_loss"] for point in result.points)


def test_runs_that_modify_a_class_attribute_train_alone(tmp_path):
    def build_model():
        return nn.Sequential(build_mlp(), GlobalToggle())

    # With two runs, the second reverts each change of the first.
    worker, loop = TaskWorker(build_task(build_model), tmp_path), PlainLoop(build_sgd, build_model)
    assert_runs_equal_loop(worker, build_workload(), RUNS[:2], loop)


def build_pretrained_layer(seed=1):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Linear(BACKBONE_WIDTH, BACKBONE_WIDTH).requires_grad_(False)


class Adapter(nn.Module):
    """`projection` is frozen but depends on the seed. From `drift_start` on, training modifies the backbone's bias."""

    def __init__(self, backbone, drift_start=None):
        super().__init__()
        self.encoder, self.backbone, self.tied_backbone = nn.Linear(FEATURE_COUNT, BACKBONE_WIDTH), backbone, backbone
        self.norm = nn.BatchNorm1d(BACKBONE_WIDTH, affine=False)
        self.projection = nn.Linear(BACKBONE_WIDTH, 1).requires_grad_(False)
        self.drift_start = drift_start

    def forward(self, inputs):
        if self.training and self.drift_start is not None and self.norm.num_batches_tracked >= self.drift_start:
            self.backbone.bias.data.lerp_(self.encoder.bias.detach(), 0.5)
        return self.projection(self.norm(self.backbone(self.encoder(inputs)).tanh()))


BACKBONE_KEYS = {f"{name}.{kind}" for name in ("backbone", "tied_backbone") for kind in ("weight", "bias")}


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("drift_start", [None, 3])
def test_exported_weights_omit_only_the_unchanged_backbone(is_cached, drift_start, tmp_path):
    get_backbone = functools.cache(build_pretrained_layer) if is_cached else build_pretrained_layer
    worker = TaskWorker(build_task(lambda: Adapter(get_backbone(), drift_start)), tmp_path)
    loop, runs = (
        PlainLoop(build_sgd, lambda: Adapter(build_pretrained_layer(), drift_start)),
        [*RUNS[:2], build_run(0.1, 2)],
    )
    omitted_keys = {key for key in BACKBONE_KEYS if drift_start is None or key.endswith("weight")}
    for run, result in zip(runs, train_runs(worker, build_workload(), runs), strict=True):
        model = Adapter(build_pretrained_layer())
        assert set(model.load_state_dict(export_weights(worker, result), strict=False).missing_keys) == omitted_keys
        assert_equal_weights(dict(model.state_dict()), loop.train(run).state_dict())
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 2**18


def test_backbone_is_held_once_and_an_older_checkpoint_loads(tmp_path):
    models = []

    def record_model(model):
        models.append(model)
        return [{"params": list(model.parameters())}]

    task, runs = build_task(lambda: Adapter(build_pretrained_layer()), parameter_groups=record_model), RUNS[:2]
    context = TaskWorker(task, tmp_path).get_context(build_workload())
    backend = ReferenceBackend(context, runs)
    backend.run_updates(3)
    state = {f"buffer/backbone.{name}": torch.stack([p, p]) for name, p in build_pretrained_layer().named_parameters()}
    backend = ReferenceBackend(context, runs, 3, backend.state_dict() | state)
    backend.run_updates(UPDATE_COUNT - 3)
    backend.evaluate(use_full_splits=True)
    assert not state.keys() & backend.state_dict().keys()
    assert len({get_data_address(model.backbone.weight) for model in models}) == 1
    expected = PlainLoop(build_sgd, task.model).train(runs[1])
    assert torch.equal(backend.get_weights()["encoder.weight"][1], expected.encoder.weight)


def test_resuming_with_another_backbone_fails(tmp_path):
    workload, results = build_workload(), []
    worker = TaskWorker(build_task(lambda: Adapter(build_pretrained_layer())), tmp_path)
    job = Job(0, RUNS[0], train_slice(worker, workload, [Job(0, RUNS[0])], 0, 2)[0].checkpoint)
    worker = TaskWorker(build_task(lambda: Adapter(build_pretrained_layer(seed=2))), tmp_path)
    list(worker.train(Slice("slice", workload, (job,), 2, 4, 600), results, lambda: False))
    assert "returns different frozen parameters than when this run started" in results[0].error


def test_small_frozen_layer_stays_in_the_exported_weights(tmp_path):
    def build_model():
        model = build_mlp()
        nn.init.eye_(model[0].weight).requires_grad_(False)
        return model

    worker = TaskWorker(build_task(build_model), tmp_path)
    assert_runs_equal_loop(worker, build_workload(), RUNS[:1], PlainLoop(build_sgd, build_model))


def test_runs_from_different_checkpoints_resume_together(tmp_path):
    def build_model():
        return nn.Sequential(build_mlp(), ErrorHistory())

    worker, workload = TaskWorker(build_task(build_model), tmp_path), build_workload()
    jobs = [Job(index, run) for index, run in enumerate(RUNS)]
    jobs = [replace(job, checkpoint=train_slice(worker, workload, [job], 0, 4)[0].checkpoint) for job in reversed(jobs)]
    for job, result in zip(jobs, train_slice(worker, workload, jobs, 4, UPDATE_COUNT), strict=True):
        expected = PlainLoop(build_sgd, build_model).train(job.hyperparameters)
        assert_equal_weights(export_weights(worker, result), expected.state_dict())


DTYPES = st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64])
TENSORS = st.builds(
    lambda shape, dtype, start: torch.arange(start, start + torch.Size(shape).numel()).reshape(shape).to(dtype),
    st.lists(st.integers(0, 2), max_size=2),
    DTYPES,
    st.integers(0, 9),
)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), TENSORS), min_size=1, max_size=3))
def test_ragged_rows_round_trip(rows):
    order = list(reversed(range(len(rows))))
    stacked = {key: tensor[order] for key, tensor in stack_rows(rows).items()}
    for row, index in enumerate(order):
        assert_equal_weights(get_row(stacked, row), rows[index])
