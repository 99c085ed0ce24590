"""Scripts that W&B sweep files declare, from submission to result."""

import json

import pytest

from headway_spaces.errors import SpecError
from headway_spaces.wandb import load_sweep_file

NOISY_SCRIPT = r"""
    import argparse, json, os, sys
    import helper

    parser = argparse.ArgumentParser()
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--label")
    args = parser.parse_args()
    print(args)
    log = open(f"arguments-{args.seed}-{len(args.label)}", "w")
    log.write(json.dumps(sys.argv[1:]))  # never closed
    offset = float(open("data/offset").read())
    for epoch in range(3):
        os.write(1, b"\xff\xfe" + b"x" * 200_000 + b" val_loss=99\n")
        sys.stderr.write("\r 50%|##  | 1/2 [00:01<00:01, 1.0it/s, val_loss=77]")
        print(f"epoch={epoch} val_", end="", flush=True)
        print(f"loss={helper.SCALE * args.learning_rate * epoch + offset + args.seed}")
    if args.label != "plain":
        import late_helper
        print(json.dumps({"test": {"accuracy": late_helper.ACCURACY}}), end="")
"""
NOISY_SWEEP = """
    program: noisy.py
    method: grid
    parameters:
      learning-rate: {value: 1e-1}
      seed: {values: [1, 2]}
      label: {values: [plain, "a b; touch injected $(id)"]}
"""


def run_sweep_file(project, name, text, after_submission=lambda: None):
    sweep_id = project.harness.submit(load_sweep_file(project.write_file(name, text)).spec_document)
    after_submission()
    project.harness.train_all_slices()
    return project.list_runs(sweep_id)


def test_a_script_runs_unchanged_from_its_snapshot(project):
    for name, text in {"noisy.py": NOISY_SCRIPT, "helper.py": "SCALE = 10", "late_helper.py": "ACCURACY = 0.5"}.items():
        project.write_file(name, text)
    project.write_file("data/offset", "100")

    def break_sources():
        for name in ("noisy.py", "helper.py", "late_helper.py"):
            project.write_file(name, "raise SystemExit(1)")

    runs = run_sweep_file(project, "noisy.yaml", NOISY_SWEEP, break_sources)
    assert len(runs) == 4
    for cell_values, run, curve in runs:
        assert run.error is None
        label = cell_values["benchmark.label"]
        final_values = {} if label == "plain" else {"test.accuracy": 0.5}
        assert curve == {1: {"val_loss": 101 + run.seed}, 2: {"val_loss": 102 + run.seed, **final_values}}
        arguments = json.loads(project.read_lines(f"arguments-{run.seed}-{len(label)}")[0])
        assert arguments == ["--learning-rate=0.1", f"--seed={run.seed}", f"--label={label}"]
    assert not (project.directory / "injected").exists()
    assert not (project.directory / "__pycache__").exists()


def test_a_wandb_script_gets_its_config_and_reports_through_log(project):
    script = """
        import os, wandb
        from wandb.integration.keras import WandbMetricsLogger

        with wandb.init(project="p", config={"lr": 5, "steps": 2}) as run:
            wandb.watch(object(), log="all")
            for _ in range(wandb.config.steps):
                print("score=0.5")
                value = run.config["lr"] * wandb.config.model["depth"]
                is_disabled = int(os.environ["WANDB_MODE"] == "disabled")
                wandb.log({"score": value, "image": wandb.Image(1), "is_disabled": is_disabled})
    """
    project.write_file("logger.py", script)
    sweep = "{program: logger.py, method: grid, metric: {name: score, goal: maximize}, "
    sweep += "parameters: {lr: {value: 0.25}, model: {parameters: {depth: {value: 3}}}}}"
    ((_, _, curve),) = run_sweep_file(project, "logger.yaml", sweep)
    assert curve == {update: {"score": 0.75, "is_disabled": 1} for update in (1, 2)}


def test_another_program_is_executed_and_a_failure_shows_its_stderr(project):
    project.write_file(
        "run.sh", 'if [ "$2" = 1 ]; then echo "step=4 loss=$2"; else echo "bad $HF_TOKEN" >&2; exit 3; fi'
    )
    sweep = '{program: run.sh, method: grid, command: [sh, "${program}", "${args_no_equals}"], '
    (_, _, curve), (_, failed_run, _) = run_sweep_file(
        project, "shell.yaml", sweep + "parameters: {x: {values: [1, 2]}}}"
    )
    assert curve == {4: {"loss": 1}}
    assert failed_run.error.startswith("run.sh exited with status 3. bad ***")


@pytest.mark.slow
def test_hyperband_pauses_a_script_that_prints_and_checkpoints(project):
    script = """
        import sys, headway

        path, lr = headway.get_checkpoint_directory() / "epoch", float(sys.argv[1].partition("=")[2])
        for epoch in range(int(path.read_text()) + 1 if path.exists() else 1, 71):
            path.write_text(str(epoch))
            print(f"epoch={epoch} loss={(1 - lr) ** epoch}")
    """
    project.write_file("paused.py", script)
    sweep = "{program: paused.py, method: grid, early_terminate: {type: hyperband, max_iter: 64, s: 2}, "
    runs = run_sweep_file(project, "paused.yaml", sweep + "parameters: {lr: {values: [0.5, 0.1, 0.01]}}}")
    curves_by_state = {run.state: curve for _, run, curve in runs}
    # The script is not cut off at max_iter: its later reports are merged into the last point.
    assert curves_by_state["finished"] == {
        epoch: {"loss": 0.5 ** (epoch if epoch < 64 else 70)} for epoch in range(1, 65)
    }
    assert 0 < len(curves_by_state["stopped"]) < 64


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("print('loss=1')", "rejected.py ended without reporting val_loss. It reported loss. Print a line such as"),
        ("import argparse; argparse.ArgumentParser().parse_args()", "status 2.*unrecognized arguments: --x=1"),
        (None, "program rejected.py is not in"),
    ],
)
def test_submission_rejects_a_script_that_cannot_work(project, source, message):
    path = project.write_file("rejected.py", source or "")
    if source is None:
        path.unlink()
    sweep = "{program: rejected.py, method: grid, metric: {name: val_loss}, parameters: {x: {value: 1}}}"
    with pytest.raises(SpecError, match=message):
        run_sweep_file(project, "rejected.yaml", sweep)
