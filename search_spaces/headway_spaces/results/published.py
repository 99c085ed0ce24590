"""The values published by Sutskever, Martens, Dahl and Hinton (2013), matched to the entries of a result."""

from functools import cache

from headway_spaces.planning.grid import CellValues, build_subgrids
from headway_spaces.results.models import Published
from headway_spaces.spec.fields import LENGTH_FIELDS, get_implicit_values, parse_axes
from headway_spaces.spec.model import Spec

_TABLE_1_MOMENTUM_COLUMNS = [(name, mu) for name in ("nag", "cm") for mu in (0.9, 0.99, 0.995, 0.999)]
_TABLE_1_COLUMNS = [("sgd", 0.0), *_TABLE_1_MOMENTUM_COLUMNS, ("hf-momentum", None), ("hf", None)]
_TABLE_1 = {
    "curves": (0.48, 0.16, 0.096, 0.091, 0.074, 0.15, 0.10, 0.10, 0.10, 0.058, 0.11),
    "mnist-autoencoder": (2.1, 1.0, 0.73, 0.75, 0.80, 1.0, 0.77, 0.84, 0.90, 0.69, 1.40),
    "faces": (36.4, 14.2, 8.5, 7.8, 7.7, 15.3, 8.7, 8.3, 9.3, 7.5, 12.0),
}
# Tables 2 and 3 omit mu_max, which is inferred from the entry of Table 1 that has the same final error.
_TABLE_2 = {("curves", 0.999): 0.096, ("mnist-autoencoder", 0.99): 1.20, ("faces", 0.999): 10.83}
_TABLE_3 = {0.25: 16.0, 0.5: 16.0, 2.0: 0.083, 4.0: 0.35}
_TABLE_5_COLUMNS = [("sgd", 0.0), *((name, mu) for name in ("nag", "cm") for mu in (0.9, 0.98, 0.995))]
_TABLE_5 = {
    "addition": (0.39, 0.02, 0.21, 0.00025, 0.43, 0.62, 0.036),
    "multiplication": (0.48, 0.36, 0.22, 0.0013, 0.029, 0.025, 0.37),
    "memorization-5": (1.27, 1.02, 0.96, 0.63, 1.12, 1.09, 0.92),
    "memorization-20": (5.37, 2.77, 0.0144, 0.00005, 1.75, 0.0017, 0.053),
}
_DIFFERENCE_LABELS = {
    **dict.fromkeys(LENGTH_FIELDS, "length"),
    **dict.fromkeys(("benchmark.cases", "benchmark.length"), "data"),
    **dict.fromkeys(("benchmark.layers", "benchmark.activation", "benchmark.hidden"), "model"),
    "benchmark.reduction": "loss",
}


@cache
def _build_paper_cell(benchmark: str, optimizer: str) -> CellValues:
    return next(build_subgrids(parse_axes("", {"benchmark": benchmark, "optimizer": optimizer}))[0].iter_cells())


def _list_differences(values: CellValues, dataset_kind: str, spec: Spec) -> list[str]:
    paper_cell = get_implicit_values(values) | _build_paper_cell(values["benchmark"], values["optimizer"])
    optimizer = spec.optimizers[values["optimizer"]]
    ignored_fields = {"eval_every", "ema", *optimizer.find_unused_fields(values, dataset_kind != "generated")}
    if optimizer.rule.is_first_order:
        ignored_fields |= {"mu_max", "epsilon"}
    if values["precision"] != "bfloat16":
        ignored_fields.add("precision")
    changed_fields = [key for key in values if key not in ignored_fields and values[key] != paper_cell.get(key)]
    if spec.select != "last":
        changed_fields.append("select")
    labels = ["data"] if dataset_kind in ("stand-in", "sample") or spec.validation else []
    return list(dict.fromkeys(labels + [_DIFFERENCE_LABELS.get(key, key.partition(".")[0]) for key in changed_fields]))


def find_published_values(values: CellValues, dataset_kind: str, spec: Spec) -> list[Published]:
    """Return the published values for the cell `values`, with the differences from the paper's protocol."""
    benchmark, optimizer, mu_max = values["benchmark"], values["optimizer"], values["mu_max"]
    column = (optimizer, mu_max if spec.optimizers[optimizer].rule.is_first_order else None)
    matches: list[tuple[str, float, int]] = []
    if (benchmark, *column) == ("curves", "nag", 0.999) and values["init_scale"] in _TABLE_3:
        matches.append(("train_error", _TABLE_3[values["init_scale"]], 3))
        values = values | {"init_scale": 1.0}
    elif benchmark in _TABLE_1 and column in _TABLE_1_COLUMNS:
        matches.append(("train_error", _TABLE_1[benchmark][_TABLE_1_COLUMNS.index(column)], 1))
        if optimizer == "nag" and (benchmark, mu_max) in _TABLE_2:
            matches.append(("train_error_before_finish", _TABLE_2[benchmark, mu_max], 2))
    elif benchmark in _TABLE_5 and column in _TABLE_5_COLUMNS:
        matches.append(("test_error", _TABLE_5[benchmark][_TABLE_5_COLUMNS.index(column)], 5))
    differences = _list_differences(values, dataset_kind, spec) if matches else []
    return [
        Published(metric=metric, value=value, source=f"Sutskever et al. (2013), Table {table}", differs=differences)
        for metric, value, table in matches
    ]
