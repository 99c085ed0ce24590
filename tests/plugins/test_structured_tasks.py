"""Tasks with `compute_loss`, `evaluate` or structured batches give the numbers of a plain loop."""

import random
from collections import UserDict

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import DataLoader, default_collate

from headway import Task
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.models.base import UnstackableError
from headway_workers.plugin_error import PluginError
from headway_workers.plugins import profiling
from support.structured_tasks import build_context, build_run, compute_rows, train_plain_loop, train_with_resumption

INPUTS = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] > INPUTS[:, 1]).long()
ITEMS = [{"x": x, "y": y} for x, y in zip(INPUTS, LABELS, strict=True)]
SEQUENCES = [(x[: 1 + row % 4, None], y) for row, (x, y) in enumerate(zip(INPUTS, LABELS, strict=True))]
SEED, LEARNING_RATE, UPDATE_COUNT, BATCH_SIZE = 3, 0.3, 10, 7


def approximate_values(*values):
    return pytest.approx(tuple(map(float, values)), rel=1e-5)


def build_linear():
    return nn.Linear(4, 2)


def compute_metrics(model, batch):
    logits = model(batch["x"])
    return {"loss": cross_entropy(logits, batch["y"]), "accuracy": (logits.argmax(1) == batch["y"]).float().mean()}


def train_expected_model(build_model, compute_loss, items, collate, seed=SEED, learning_rate=LEARNING_RATE):
    def read_batch(index):
        return collate([items[row] for row in compute_rows(seed, index, BATCH_SIZE, len(items))])

    return train_plain_loop(build_model, compute_loss, read_batch, seed, learning_rate, UPDATE_COUNT)


def compute_item_loss(model, batch, update):
    return cross_entropy(model(batch["x"]), batch["y"])


class Encoding(UserDict):
    """Like Hugging Face's `BatchEncoding`, a mapping that is not a dict."""


@pytest.mark.parametrize(
    "train",
    [
        {"x": INPUTS.double().numpy(), "y": LABELS},
        DataLoader(ITEMS, 4, collate_fn=lambda items: Encoding(default_collate(items))),
    ],
    ids=["arrays", "loader"],
)
def test_stack_of_dict_batches_matches_plain_loop(train):
    task = Task(build_linear, compute_loss=compute_metrics, train=train)
    context = build_context(task, BATCH_SIZE, {"accuracy": "maximize"})
    assert context.workload.profile.unstackable_reason is None
    settings = [(0, 0.3), (0, 0.1), (1, 0.3)]
    stack = StackedBackend(context, [build_run(*setting) for setting in settings])
    stack.run_updates(UPDATE_COUNT)
    for setting, (values, _) in zip(settings, stack.evaluate(use_full_splits=True), strict=True):
        model = train_expected_model(build_linear, compute_item_loss, ITEMS, default_collate, *setting)
        expected = compute_metrics(model, {"x": INPUTS, "y": LABELS})
        assert (values["loss"], values["train_accuracy"]) == approximate_values(*expected.values())


class PackedClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.dropout = nn.LSTM(1, 2), nn.Dropout(0.2)

    def forward(self, sequences):
        return self.dropout(self.lstm(sequences)[1][0][0])


def collate_packed(items):
    sequences, labels = zip(*items, strict=True)
    return pack_sequence(sequences, enforce_sorted=False), torch.stack(labels)


def test_packed_sequences_match_plain_loop_and_measures_receive_the_whole_split():
    measures = {"median": lambda logits, labels: logits[labels == 1, 0].median()}
    train = DataLoader(SEQUENCES, 5, collate_fn=collate_packed)
    context = build_context(
        Task(PackedClassifier, cross_entropy, train, measures=measures), BATCH_SIZE, {"median": "minimize"}
    )
    assert context.workload.profile.unstackable_reason == "its batches hold a PackedSequence"
    values = train_with_resumption(context, SEED, LEARNING_RATE, UPDATE_COUNT)
    model = train_expected_model(
        PackedClassifier, lambda m, batch, _: cross_entropy(m(batch[0]), batch[1]), SEQUENCES, collate_packed
    )
    logits = model(collate_packed(SEQUENCES)[0])
    expected = cross_entropy(logits, LABELS), measures["median"](logits, LABELS)
    assert (values["loss"], values["train_median"]) == approximate_values(*expected)


def collate_padded(items):
    return pad_sequence([sequence for sequence, _ in items], batch_first=True)


def test_update_keyword_and_evaluate_match_plain_loop_on_padded_batches():
    def compute_loss(model, batch, update):
        return (model(batch) - 1).square().mean() / (1 + update)

    def evaluate_batches(model, batches):
        return {"maximum": max(model(batch).max() for batch in batches), "batch_count": len(batches)}

    train, val = (DataLoader(items, 3, collate_fn=collate_padded) for items in (SEQUENCES, SEQUENCES[:7]))
    task = Task(lambda: nn.Linear(1, 1), compute_loss=compute_loss, evaluate=evaluate_batches, train=train, val=val)
    context = build_context(task, BATCH_SIZE, {"maximum": "minimize", "batch_count": "minimize"})
    values = train_with_resumption(context, SEED, LEARNING_RATE, UPDATE_COUNT)
    model = train_expected_model(task.model, compute_loss, SEQUENCES, collate_padded)
    expected_loss = sum(len(batch) * compute_loss(model, batch, UPDATE_COUNT) for batch in val) / 7
    expected = expected_loss, max(model(batch).max() for batch in val), 3, 5
    names = ("val_loss", "val_maximum", "val_batch_count", "train_batch_count")
    assert tuple(values[name] for name in names) == approximate_values(*expected)


class TwoInputNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = build_linear()

    def forward(self, left, right=None):
        if right is None:
            left, right = torch.tensor([list(map(float, text.split())) for text in left]).chunk(2, 1)
        return self.layer(torch.cat([left, right], 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "reason"),
    [
        ([((x[:2], x[2:]), y) for x, y in zip(INPUTS, LABELS, strict=True)], None),
        (({"right": INPUTS[:, 2:], "left": INPUTS[:, :2]}, LABELS), None),
        (([" ".join(map(str, x)) for x in INPUTS.tolist()], LABELS), "its batches hold a value of type str"),
    ],
    ids=["tuple", "dict", "strings"],
)
def test_inputs_are_unpacked_for_the_model(train, reason):
    context = build_context(Task(TwoInputNet, cross_entropy, train), BATCH_SIZE)
    assert context.workload.profile.unstackable_reason == reason
    model = train_expected_model(build_linear, compute_item_loss, ITEMS, default_collate)
    values = train_with_resumption(context, SEED, LEARNING_RATE, UPDATE_COUNT)
    assert values["loss"] == pytest.approx(cross_entropy(model(INPUTS), LABELS).item(), rel=1e-5)


def test_varying_shapes_prevent_stacking():
    train = DataLoader([item for item in SEQUENCES if len(item[0]) > 2], collate_fn=collate_padded)
    context = build_context(Task(lambda: nn.Linear(1, 1), compute_loss=lambda m, x: m(x).mean(), train=train), 1)
    assert context.workload.profile.unstackable_reason == "its batches differ in shape"
    with pytest.raises(UnstackableError, match="differ in shape"):
        context.data.draw_batches([0], 0, 10)


@pytest.mark.slow
def test_batch_without_labels_is_excluded_from_the_mean():
    val = {"x": INPUTS[:14], "y": torch.cat([torch.full((7,), -100), LABELS[7:14]])}
    task = Task(
        build_linear, compute_loss=lambda model, batch: compute_item_loss(model, batch, 0), train=ITEMS, val=val
    )
    values = train_with_resumption(build_context(task, BATCH_SIZE), SEED, LEARNING_RATE, UPDATE_COUNT)
    model = train_expected_model(build_linear, compute_item_loss, ITEMS, default_collate)
    assert values["val_loss"] == pytest.approx(cross_entropy(model(INPUTS[7:14]), LABELS[7:14]).item(), rel=1e-5)


@pytest.mark.slow
def test_private_generator_of_a_collate_function_survives_resumption():
    def build_collate():
        rng = random.Random(0)
        return lambda items: default_collate(items) | {"x": default_collate(items)["x"] + rng.random()}

    collate = build_collate()
    task = Task(build_linear, compute_loss=compute_metrics, train=DataLoader(ITEMS, collate_fn=collate))
    profiled_context = build_context(task, BATCH_SIZE, {"accuracy": "maximize"})
    assert profiled_context.workload.dataset.is_stateful
    backend = ReferenceBackend(profiled_context, [build_run(SEED, LEARNING_RATE)])
    backend.run_updates(UPDATE_COUNT)
    expected = backend.evaluate(use_full_splits=True)[0].values
    assert train_with_resumption(profiled_context, SEED, LEARNING_RATE, UPDATE_COUNT) == expected


def compute_losses(model, batch, reduction="mean"):
    return cross_entropy(model(batch["x"]), batch["y"], reduction=reduction)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"compute_loss": lambda m, b: compute_losses(m, b, "none")}, r"Task.compute_loss has shape \[2\].*its mean"),
        ({"compute_loss": lambda m, b: compute_losses(m, b, "sum")}, "'loss' from Task.compute_loss is a sum"),
        (
            {"compute_loss": lambda m, b: compute_losses(m, b).item()},
            "Task.compute_loss must return.*do not call .item",
        ),
        ({"compute_loss": lambda m, b: {"error": compute_losses(m, b)}}, r"keys \['error'\], but no loss"),
        ({"compute_loss": lambda m, b: {"loss": compute_losses(m, b), "logits": m(b["x"])}}, "'logits' from"),
        ({"compute_loss": compute_metrics}, r"goals\['accuracy'\] is None, but each metric of Task.compute_loss"),
        ({"compute_loss": lambda batch: 0}, r"expected a function compute_loss\(model, batch\)"),
        ({"evaluate": lambda model, batches: 0.5}, "Task.evaluate returns float"),
        ({"loss": cross_entropy}, "exactly one of loss"),
        ({"measures": {"error": cross_entropy}}, "measures and prepare apply only to a Task with loss"),
        ({"parameter_groups": lambda model: [{"params": [model.weight]}]}, "parameter_groups omits bias"),
    ],
)
def test_invalid_task_is_rejected(fields, pattern):
    with pytest.raises((PluginError, TypeError), match=pattern):
        build_context(Task(build_linear, **{"compute_loss": compute_losses, "train": ITEMS} | fields), BATCH_SIZE)


@pytest.fixture(scope="module")
def module_class():
    import lightning
    import torchmetrics

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.accuracy = build_linear(), torchmetrics.Accuracy("multiclass", num_classes=2)

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch, batch_idx):
            loss = cross_entropy(self(batch["x"]), batch["y"], label_smoothing=0.1) / (1 + self.global_step)
            self.log("train_loss", loss.detach(), prog_bar=True)
            return {"loss": loss}

        def validation_step(self, batch, batch_idx):
            self.accuracy(logits := self(batch["x"]), batch["y"])
            self.log_dict({"val_loss": cross_entropy(logits, batch["y"]), "val/acc": self.accuracy, "val_norm": 1.0})
            return logits

        def on_train_epoch_end(self):
            pass

    return Classifier


@pytest.mark.slow
def test_lightning_steps_match_plain_loop(module_class):
    task = Task.from_lightning(module_class, DataLoader(ITEMS, 5), DataLoader(ITEMS[:9], 4))
    context = build_context(task, BATCH_SIZE, {"acc": "maximize"})
    assert context.workload.profile.warning.endswith("hooks of Classifier: on_train_epoch_end.")
    assert context.evaluator.metric_names == ["val_loss", "val_acc", "loss", "train_acc"]
    values = train_with_resumption(context, SEED, LEARNING_RATE, UPDATE_COUNT)

    def compute_loss(model, batch, update):
        return cross_entropy(model(batch["x"]), batch["y"], label_smoothing=0.1) / (1 + update)

    model = train_expected_model(build_linear, compute_loss, ITEMS, default_collate)
    expected = compute_metrics(model, default_collate(ITEMS[:9]))
    assert (values["val_loss"], values["val_acc"]) == approximate_values(*expected.values())


@pytest.mark.slow
def test_lightning_module_is_stacked_unless_it_reads_the_update(module_class):
    class Stateless(module_class):
        def training_step(self, batch, batch_idx):
            return cross_entropy(self(batch["x"]), batch["y"])

        validation_step = training_step

    class IndexReader(Stateless):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) * (2 if batch_idx == 100 else 1)

    tasks = (Task.from_lightning(build_model, ITEMS) for build_model in (Stateless, IndexReader))
    reasons = [build_context(task, BATCH_SIZE).workload.profile.unstackable_reason for task in tasks]
    assert reasons[0] is None
    assert "reads batch_idx or global_step" in reasons[1]


@pytest.mark.slow
def test_lightning_misuse_is_reported(module_class):
    class EpochReader(module_class):
        def training_step(self, batch):
            return self.current_epoch * self(batch["x"]).mean()

    context = build_context(Task(module_class, cross_entropy, (INPUTS, LABELS)), BATCH_SIZE)
    assert "training_step is not used. To use it, call Task.from_lightning" in context.workload.profile.warning
    for build_model, pattern in ((EpochReader, "reads current_epoch"), (build_linear, "expected a LightningModule")):
        with pytest.raises(PluginError, match=pattern):
            build_context(Task.from_lightning(build_model, ITEMS), BATCH_SIZE)


def test_evaluate_may_be_undefined_on_a_subset():
    def evaluate_batches(model, batches):
        if (sample_count := sum(len(batch["y"]) for batch in batches)) < len(ITEMS):
            raise ValueError("Only one class is present.")
        return {"count": sample_count}

    task = Task(build_linear, compute_loss=compute_losses, evaluate=evaluate_batches, train=ITEMS)
    backend = ReferenceBackend(build_context(task, BATCH_SIZE, {"count": "maximize"}), [build_run(SEED, 0.1)])
    assert [backend.evaluate(use_full_splits)[0].values["train_count"] for use_full_splits in (False, True)] == [
        None,
        30,
    ]


def test_large_model_is_not_tested_for_stacking(monkeypatch):
    monkeypatch.setattr(profiling, "MAX_STACKED_PARAMETERS", 9)
    context = build_context(Task(build_linear, compute_loss=compute_losses, train=ITEMS), BATCH_SIZE)
    assert context.workload.profile.unstackable_reason == "the model has over 9 parameters"
