"""The translation of W&B sweep files, and the distributions that it needs."""

import json
import math
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from headway_spaces.errors import SpecError
from headway_spaces.spec.axes import parse_axis
from headway_spaces.spec.model import parse_spec
from headway_spaces.wandb import translate_sweep
from support.in_process import plan_spec_dict
from support.processes import ROOT, invoke_headway


def translate_text(parameters, method="random", extra=""):
    return translate_sweep(f"program: a.py\nmethod: {method}\nparameters: {{{parameters}}}\n{extra}".encode(), "a")


def translate_axis(definition, method="random"):
    sweep = translate_text(f"x: {definition}", method)
    return parse_axis("x", sweep.spec_document["benchmark"]["x"], sweep.options[0])


@pytest.mark.parametrize(
    ("definition", "compute_quantile"),
    [
        ("min: 1e-5, max: 0.1", stats.uniform(1e-5, 0.1 - 1e-5).ppf),
        ("min: 1, max: 4", stats.randint(1, 5).ppf),
        ("distribution: log_uniform, min: -4, max: 0", stats.loguniform(math.exp(-4), 1).ppf),
        ("distribution: log_uniform_values, min: 1e-5, max: 1e-1", stats.loguniform(1e-5, 0.1).ppf),
        ("distribution: inv_log_uniform, min: 1, max: 3", stats.loguniform(math.exp(-3), math.exp(-1)).ppf),
        ("distribution: normal", stats.norm().ppf),
        ("distribution: log_normal, mu: 1, sigma: 0.5", stats.lognorm(0.5, scale=math.e).ppf),
        ("distribution: beta, a: 2, b: 5", stats.beta(2, 5).ppf),
        ("distribution: q_uniform, min: 0, max: 100, q: 8", lambda fraction: round(100 * fraction / 8) * 8),
        ("distribution: q_log_normal, q: 0.5", lambda fraction: round(2 * stats.lognorm(1).ppf(fraction)) / 2),
        ("values: [1, 2, 3], probabilities: [0.2, 0, 0.8]", lambda fraction: 1 if fraction < 0.2 else 3),
    ],
)
def test_a_distribution_has_the_quantiles_of_wandb(definition, compute_quantile):
    (distribution,) = translate_axis(f"{{{definition}}}")
    for fraction in (0.01, 0.19, 0.26, 0.6, 0.99):
        value = distribution.get_value(fraction)
        assert value == pytest.approx(compute_quantile(fraction), rel=1e-3)
        assert distribution.get_value(distribution.get_fraction(value)) == pytest.approx(value, rel=1e-3)


@given(st.floats(1e-9, 1e3), st.floats(1.001, 1e6), st.sampled_from(["uniform", "log_uniform"]), st.floats(0, 1))
def test_a_sample_is_within_the_bounds_and_survives_storage(low, ratio, name, fraction):
    spec = parse_spec({"benchmark": "quadratic", "epsilon": {"distribution": name, "from": low, "to": low * ratio}})
    (distribution,) = spec.axes["epsilon"]
    assert low <= distribution.get_value(fraction) <= low * ratio
    assert distribution.get_fraction(distribution.get_value(fraction)) is not None
    assert parse_spec(json.loads(json.dumps(spec.to_document()))) == spec


def test_a_spec_samples_from_a_distribution_but_not_from_excluded_values():
    epsilon = {"distribution": "int_uniform", "from": 1, "to": 4}
    spec = {"benchmark": "quadratic", "optimizer": "sgd", "search": "random", "budget": 9, "epsilon": epsilon}
    cells = plan_spec_dict(spec | {"exclude": [{"epsilon": 2}]}).cells
    assert sorted(cell.values["epsilon"] for cell in cells) == [1, 3, 4]
    with pytest.raises(SpecError, match=r"normal can produce an invalid value.*above 0"):
        plan_spec_dict(spec | {"epsilon": {"distribution": "normal"}})


def test_a_grid_enumerates_integers_inclusively_and_q_uniform_exclusively():
    assert translate_axis("{min: 1, max: 3}", "grid") == [1, 2, 3]
    assert translate_axis("{distribution: q_uniform, min: 0.1, max: 0.4, q: 0.1}", "grid") == [0.1, 0.2, 0.3]


def test_known_names_become_spec_fields_unless_their_values_do_not_fit():
    parameters = "learning_rate: {values: [1e-2, 1e-3]}, lr: {value: 2}, momentum: {value: 1.0}, seed: {value: 7}"
    extra = "run_cap: 12\nproject: p\nentity: e\nmetric: {name: a/b, goal: maximize}"
    assert translate_text(parameters + ", name: {value: x}", "bayes", extra).spec_document == {
        "benchmark": {"name": "a", "lr": 2, "momentum": 1.0, "name_": "x"},
        "epsilon": [0.01, 0.001],
        "seeds": [7],
        "metric": "a/b",
        "goal": "maximize",
        "search": "tpe",
        "budget": 12,
        "experiment": "p",
        "tags": {"entity": "e"},
        "tune": ["epsilon", "benchmark.lr", "benchmark.momentum", "benchmark.name_"],
    }


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", ["--on=True", "--off=False", "--net={'sizes': [1, 2]}"]),
        ("args_no_hyphens", ["on=True", "off=False", "net={'sizes': [1, 2]}"]),
        ("args_no_equals", ["--on", "True", "--off", "False", "--net", "{'sizes': [1, 2]}"]),
        ("args_no_boolean_flags", ["--on", "--net={'sizes': [1, 2]}"]),
        ("args_append_hydra", ["+on=True", "+off=False", "+net={'sizes': [1, 2]}"]),
        ("args_override_hydra", ["++on=True", "++off=False", "++net={'sizes': [1, 2]}"]),
        ("args_json", ['{"on": true, "off": false, "net": {"sizes": [1, 2]}}']),
        ("envvar:GREETING", ["two words"]),
    ],
)
def test_a_macro_expands_to_arguments(macro, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("GREETING", "two words")
    parameters = "'on': {value: true}, 'off': {value: false}, net: {parameters: {sizes: {value: [1, 2]}}}"
    command = json.dumps(["${env}", "${interpreter}", "${program}", "${args_json_file}", f"${{{macro}}}"])
    sweep, path = translate_text(parameters, extra=f"command: {command}"), tmp_path / "config.json"
    config = sweep.script.build_config({f"benchmark.{option.name}": option.default for option in sweep.options})
    assert sweep.script.build_command(config, path) == [sys.executable, "a.py", str(path), *expected]
    assert json.loads(path.read_text()) == {"on": True, "off": False, "net": {"sizes": [1, 2]}}


@pytest.mark.parametrize(
    ("parameters", "method", "extra", "key"),
    [
        ("x: {value: 1}", "custom", "", "method"),
        ("x: {value: 1}", "grid", "controller: {type: local}", "controller"),
        ("x: {value: 1}", "grid", "unknown_key: 1", "unknown_key"),
        ("x: {value: 1}", "grid", "metric: {name: a, impute: best}", "metric.impute"),
        ("x: {value: 1}", "grid", "metrics: [{name: a}, {name: b}]", "metrics"),
        ("x: {value: 1}", "grid", "command: ['${arguments}']", "command"),
        ("x: {value: 1}", "grid", "command: ['--key=${envvar:HEADWAY_TOKEN}']", "command"),
        ("x: {value: 1}", "grid", "early_terminate: {type: hyperband, min_iter: 3}", "early_terminate"),
        ("x: {value: 1}", "bayes", "early_terminate: {type: hyperband, max_iter: 9}", "early_terminate"),
        ("x: {values: [1, 2]}", "grid", "run_cap: 1", "run_cap"),
        ("x: {min: 0.0, max: 1.0}", "grid", "", "parameters.x"),
        ("x: {min: 0, max: 1000000000}", "grid", "", "parameters.x"),
        ("x: {min: 0, max: 1, step: 1}", "random", "", "parameters.x.step"),
        ("x: {distribution: log_uniform_values, min: 0, max: 1}", "random", "", "parameters.x.min"),
        ("x: {parameters: {y: {distribution: cauchy}}}", "random", "", "parameters.x.parameters.y.distribution"),
        ("x: 3", "random", "", "parameters.x"),
    ],
)
def test_what_cannot_be_translated_is_rejected_by_key(parameters, method, extra, key):
    with pytest.raises(SpecError) as error:
        translate_text(parameters, method, extra)
    assert [problem.field for problem in error.value.problems] == [key]


def test_import_prints_the_spec(tmp_path):
    output = invoke_headway(tmp_path, "import", ROOT / "examples/script/sweep.yaml").stdout
    spec = yaml.safe_load(output)
    assert (spec["benchmark"], spec["epsilon"]) == ({"name": "sweep", "width": [32, 128]}, [0.3, 0.1, 0.03])
    assert "--plugin" in output.splitlines()[0]
