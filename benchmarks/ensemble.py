"""Baseline (b): a plain `torch.func.vmap` ensemble in one process on all cores, without the service.

All runs share each batch regardless of their seeds, which favors this baseline.
"""

import json
import sys

import torch
from torch.func import functional_call, stack_module_state, vmap

import plain


class Ensemble:
    """Trains all runs of `job` with CM or NAG as one vectorized model."""

    def __init__(self, job):
        self._task, runs = plain.load_baseline_task(job["benchmark"], job["cases"], job["data_dir"]), job["runs"]
        plain.RecurrentModel.use_python_loop = True
        self.model = self._task.model()
        self.params, self.buffers = stack_module_state([self._task.model() for _ in runs])
        self.velocities = [torch.zeros_like(param) for param in self.params.values()]
        self.mu, self.epsilon = (torch.tensor([run[key] for run in runs]) for key in ("mu_max", "epsilon"))
        self.is_nesterov = torch.tensor([run["optimizer"] == "nag" for run in runs])
        self.weight_decay, self.batches = job["weight_decay"], self._task.iter_batches(job["batch_size"])

    def _map_runs(self, compute_metric, inputs, targets):
        def compute_run(params, buffers):
            return compute_metric(functional_call(self.model, (params, buffers), (inputs,)), targets)

        return vmap(compute_run)(self.params, self.buffers)

    def run_updates(self, update_count):
        self.model.train()
        for _ in range(update_count):
            losses = self._map_runs(self._task.loss, *next(self.batches))
            gradients = torch.autograd.grad(losses.sum(), list(self.params.values()))
            with torch.no_grad():
                for theta, v, g in zip(self.params.values(), self.velocities, gradients, strict=True):
                    mu, epsilon, is_nesterov = (
                        x.view(-1, *[1] * (theta.ndim - 1)) for x in (self.mu, self.epsilon, self.is_nesterov)
                    )
                    g = g.add(theta, alpha=self.weight_decay) if self.weight_decay and theta.ndim > 2 else g
                    v.mul_(mu).add_(g)
                    theta.addcmul_(v, epsilon * torch.where(is_nesterov, mu, 1), value=-1)
                    if self.is_nesterov.any():
                        theta.addcmul_(g, epsilon * is_nesterov, value=-1)

    def evaluate(self, sample_count):
        self.model.eval()
        return self._task.evaluate(lambda *chunk: self._map_runs(self._task.compute_metrics, *chunk), sample_count)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # before torch starts its threads, which inherit it
    job = json.load(sys.stdin)
    final_metrics = dict(plain.iter_curve_points(job, Ensemble(job)))[job["points"][-1]]
    plain.require_finite(torch.cat(list(final_metrics.values())).tolist())
