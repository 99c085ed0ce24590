"""Specs that exceed each limit, by a small or large margin, with a fragment of the expected error message."""

import json

_QUADRATIC_SPEC = {"benchmark": "quadratic", "optimizer": "nag", "mu_max": 0.9, "epsilon": 0.1}
_MAX_RUNS_SPEC = _QUADRATIC_SPEC | {"epsilon": {"from": 0.001, "to": 1, "count": 100_000}}
_ALIAS_BOMB = "a0: &a0 [1, 1, 1]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 13))
_MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60))


def _build_range(count):
    return {"from": 1, "to": count, "count": count}


_SPECS = {
    "size": (" " * (2**20 + 1), "1,048,576 bytes"),
    "size, 200 MiB": (None, "1,048,576 bytes"),
    "nesting in JSON": ("[" * 500_000, "nested"),
    "nesting in YAML": ("a: " + "[" * 500_000, "nested"),
    "aliases": (_ALIAS_BOMB, "aliases"),
    "merges": (_MERGE_BOMB, "aliases"),
    "recursive alias": (f"tags: &a {{{'k: 1, ' * 9000}x: [{'{<<: *a}, ' * 9000}]}}", "inside its anchor"),
    "directives": ("".join(f"%TAG !a{n}! x\n" for n in range(60_000)) + "---\nbenchmark: quadratic", "%TAG"),
    "values in YAML": (f"seeds: [{'1,' * 400_000}]", "200,000 values"),
    "values in JSON": ({"seeds": [1] * 300_000}, "200,000 values"),
    "runs, listed in YAML": (f"benchmark: quadratic\nseeds: {list(range(100_001))}", "limit of 100,000"),
    "runs, as a product of lists": (
        _QUADRATIC_SPEC | {"epsilon": list(range(1, 50_002)), "seeds": 2},
        "limit of 100,000",
    ),
    "runs, as ranges": (_MAX_RUNS_SPEC | {"warmup": _build_range(100_000), "seeds": 100_000}, "limit of 100,000"),
    "entries": ({"benchmark": ["quadratic"] * 10_000, "optimizer": ["nag"] * 10_000}, "limit of 1,000"),
    "groups": (_QUADRATIC_SPEC | {"updates": _build_range(100_000)}, "1,000 groups"),
    "updates": (_QUADRATIC_SPEC | {"updates": 10**9 + 1}, "1,000,000,000"),
    "points per curve": (_MAX_RUNS_SPEC | {"updates": 10**9, "eval_every": 1}, "10,000 points"),
    "total points": (_MAX_RUNS_SPEC | {"updates": 10_000, "eval_every": 1}, "20,000,000 points"),
    "layers": (_MAX_RUNS_SPEC | {"benchmark": {"name": "mnist-mlp", "layers": [10] * 100_000}}, "100 layers"),
    "model size": (_MAX_RUNS_SPEC | {"benchmark": {"name": "mnist-mlp", "layers": [100_000] * 9}}, "limit of 64"),
    "batch size": (_MAX_RUNS_SPEC | {"benchmark": "addition", "seeds": 1, "batch_size": 10**7}, "limit of 64"),
}


def iter_oversized_specs():
    """Yield (name, request body, expected error fragment) for each spec."""
    for name, (spec, expected) in _SPECS.items():
        if spec is None:
            yield name, (b" " * 2**20 for _ in range(200)), expected
        else:
            yield name, (spec if isinstance(spec, str) else json.dumps(spec)).encode(), expected
