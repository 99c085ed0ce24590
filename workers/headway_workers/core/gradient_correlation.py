"""Diagnostic metric: the cosine similarity of a run's gradients at a given lag.

In the transient phase, successive gradients are aligned and the cosine is positive. Once noise dominates, the cosine
falls to zero or below.
"""

import torch
from torch import Tensor


class GradientCorrelation:
    """Compares the gradients of updates t - lag and t whenever lag divides t, storing one gradient per lag.

    The keys of `state` are part of the checkpoint format: per lag, the previous gradient, the sum of the cosines and
    the pair count.
    """

    def __init__(self, lags: tuple[int, ...], theta: list[Tensor]) -> None:
        self._lags = lags
        run_count, parameter_count = len(theta[0]), sum(tensor.shape[1] for tensor in theta)
        shapes = {"kept": (run_count, parameter_count), "sum": (run_count,), "pairs": (run_count,)}
        self.state = {f"lag{lag}/{name}": theta[0].new_zeros(shape) for lag in lags for name, shape in shapes.items()}

    def record_gradients(self, gradients: list[Tensor], t: Tensor) -> None:
        """Accumulate the cosines for the gradients of update `t`, each as [run, element]."""
        if not self._lags:
            return
        direction = torch.nn.functional.normalize(torch.cat(gradients, 1), eps=1e-30)
        for lag in self._lags:
            previous, is_due = self.state[f"lag{lag}/kept"], t % lag == 0
            self.state[f"lag{lag}/sum"].add_(is_due[0] * torch.linalg.vecdot(direction, previous))
            self.state[f"lag{lag}/pairs"].add_(is_due[0] & (t[0] > 0))
            previous.copy_(torch.where(is_due, direction, previous))

    def collect_metrics(self) -> dict[str, Tensor]:
        """Return each lag's mean cosine since the last report, or NaN if there was no pair, and reset the sums."""
        means = {}
        for lag in self._lags:
            total, pair_count = self.state[f"lag{lag}/sum"], self.state[f"lag{lag}/pairs"]
            means[f"gradient_correlation_{lag}"] = total / pair_count
            total.zero_()
            pair_count.zero_()
        return means
