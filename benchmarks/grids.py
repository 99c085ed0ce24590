"""Specs of the timed grids. None contains duplicate or diverging cells."""


def _build_grid(benchmark, updates, epsilon, **fields):
    axes = {"optimizer": ["cm", "nag"], "mu_max": [0.5, 0.9], "epsilon": epsilon, "seeds": 1}
    return {"benchmark": benchmark, "updates": updates, "momentum_schedule": "constant", "finish": 0} | axes | fields


def _build_resnet_grid(depth, updates):
    benchmark = {"name": f"cifar10-resnet{depth}", "cases": 1024}
    return _build_grid(benchmark, updates, [0.01], epsilon_schedule="constant", eval_at=updates)


_DENSE_EPSILONS, _RECURRENT_EPSILONS = [1e-3, 3e-4, 1e-4], [1e-5, 3e-6, 1e-6]
_LOGREG_SPEC = {"benchmark": "mnist-logreg", "optimizer": "shb", "mu_max": [0.5, 0.9, 0.99, 0.999], "epochs": 60}

# Stock Ray Tune takes about five minutes per grid on two cores.
GRIDS = {
    "mnist-logreg": _LOGREG_SPEC | {"epsilon": [0.03, 0.01, 0.003, 0.001, 0.0003], "seeds": 5},
    "addition": _build_grid("addition", 3600, _RECURRENT_EPSILONS),
    "multiplication": _build_grid("multiplication", 3600, _RECURRENT_EPSILONS),
    "memorization-5": _build_grid("memorization-5", 1500, _RECURRENT_EPSILONS),
    "memorization-20": _build_grid("memorization-20", 3600, _RECURRENT_EPSILONS),
    "curves": _build_grid("curves", 4000, _DENSE_EPSILONS),
    "mnist-autoencoder": _build_grid("mnist-autoencoder", 1200, _DENSE_EPSILONS),
    "faces": _build_grid("faces", 400, [1e-5, 3e-6, 1e-6]),
    "mnist-mlp": _build_grid("mnist-mlp", 5000, [0.03, 0.01, 0.003]),
    "cifar10-resnet18": _build_resnet_grid(18, 24),
    "cifar10-resnet34": _build_resnet_grid(34, 12),
}


def _build_shape_grid(benchmark, cell_count, seed_count, updates):
    epsilon = {"from": 1e-6, "to": 1e-5 if cell_count > 1 else 1e-6, "count": cell_count}
    return _build_grid(benchmark, updates, epsilon, optimizer="nag", mu_max=0.9, seeds=seed_count)


# Held-out grid shapes, named cells x seeds, that were not used for performance tuning.
SHAPES = {
    "logreg-1x1": _build_shape_grid("mnist-logreg", 1, 1, 14_000),
    "curves-1x1": _build_shape_grid("curves", 1, 1, 500),
    "addition-7x1": _build_shape_grid("addition", 7, 1, 300),
    "curves-54x1": _build_shape_grid("curves", 54, 1, 30),
    "logreg-500x1": _build_shape_grid("mnist-logreg", 500, 1, 200),
    "logreg-2x50": _build_shape_grid("mnist-logreg", 2, 50, 1000),
    "tiny": _build_shape_grid("quadratic", 4, 1, 100),
}
