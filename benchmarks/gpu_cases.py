"""The cases of gpu.py, in order of importance, with their targets on an H100 or H200."""

from dataclasses import dataclass, field, replace

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.cost_model import MIN_FUSED_UPDATES


@dataclass(frozen=True)
class Case:
    """A grid of runs. It is compared with the reference backend, and timed if `is_timed`."""

    benchmark: str  # a built-in benchmark, or a function of gpu_models.py
    run_count: int
    batch_size: int
    seed_count: int = 1
    update_count: int = 750_000  # the declared length, from which the worker decides whether to compile
    sample_count: int = 20_000  # of a built-in dataset
    optimizer: str = "nag"
    precision: str = "auto"  # float32 tensors with TF32 products
    options: dict = field(default_factory=dict)
    workload_fields: dict = field(default_factory=dict)
    run_fields: dict = field(default_factory=dict)
    tolerance: float = 0.02  # the relative error of the parameter change and of the loss
    is_timed: bool = True
    target_ms: float | None = None
    target_over_processes: float | None = None
    target_over_jax: float | None = None

    @property
    def is_plugin(self):
        return self.benchmark not in BENCHMARKS


def _define_paper_grid(name, run_count, **fields):
    defaults = BENCHMARKS[name].defaults
    update_count = defaults.get("updates", 100_000)
    return Case(name, run_count, defaults["batch_size"], defaults.get("seeds", 1), update_count, **fields)


def _define_check(name, **fields):
    sizes = {"run_count": 3, "batch_size": min(8, BENCHMARKS[name].defaults["batch_size"]), "seed_count": 2}
    sizes |= {"update_count": MIN_FUSED_UPDATES, "sample_count": 256}  # so that the worker tries the Triton kernels
    return Case(name, is_timed=False, **(sizes | {"precision": "float32"} | fields))


def _define_user_grid(name, optimizer, precision, run_count=16, batch_size=32, target=3, **options):
    # Rounding flips the sign of small gradients, which adaptive optimizers amplify, so the tolerance is wide.
    fields = {"optimizer": optimizer, "precision": precision, "options": options, "tolerance": 0.25}
    return Case(name, run_count, batch_size, 2, 20_000, target_over_processes=target, **fields)


def _define_user_grids(label, precision):
    return {
        f"convnet-{label}": _define_user_grid("convnet", "user-sgd", precision, batch_size=128),
        f"gpt-{label}": _define_user_grid("gpt", "user-adamw", precision),
        f"lstm-{label}": _define_user_grid("lstm", "user-rmsprop", precision),
    }


def _define_resnet18(precision):
    return _define_user_grid("resnet18", "user-sgd", precision, 8, 256, 1.5)


def _define_large_gpt(precision):
    return _define_user_grid("gpt", "user-adamw", precision, 8, 32, 1.5, width=384, depth=6, length=256)


_RATIO_TARGETS = {"target_over_processes": 10, "target_over_jax": 2}
# In float32, rounding alone changes the first updates of a ResNet by 1%. Longer runs would be compiled.
_RESNET_FIELDS = {"precision": "float64", "update_count": 100}
_RULE_NAMES = ("adam", "adamw", "rmsprop", "adagrad", "lion", "muon")
CASES = {
    "curves": _define_paper_grid("curves", 54, target_ms=0.6, **_RATIO_TARGETS),
    "addition": _define_paper_grid("addition", 112, target_ms=1.0, **_RATIO_TARGETS),
    **{f"check-{name}": _define_check(name, **(_RESNET_FIELDS if "resnet" in name else {})) for name in BENCHMARKS},
    **{
        f"check-{name}": _define_check("mnist-mlp", optimizer=name, run_fields={"weight_decay": 0.1}, tolerance=0.05)
        for name in _RULE_NAMES
    },
    "check-hf": _define_check("addition", optimizer="hf", run_count=1),
    "check-bfloat16": _define_check("mnist-mlp", precision="bfloat16", run_count=1),
    "check-clip-norm": _define_check(
        "mnist-mlp", run_fields={"clip_norm": 0.01}, workload_fields={"gradient_lags": (1, 2)}
    ),
    **_define_user_grids("float32", "auto"),
    **_define_user_grids("bfloat16", "bfloat16"),
    "gpt10m-bfloat16": _define_large_gpt("bfloat16"),
    "resnet18-float32": _define_resnet18("auto"),
}
# The optional cases run only when they are named. A built-in benchmark has the size of its paper's grid.
_RUN_COUNTS = {"mnist-logreg": 100, "quadratic": 1000, "mnist-mlp": 12, "mnist-autoencoder": 54, "faces": 54}
_RUN_COUNTS |= {"multiplication": 112, "memorization-5": 112, "memorization-20": 112}
OPTIONAL_CASES = {
    "resnet18-bfloat16": _define_resnet18("bfloat16"),
    "gpt10m-float32": _define_large_gpt("auto"),
    **{name: _define_paper_grid(name, run_count) for name, run_count in _RUN_COUNTS.items()},
    **{
        name: _define_paper_grid(name, 5, sample_count=4096, tolerance=0.25)
        for name in ("cifar10-resnet18", "cifar10-resnet34")
    },
}

_TINY_OPTIONS = {
    "convnet": {"width": 2, "sample_count": 16},
    "resnet18": {"width": 2, "sample_count": 16},
    "gpt": {"width": 32, "depth": 1, "length": 4, "sample_count": 16},
    "lstm": {"width": 8, "length": 4, "sample_count": 16},
    "cifar10-resnet18": {"width": 4},
    "cifar10-resnet34": {"width": 4},
}


def shrink_case(case):
    """Return `case` at a size that a CPU trains in seconds."""
    sizes = {"run_count": min(case.run_count, 2), "batch_size": min(case.batch_size, 4), "sample_count": 32}
    if case.benchmark == "lstm":  # oneDNN has no bfloat16 LSTM on most CPUs
        case = replace(case, precision="auto")
    return replace(case, **sizes, update_count=MIN_FUSED_UPDATES, options=_TINY_OPTIONS.get(case.benchmark, {}))
