"""The grids on which the race is scored: three fixed ones, and any number of seeded random sets."""

import random

FAMILIES = ("oscillating", "noisy", "accuracy", "late-learning", "smooth", "scheduled")
GRIDS_PER_SET = 36
SEED_COUNT = 3  # trained for every stochastic grid, to measure the variation between seeds


def _build_autoencoder_spec(name, layers, period):
    return {
        "benchmark": {"name": name, "layers": layers, "cases": 5000},
        "updates": 9000,
        "batch_size": 50,
        "momentum_schedule": {"name": "sutskever", "period": period},
        "finish": 200,
    }


# The paper's 54 cells on narrow layers. mu_max 0.999 is reached at 17% of the run with period 3, and at 33% with 6.
FIXED_GRIDS = {
    "curves": _build_autoencoder_spec("curves", [64, 32, 6], 3),
    "mnist-autoencoder": _build_autoencoder_spec("mnist-autoencoder", [64, 32, 16], 6),
    "mnist-logreg": {
        "benchmark": "mnist-logreg",
        "optimizer": ["sgd", "shb"],
        "epsilon": [0.3, 0.1, 0.03, 0.01, 0.003, 0.001],
    },
}


def _sample_optimizers(rng, max_rate, momenta):
    """Return SGD, CM or NAG at two momenta, and Adam, each with six log-spaced learning rates: four table entries."""
    ratio, sampled_max_rate = rng.choice([2, 3, 3, 4]), max_rate * 10 ** rng.uniform(-0.5, 0.2)

    def build_rates(largest_rate):
        return [float(f"{largest_rate / ratio**index:.3g}") for index in range(6)]

    return [
        {"name": "sgd", "epsilon": build_rates(sampled_max_rate)},
        {
            "name": rng.choice(["cm", "nag"]),
            "mu_max": sorted(rng.sample(momenta, 2)),
            "epsilon": build_rates(sampled_max_rate / 3),
        },
        {"name": "adam", "mu_max": 0.9, "epsilon": build_rates(sampled_max_rate / 10)},
    ]


def _sample_quadratic(rng, noise):
    exponent = rng.uniform(1, 4)
    eigenvalues = [1.0, *(float(f"{10 ** -rng.uniform(0, exponent):.3g}") for _ in range(rng.choice([1, 2, 5, 20])))]
    return {
        "benchmark": {"name": "quadratic", "eigenvalues": eigenvalues, "noise": noise},
        "optimizer": _sample_optimizers(rng, 2.5, [0.5, 0.9, 0.95, 0.99]),
        "updates": rng.choice([200, 400, 1000]),
        "precision": "float64",
        "metric": "loss",
    }


def _sample_network(rng, benchmark, metric):
    return {
        "benchmark": benchmark,
        "optimizer": _sample_optimizers(rng, 1.0, [0.5, 0.8, 0.9, 0.97]),
        "updates": rng.choice([400, 600, 1000]),
        "batch_size": rng.choice([16, 32]),
        "metric": metric,
    }


def _sample_classifier(rng):
    if rng.random() < 0.4:
        return {"name": "spirals", "width": rng.choice([12, 16]), "turns": rng.choice([1.0, 1.25, 1.5])}
    return {"name": "clusters", "depth": rng.choice([0, 1, 2]), "spread": rng.choice([0.6, 0.8, 1.0])}


def _sample_smooth_spec(rng):
    if rng.random() < 0.5:
        benchmark = _sample_classifier(rng)
    else:
        activation = rng.choice(["relu", "tanh"])
        benchmark = {"name": "teacher", "depth": rng.choice([1, 2]), "noise": rng.choice([0.0, 0.1, 0.3])}
        benchmark |= {"activation": activation}
    return _sample_network(rng, benchmark, rng.choice(["loss", "val_loss"]))


def _sample_late_learning_spec(rng):
    benchmark = rng.choice(
        [
            {"name": "parity", "bits": rng.choice([8, 12, 16]), "order": rng.choice([3, 4])},
            {"name": "teacher", "depth": rng.choice([2, 3]), "activation": "sigmoid"},
            {"name": "bottleneck", "activation": rng.choice(["sigmoid", "tanh"])},
            {"name": "recall", "length": rng.choice([5, 7, 9])},
        ]
    )
    metrics = ["loss", "val_loss"]
    if benchmark["name"] in ("parity", "recall"):
        metrics.append("val_accuracy")
    return _sample_network(rng, benchmark, rng.choice(metrics))


def _sample_scheduled_spec(rng):
    spec = _sample_smooth_spec(rng) if rng.random() < 0.7 else _sample_quadratic(rng, rng.choice([0.03, 0.3]))
    updates, schedule_type = spec["updates"], rng.choice(["cosine", "step", "step", "warmup", "momentum", "momentum"])
    if schedule_type == "cosine":
        return spec | {"epsilon_schedule": "cosine"}
    if schedule_type == "step":
        steps = [round(fraction * updates) for fraction in rng.choice([[0.2], [0.3], [0.5], [0.3, 0.6]])]
        return spec | {"epsilon_schedule": {"name": "step", "at_updates": steps}}
    if schedule_type == "warmup":
        return spec | {"warmup": updates // rng.choice([5, 10, 20])}
    schedule = {"name": "linear", "ramp": rng.choice([0.1, 0.2, 0.3])}
    spec["optimizer"][1] |= {"momentum_schedule": schedule, "finish": rng.choice([0, updates // 20])}
    return spec


def sample_grid(set_index, grid_index):
    """Return (family, spec, the number of the spec's seeds that the race uses)."""
    rng, family = random.Random(1000 * set_index + grid_index), FAMILIES[grid_index % len(FAMILIES)]
    if family == "oscillating":
        return family, _sample_quadratic(rng, 0.0) | {"seeds": [0]}, 1
    spec = {
        "noisy": lambda: _sample_quadratic(rng, rng.choice([0.01, 0.03, 0.1, 0.3, 1.0])),
        "accuracy": lambda: _sample_network(rng, _sample_classifier(rng), "val_accuracy"),
        "late-learning": lambda: _sample_late_learning_spec(rng),
        "smooth": lambda: _sample_smooth_spec(rng),
        "scheduled": lambda: _sample_scheduled_spec(rng),
    }[family]()
    first_seed = SEED_COUNT * (1000 * set_index + grid_index)
    return family, spec | {"seeds": list(range(first_seed, first_seed + SEED_COUNT))}, rng.choice([1, SEED_COUNT])
