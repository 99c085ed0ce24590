"""The spec field `exclude`."""

import random
import re
from itertools import product

import pytest

from headway_spaces.errors import SpecError
from headway_spaces.planning.exclusion_rules import is_widening_excluded
from headway_spaces.planning.planner import resolve_spec
from headway_spaces.spec.model import parse_spec
from support.in_process import get_scores
from support.planning import extend_plan, list_values, plan_document

BASE = {"benchmark": "quadratic", "optimizer": ["cm", "nag"], "mu_max": [0.5, 0.9], "epsilon": [0.01, 0.1], "seeds": 1}


def test_random_exclusions_match_a_plain_filter():
    schedules = [("constant", None), ("wsd", 0.1), ("wsd", 0.5)]
    keys = ("optimizer", "epsilon_schedule", "epsilon_schedule.decay", "mu_max", "epsilon")
    all_cells = [
        (name, *schedule, mu_max, epsilon)
        for name, schedule, mu_max, epsilon in product(["cm", "nag"], schedules, [0.5, 0.9], [0.01, 0.1])
    ]
    spec = BASE | {"epsilon_schedule": ["constant", {"name": "wsd", "decay": [0.1, 0.5]}]}
    rng = random.Random(0)
    for _ in range(40):
        entries = []
        for _ in range(rng.randint(1, 2)):
            sources = rng.sample([cell for cell in all_cells if None not in cell], 2)
            indices = rng.sample(range(len(keys)), rng.randint(2, 4))
            entries.append({index: [cell[index] for cell in sources[: rng.randint(1, 2)]] for index in indices})
        expected = [
            cell
            for cell in all_cells
            if not any(all(cell[index] in values for index, values in entry.items()) for entry in entries)
        ]
        plan = plan_document(spec | {"exclude": [{keys[i]: values for i, values in e.items()} for e in entries]})
        assert list_values(plan, *keys) == expected
        assert sum(subgrid.count_cells() for subgrid in plan.subgrids) == len(expected)
        cells = [{key: value for key, value in zip(keys, cell, strict=True) if value} for cell in all_cells]
        assert [not plan.spec.is_excluded(values) for values in cells] == [cell in expected for cell in all_cells]


@pytest.mark.parametrize(
    "entry",
    [
        {"Optimizer": "ADAM", "beta2": "0.9", "lr": 0.1},
        {"optimizer": {"name": "adam", "beta2": 0.9, "learning_rate": [0.3 - 0.2, 5]}},
        {"beta2": 0.9, "epsilon": {"from": 0.05, "to": 1}, "accumulate": 1},
    ],
)
def test_entry_accepts_aliases_nested_options_and_ranges(entry):
    plan = plan_document(BASE | {"optimizer": ["sgd", "adam"], "mu_max": 0.9, "beta2": [0.9, 0.99], "exclude": [entry]})
    expected = [(None, 0.01), (None, 0.1), (0.9, 0.01), (0.99, 0.01), (0.99, 0.1)]
    assert list_values(plan, "beta2", "epsilon") == expected


def test_excluded_combination_is_not_validated():
    spec = BASE | {"optimizer": ["hf", "cm"], "mu_max": 0.9, "epsilon": 1, "accumulate": [2, 1]}
    plan = plan_document(spec | {"exclude": [{"optimizer": "hf", "accumulate": 2}]})
    assert list_values(plan, "optimizer", "accumulate") == [("hf", 1), ("cm", 2), ("cm", 1)]


def test_run_limit_applies_after_exclusion():
    axes = {"mu_max": {"from": 0, "to": 0.999, "count": 1000}, "epsilon": {"from": 1, "to": 500, "count": 500}}
    spec = BASE | axes | {"exclude": [{"epsilon": {"from": 3, "to": 500}}, {"optimizer": "cm", "mu_max": 0}]}
    assert len(plan_document(spec).cells) == 2 * 1000 * 2 - 2
    with pytest.raises(SpecError, match="999,500 cells times 1 seeds"):
        resolve_spec(parse_spec(spec | {"exclude": spec["exclude"][1:]}), None)
    with pytest.raises(SpecError, match="2,000,000 cells before exclude"):
        resolve_spec(parse_spec(spec | {"weight_decay": [0, 1]}), None)


def test_extension_omits_excluded_cells():
    plan = plan_document(BASE | {"mu_max": 0.9, "exclude": [{"optimizer": "cm", "epsilon": {"from": 0.1, "to": 1}}]})
    expected = [("cm", 0.01), ("nag", 0.01), ("nag", 0.1), ("nag", 0.3)]
    assert list_values(extend_plan(plan, {"epsilon": [0.3]}), "optimizer", "epsilon") == expected


def test_widening_stops_at_an_interval_and_before_a_listed_rate():
    exclude = [{"optimizer": "cm", "epsilon": 0.1}, {"epsilon": {"from": 2, "to": 100}}]
    spec = plan_document(BASE | {"widen": True, "exclude": exclude}).spec
    cases = {("cm", 0.01, 0.03): True, ("cm", 0.01, 0.003): False, ("nag", 0.1, 1): False, ("nag", 1, 10): True}
    for (name, edge_rate, rate), expected in cases.items():
        assert is_widening_excluded(spec, {"optimizer": name, "epsilon": edge_rate}, rate) == expected


def test_widen_adds_no_excluded_cell(harness):
    spec = BASE | {"mu_max": 0.5, "epsilon": [1e-5, 1e-4], "updates": 20, "widen": True}
    result = harness.run_sweep(spec | {"exclude": [{"optimizer": "cm", "epsilon": {"from": 0.005, "to": 100}}]})
    max_rates = {name: max(key[2] for key in get_scores(result) if key[0] == name) for name in ("cm", "nag")}
    assert max_rates["cm"] == 0.001 < max_rates["nag"]


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_sampling_spends_the_budget_on_the_remaining_cells(harness, search):
    spec = BASE | {"epsilon": {"from": 1e-4, "to": 1}, "updates": 20, "search": search, "budget": 8}
    exclude = [{"optimizer": "cm"}, {"epsilon": {"from": 0.01, "to": 10}}]
    result = harness.run_sweep(spec | {"exclude": exclude})
    assert [(cell.configuration["optimizer"], cell.epsilon < 0.01) for cell in result.cells] == [("nag", True)] * 8


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"exclude": [{"mu_max": 0.5}, {"mu_max": 0.7}]}, 'exclude.1: {"mu_max": 0.7} matches no cell'),
        ({"exclude": [{"optimizer": "cm", "beta2": 0.9}]}, "matches no cell"),
        ({"exclude": [{"mu_max": 0.5}, {"mu_max": 0.9}]}, "every cell is excluded"),
        ({"exclude": [{"lr": 2}], "epsilon": {"from": 0.1, "to": 1}, "search": "tpe", "budget": 4}, "matches no cell"),
        ({"exclude": [{"mu_max": [0.5, 0.9]}], "search": "random", "budget": 4}, "every cell is excluded"),
        ({"exclude": [{"benchmark": "addition"}], "benchmark": ["addition", "multiplication"]}, "Remove addition"),
        ({"exclude": [{}]}, "exclude.0: expected a partial cell"),
        ({"exclude": ["cm"]}, "exclude.0: expected a partial cell"),
        ({"exclude": [{"mu_mx": 0.5}]}, "Did you mean 'mu_max'?"),
        ({"exclude": [{"lr": 0.1, "epsilon": 0.01}]}, "sets this field twice"),
        ({"exclude": [{"optimizer": [{"name": "cm"}]}]}, "a list can contain only names"),
        ({"exclude": [{"mu_max": 0.5}] * 101}, "101 entries exceed the limit of 100"),
    ],
)
def test_invalid_exclude_is_rejected(fields, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        plan_document(BASE | fields)
