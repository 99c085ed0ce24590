"""Every plug-in in `idioms/` trains as a plain PyTorch loop does, or is rejected at submission with its cause."""

import ast
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from headway_spaces.errors import SpecError
from plugins.idioms.harness import (
    IdiomSweep,
    assert_matches_plain_loop,
    compute_expected_output,
    find_metric_differences,
    list_run_configs,
    run_sweep,
)
from support.in_process import InProcessService

pytestmark = pytest.mark.usefixtures("forked_probe")

IDIOM_DIRECTORY = Path(__file__).parent / "idioms"

# By benchmark name: a pattern that the error message must contain.
REQUIRED_ERRORS = {"loss_broadcast": r"(?i)shape|size|broadcast", "measure_broadcast": r"(?i)shape|size|broadcast"}
PERMITTED_ERRORS = {"iterator_schedule": r"is an iterator"}

# NAG evaluates the model at theta + mu v, so its result is unspecified if the model writes to a trained parameter.
NO_NAG_SETTINGS = {"optimizers": ("cm", "adam", "adamw", "rmsprop", "adagrad")}
SAMPLED_EVALUATION_SETTINGS = {"spec_fields": {"eval_every": 8, "eval_cases": 20}}
LARGE_MODEL_SETTINGS = {
    "optimizers": ("cm",),
    "updates": 2,
    "seeds": (0,),
    "learning_rate_scale": 10,
    "spec_fields": {},
}
LIBRARY_SETTINGS = {"optimizers": ("cm", "adamw"), "updates": 24, "learning_rate_scale": 0.5}
SWEEP_SETTINGS = {
    "clamped_weights": NO_NAG_SETTINGS,
    "clipped_mlp": {"clip_norm": 0.5},
    "data_dependent_initialization": NO_NAG_SETTINGS,
    "ignored_first_batch": {"batch_size": 200},
    "large_pretrained_array": LARGE_MODEL_SETTINGS,
    "large_pretrained_tensor": LARGE_MODEL_SETTINGS,
    "late_active_constraint": NO_NAG_SETTINGS,
    "max_norm_constraint": NO_NAG_SETTINGS,
    "max_norm_embedding": NO_NAG_SETTINGS,
    "measure_broadcast": {"spec_fields": {"metric": "val_mae"}},
    "nan_measure": SAMPLED_EVALUATION_SETTINGS | {"learning_rate_scale": 10, "updates": 60},
    "padding_index": {"seeds": (0, 1, 2)},
    "rare_class_auc": {
        "learning_rate_scale": 10,
        "batch_size": 64,
        "spec_fields": {"metric": "val_auc", "eval_every": 8, "eval_cases": 100},
    },
    "shared_storage": NO_NAG_SETTINGS,
    # Of the tested optimizers, only SGD and Adagrad accept sparse gradients, and only without weight decay.
    "sparse_embedding": {"optimizers": ("cm", "adagrad"), "has_weight_decay": False},
    "step_counter": {"seeds": (0, 1, 2), "updates": 60},
    "time_major_output": SAMPLED_EVALUATION_SETTINGS | {"learning_rate_scale": 10},
    "unrolled_rnn": {"clip_norm": 1.0},
}


def choose_optimizers(sweep):
    """Return one momentum optimizer and one adaptive optimizer, sampled with the idiom's name as the seed."""
    generator = random.Random(sweep.name)
    families = ([name for name in sweep.optimizers if (name in ("cm", "nag")) == is_momentum] for is_momentum in (1, 0))
    return tuple(map(generator.choice, filter(None, families)))


def collect_sweeps(required_option=None):
    """Return a pytest parameter for each benchmark in IDIOM_DIRECTORY, or for those with `required_option`."""
    parameters = []
    for path in sorted(IDIOM_DIRECTORY.glob("*.py")):
        is_library = path.stem == "library_models"
        for node in ast.parse(path.read_text()).body:
            if not any(ast.unparse(item).startswith("benchmark") for item in getattr(node, "decorator_list", [])):
                continue
            if required_option is None or required_option in [argument.arg for argument in node.args.args]:
                settings = (LIBRARY_SETTINGS if is_library else {}) | SWEEP_SETTINGS.get(node.name, {})
                marks = [] if path.stem == "regression_cases" else [pytest.mark.slow]
                sweep = IdiomSweep(path, node.name, **settings)
                sweep = replace(sweep, optimizers=choose_optimizers(sweep))
                parameters.append(pytest.param(sweep, id=f"{path.stem}-{node.name}", marks=marks))
    return parameters


@pytest.mark.parametrize("sweep", collect_sweeps())
def test_sweep_matches_plain_loop_or_is_rejected(sweep, tmp_path):
    if sweep.name in REQUIRED_ERRORS:
        with pytest.raises(SpecError, match=REQUIRED_ERRORS[sweep.name]):
            run_sweep(sweep, tmp_path)
        return
    try:
        harness, result = run_sweep(sweep, tmp_path)
    except SpecError as error:
        if sweep.name in PERMITTED_ERRORS and re.search(PERMITTED_ERRORS[sweep.name], str(error)):
            return
        raise
    assert_matches_plain_loop(sweep, harness, result)


@pytest.mark.parametrize("sweep", collect_sweeps(required_option="enabled"))
def test_disabling_the_idiom_changes_the_plain_loop(sweep):
    """A backend that ignores the idiom must exceed the tolerance, with a margin, in a validation metric."""
    assert any(
        find_metric_differences(
            compute_expected_output(sweep, config, enabled=False).metrics,
            compute_expected_output(sweep, config).metrics,
            5 * sweep.tolerance,
        )
        for config in list_run_configs(sweep)
    )


def test_settings_and_errors_name_existing_benchmarks():
    names = {parameter.values[0].name for parameter in collect_sweeps()}
    assert {*SWEEP_SETTINGS, *REQUIRED_ERRORS, *PERMITTED_ERRORS} <= names


def test_idiom_sweep_resumes_from_multiple_checkpoints(tmp_path, monkeypatch):
    assignments = []
    train_slice = InProcessService.train

    def record_slice(harness, assignment, *arguments):
        assignments.append(assignment)
        return train_slice(harness, assignment, *arguments)

    monkeypatch.setattr(InProcessService, "train", record_slice)
    run_sweep(
        IdiomSweep(IDIOM_DIRECTORY / "plain_models.py", "linear_regression", optimizers=("cm",), seeds=(0,)), tmp_path
    )
    assert len(assignments) >= 3
