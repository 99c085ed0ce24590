"""Spec parsing: accepted syntax variants, error messages and size limits."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway_spaces.errors import SpecError
from headway_spaces.spec.fields import COMPONENTS, FIELDS
from headway_spaces.spec.loader import load_document
from headway_spaces.spec.model import SETTING_PARSERS, parse_spec
from support.in_process import plan_spec_dict

CANONICAL_YAML = "benchmark: quadratic\noptimizer: [nag]\nmu_max: [0.9]\nepsilon: [0.001]\nupdates: 50000\n"
SPEC_DICT = {"benchmark": "quadratic", "optimizer": "nag", "mu_max": 0.9, "epsilon": 1e-3, "updates": 50000}


def load_spec(content):
    return parse_spec(load_document(content))


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_YAML.replace("0.001", "1e-3"),
        CANONICAL_YAML.replace("0.001", "1E-03, .001"),
        CANONICAL_YAML.replace("50000", "5e4"),
        CANONICAL_YAML.replace("50000", "50_000"),
        CANONICAL_YAML.replace("0.9", '"0.9"'),
        CANONICAL_YAML.replace("nag", "NAG"),
        CANONICAL_YAML.replace("[", "").replace("]", ""),
        CANONICAL_YAML.replace("\n", "\r\n"),
        "\ufeff" + CANONICAL_YAML,
        CANONICAL_YAML.encode("utf-16"),
        CANONICAL_YAML.replace("mu_max", "momentum").replace("epsilon", "lr"),
        CANONICAL_YAML.replace("mu_max", "μ_max").replace("epsilon", "ε"),
        CANONICAL_YAML.replace("mu_max", "µ_max").replace("epsilon", "ϵ"),
        CANONICAL_YAML.replace("mu_max", "Beta").replace("epsilon", "learning-rate"),
        "---\n# a comment\n" + CANONICAL_YAML,
        json.dumps(SPEC_DICT, indent="\t"),
        "\ufeff" + json.dumps(SPEC_DICT),
    ],
)
def test_syntax_variant_has_same_cells_as_canonical_spec(content):
    assert plan_spec_dict(content).cells == plan_spec_dict(CANONICAL_YAML).cells


@pytest.mark.parametrize(
    ("line", "fragments"),
    [
        ("epsilon: 0.1\nepsilon: 0.2", ["line 3", "epsilon", "twice"]),
        ("epsilon: 0.1\nlr: 0.2", ["'epsilon' and 'lr'"]),
        ("epsilom: 0.1", ["epsilom", "Did you mean 'epsilon'"]),
        ("epsilon: []", ["epsilon", "empty"]),
        ("epsilon:", ["epsilon", "no value"]),
        ("epsilon: .nan", ["epsilon", ".nan", "finite"]),
        ("epsilon: 1e999", ["epsilon", "finite"]),
        ("epsilon: true", ["epsilon", "true"]),
        ("epsilon: 0", ["epsilon", "above 0"]),
        ("mu_max: 1", ["mu_max", "below 1"]),
        ("mu_max: -0.1", ["mu_max", "-0.1", "at least 0"]),
        ("mu_max: 0,9", ["mu_max", "0,9", "with a point"]),
        ("mu_max: [0,9]", ["mu_max", "9 is out of range"]),
        ("weight_decay: [0,0005]", ["weight_decay", "0005", "comma"]),
        ("resources: {gpus: 1e-320}", ["resources.gpus", "at least 0.01"]),
        ("tags: !!omap [a: 1, a: 2]", ["spec"]),
        ('name: "\\UFFFFFFFF"', ["spec"]),
        ("optimizer: momentum", ["'cm' or 'nag'"]),
        ("---", ["one YAML document"]),
        ("goal: lowest", ["goal", "lowest", "minimize"]),
        ("optimizer: nesterov", ["optimizer", "nesterov"]),
        ("optimizer: sgd, nag", ["optimizer", "as a list"]),
        ("optimizer: {name: sgd, mu_max: 0.9}", ["sgd has no mu_max"]),
        ("optimizer: {name: nag, beta2: 0.9}", ["optimizer.nag.beta2"]),
        ("period: 25", ["momentum_schedule: {name: sutskever, period"]),
        ("updates: 1.5", ["updates", "1.5", "not an integer"]),
        ("cache: maybe", ["cache", "maybe", "true or false"]),
        ("name: ' '", ["name", "1 to 200 characters"]),
        ("updates: 1e300", ["updates", "at most 1,000,000,000"]),
        ("updates: 10\nepochs: 2", ["both set the length"]),
        ("epochs: 2", ["no epochs"]),
        ("validation: 0.1", ["validation", "held out"]),
        ("seeds: 0", ["seeds", "count"]),
        ("seeds: [1, 1]", ["seeds", "twice"]),
        ("metric: los", ["metric", "Did you mean 'loss'"]),
        ("init: echo-state", ["init", "quadratic"]),
        ("epsilon_schedule: step", ["at_epochs or at_updates"]),
        ("epsilon: {from: 0.1, to: 1}", ["epsilon", "count"]),
        ("mu_max: {from: 0, to: 0.9, count: 3, scale: log}", ["log range"]),
        ("select: {mean_of_last: 500}", ["mean_of_last", "20 points"]),
        ("tune: [epsilonn]", ["tune", "Did you mean 'epsilon'"]),
        ("tags: {'a=b': c}", ["tags", "a=b"]),
        ("epsilon:\n\t- 0.1", ["line 3", "tab"]),
        ("epsilon: [0.1", ["line"]),
        ("name: !!python/object/apply:os.getcwd []", ["line 2", "python/object"]),
    ],
)
def test_invalid_spec_error_includes_field_and_cause(line, fragments):
    with pytest.raises(SpecError) as exc_info:
        plan_spec_dict(f"benchmark: quadratic\n{line}\n")
    assert all(fragment in str(exc_info.value) for fragment in fragments), str(exc_info.value)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "empty"),
        (b"[1]", "not a mapping"),
        (b"name: x", "benchmark: the field is required"),
        (b"name: caf\xe9", "UTF-8"),
        (b'{"lr": 1, "lr": 2}', "twice"),
        (b'{"benchmark": "quadratic", "epsilon": NaN}', "finite"),
        (b'{"benchmark": "quadratic", "name": "\\ud800"}', "unpaired surrogate"),
        (b"#" * (2**20 + 1), "larger than the limit"),
        (b"[" * 100_000, "nested"),
        (b"a: " + b"[" * 100_000, "nested"),
        (b"a: &a [*a]", "nested"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "aliases"),
        ("benchmark: quadratic\nseeds: 1e9", "at most 100,000"),
        ("benchmark: quadratic\nseeds: 1000\nlr: {from: 1, to: 2, count: 1e5}", "limit of 100,000"),
        ("benchmark: {name: curves, layers: [1e5, 1e5]}", "GiB"),
        ("benchmark: curves\neval_every: 1", "10,000 points"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_or_oversized_document_is_rejected(content, expected):
    with pytest.raises(SpecError, match=expected):
        plan_spec_dict(content)


def test_all_invalid_fields_are_reported_in_one_error():
    with pytest.raises(SpecError) as exc_info:
        plan_spec_dict("benchmark: curve\nepsilon: 0\ngoal: up")
    assert [problem.field for problem in exc_info.value.problems] == ["benchmark", "epsilon", "goal"]


def test_string_fields_skip_yaml_type_inference():
    spec = load_spec(b"benchmark: quadratic\nname: 2027-01-02\ntags: {version: 1.10, code: 007, ok: no}")
    assert (spec.name, spec.tags) == ("2027-01-02", {"version": "1.10", "code": "007", "ok": "no"})


def test_range_values_are_rounded_and_include_both_endpoints():
    axes = load_spec(
        b"benchmark: curves\nmu_max: {from: 0, to: 0.9, count: 10}\nlr: {from: 1e-4, to: 1, count: 5, scale: log}"
    ).axes
    assert list(axes["mu_max"]) == [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    assert list(axes["epsilon"]) == [1e-4, 1e-3, 1e-2, 1e-1, 1]


KEYWORDS = st.sampled_from(
    [*FIELDS, *SETTING_PARSERS, *(name for registry in COMPONENTS.values() for name in registry), "from", "to", "count"]
)
JSON_VALUES = st.recursive(
    KEYWORDS | st.none() | st.booleans() | st.floats() | st.integers(-2, 300) | st.text(max_size=4),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYWORDS, children, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("field", sorted({*FIELDS, *SETTING_PARSERS, *COMPONENTS}))
@given(value=JSON_VALUES)
def test_arbitrary_value_is_rejected_or_round_trips(field, value):
    try:
        spec = plan_spec_dict({"benchmark": "mnist-mlp", "optimizer": ["nag", "adam"], field: value}).spec
    except SpecError:
        return
    assert parse_spec(json.loads(json.dumps(spec.to_document(), allow_nan=False))) == spec


@pytest.mark.parametrize(
    "duration", ["5400", "5.4e3", "90m", "90 min", "1h30m", "1h 30m", "1.5 Hours", '"01:30:00"', "1:30:00"]
)
def test_time_limit_accepts_common_duration_formats(duration):
    assert plan_spec_dict(f"benchmark: quadratic\ntime_limit: {duration}").spec.time_limit == 5400


@pytest.mark.parametrize("duration", ["1:30", "90ms", "soon", "0", "0h", "-5", "[1h]", "1,5h", "true"])
def test_ambiguous_or_invalid_time_limit_is_rejected(duration):
    with pytest.raises(SpecError, match=r"^time_limit: "):
        plan_spec_dict(f"benchmark: quadratic\ntime_limit: {duration}")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"```yaml\n{CANONICAL_YAML}```", "line 1: this is a Markdown code fence"),
        (CANONICAL_YAML.replace(": ", ":\u00a0", 1), "line 1: the line contains a non-breaking space"),
        ('{\n  // comment\n  "benchmark": "quadratic"\n}', "line 2: JSON and YAML do not support this comment syntax"),
    ],
)
def test_paste_artifact_is_reported_with_line_number(content, expected):
    with pytest.raises(SpecError, match=expected):
        plan_spec_dict(content)
