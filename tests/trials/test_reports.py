"""The parsing of output, the assignment of updates, curves and checkpoint archives, without a process."""

import io
import math
import os
import tarfile
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway_spaces import limits
from headway_workers.plugin_error import PluginError
from headway_workers.runtime import trial_checkpoints
from headway_workers.runtime.trial_checkpoints import TrialCheckpoint, list_directory
from headway_workers.runtime.trial_curve import Curve, CurveState
from headway_workers.trials.output_parser import MAX_LINE_BYTES, LineSplitter, parse_line
from headway_workers.trials.report_reader import Report, ReportReader, Source, is_divergence
from headway_workers.trials.script import ScriptDefinition


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch=3/10, loss=1.5e-3, acc=91.5%", {"epoch": 3, "loss": 0.0015, "acc": 91.5}),
        ("INFO:root:val/loss = -.5 | metrics/mAP_0.5=inf.", {"val/loss": -0.5, "metrics/mAP_0.5": math.inf}),
        ("\x1b[32mloss=\x1b[0m  2.0", {"loss": 2}),
        ("loss=tensor(0.25, device='cuda:0', grad_fn=<X>) acc=np.float64(0.5)", {"loss": 0.25, "acc": 0.5}),
        ('INFO {"step": 2, "val": {"loss": 0.5}, "ok": true, "name": "a"}', {"step": 2, "val.loss": 0.5}),
        ("{'loss': 0.5, 'norm': inf, 'best': None}", {"loss": 0.5, "norm": math.inf}),
        (" 50%|##  | 1/2 [00:01<00:01, 1.0it/s, loss=7]val_loss=0.5", {"val_loss": 0.5}),
        ("Namespace(lr=0.1, shape=(1, 2), depth=3) loss=1", {"loss": 1}),
        ("version=1.2.3 size=10MB count=1,000 mode=info path=a/b=3x", {}),
        ('{"loss": ' + "[" * 10_000, {}),
    ],
    ids=range(10),
)
def test_parse_line_finds_the_named_numbers(line, expected):
    assert parse_line(line) == expected


@given(st.lists(st.binary(max_size=8).map(lambda chunk: chunk + b"\r\n"[: sum(chunk) % 3]), max_size=12))
def test_lines_do_not_depend_on_how_the_stream_is_split(chunks):
    splitter = LineSplitter()
    lines = [line for chunk in chunks for line in splitter.split_lines(chunk)] + splitter.split_lines(b"", True)
    visible_lines = (line.rstrip(b"\r").split(b"\r")[-1] for line in b"".join(chunks).split(b"\n"))
    assert lines == [line.decode(errors="replace") for line in visible_lines if line]


def test_an_overlong_line_is_dropped():
    splitter = LineSplitter()
    assert splitter.split_lines(b"x" * 2 * MAX_LINE_BYTES) + splitter.split_lines(b" a=1\nb=2\n") == ["b=2"]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("loss=3;acc=1;loss=2;acc=2", {1: {"loss": 3, "acc": 1}, 2: {"loss": 2, "acc": 2}}),
        ("epoch=1 step=10 loss=3;epoch=1 acc=1;step=20 loss=2", {10: {"loss": 3, "acc": 1}, 20: {"loss": 2}}),
        ("epoch=1;loss=4;loss=3;epoch=2;loss=2;loss=1", {1: {"loss": 3}, 2: {"loss": 1}}),
        (
            "loss=4;loss=3;epoch=1 acc=1;loss=2;loss=1;epoch=2 acc=2",
            {1: {"loss": 3, "acc": 1}, 2: {"loss": 1, "acc": 2}},
        ),
        ("step=1 loss=4;step=2 loss=3;step=1 loss=2", {1: {"loss": 4}, 2: {"loss": 3}, 3: {"loss": 2}}),
        ("step=1 loss=4;step=2 loss=3;final loss=2", {1: {"loss": 4}, 2: {"loss": 2}}),
        ("epoch=0 step=1 loss=4;epoch=1 step=1 loss=2", {1: {"loss": 4}, 2: {"loss": 2}}),
        ("{'loss': '0.5', 'epoch': '0.5'};{'loss': '2e-1', 'epoch': '1'}", {1: {"loss": 0.5}, 2: {"loss": 0.2}}),
    ],
    ids=["no step", "two steps", "heading", "unnumbered batches", "restarting step", "final", "equal step", "hf"],
)
def test_printed_values_are_assigned_to_updates(output, expected):
    process = SimpleNamespace(exit_code=0, iter_lines=lambda: [("stdout", line) for line in output.split(";")])
    curve = Curve(CurveState(0, []), {"loss": "minimize"}, 0, [])
    for report in ReportReader(process, ScriptDefinition("train.py"), ["loss"]).iter_reports():
        curve.add_report(report, 0)
    assert {point.update: point.values for point in curve.list_points()} == expected


def test_epoch_overrides_step_if_the_length_is_in_epochs():
    process = SimpleNamespace(exit_code=0, iter_lines=lambda: [("stdout", f"epoch={e} step={e}0 loss=1") for e in "12"])
    reader = ReportReader(process, ScriptDefinition("train.py", counts_epochs=True), ["loss"])
    assert [report.update for report in reader.iter_reports()] == [1, 2]


def test_only_a_loss_or_a_declared_metric_diverges():
    names = ["train/loss", "reward", "best_val_loss", "grad_norm"]
    assert [is_divergence({name: math.inf}, ["reward"]) for name in names] == [True, True, False, False]


def test_a_long_curve_keeps_its_sparse_metrics_and_its_best_and_last_points():
    curve, update_count = Curve(CurveState(Source.REPORT, []), {"loss": "minimize"}, 0, []), 40_001
    for update in range(1, update_count + 1):
        values = {"loss": abs(update - 20_001)} | ({"val_loss": 1} if update % 999 == 0 else {})
        curve.add_report(Report(update, values, Source.REPORT), 0)
    updates = {point.update for point in curve.list_points()}
    assert len(updates) < limits.MAX_CURVE_POINTS
    assert updates >= {20_001, *range(1, 4097), *range(999, update_count, 999), *range(39_902, update_count + 1)}


def test_a_final_metric_after_a_pause_at_the_last_report_is_kept():
    state = CurveState(Source.REPORT, ["loss"], {"loss": 5}, {"loss": 0.5})
    curve = Curve(state, {"loss": "minimize"}, 5, [])
    curve.add_report(Report(5, {"accuracy": 0.9}, Source.REPORT), 0)
    curve.finish(100, 0)
    assert [(point.update, point.values) for point in curve.list_points()] == [(6, {"loss": 0.5, "accuracy": 0.9})]


def test_a_checkpoint_directory_is_bounded_and_cannot_reference_the_outside(tmp_path, monkeypatch):
    (directory := tmp_path / "checkpoint").mkdir()
    os.symlink(tmp_path / "outside", directory / "link")
    with pytest.raises(PluginError, match="contains link, a special file or a link to the outside"):
        TrialCheckpoint.from_directory(directory, list_directory(directory), {})

    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"), io.BytesIO())
    with pytest.raises(tarfile.OutsideDestinationError):
        TrialCheckpoint({}, buffer.getvalue()).restore_directory(directory)

    monkeypatch.setattr(trial_checkpoints, "MAX_CHECKPOINT_BYTES", 1000)
    (directory / "large").write_bytes(bytes(1001))
    with pytest.raises(PluginError, match="exceeds the limit"):
        list_directory(directory)
