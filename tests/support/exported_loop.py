"""Reproduces a run in a plain PyTorch loop, with the seeding that docs/exports.md specifies."""

import numpy as np
import torch

from support.plain_loop import seed_global_generators


def compute_plain_curve(task, data, build_optimizers, seed, batch_size, points, evaluate_model):
    """Return the trained model, and `evaluate_model(model, optimizer)` at each update in `points`.

    `build_optimizers(model)` returns an optimizer followed by any learning rate schedulers.
    """
    seed_global_generators(1, 0, seed)
    model, (inputs, targets), curve = task.model().double(), data, {}
    optimizer, *schedulers = build_optimizers(model)
    for update in range(points[-1]):
        epoch, batch_index = divmod(update, len(inputs) // batch_size)
        permutation = np.random.default_rng([2, epoch, seed]).permutation(len(inputs))
        indices = permutation[batch_index * batch_size : (batch_index + 1) * batch_size]
        seed_global_generators(4, update, seed)
        optimizer.zero_grad()
        task.loss(model.train()(inputs[indices]), targets[indices]).backward()
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
        if update + 1 in points:
            with torch.no_grad():
                curve[update + 1] = evaluate_model(model.eval(), optimizer)
    return model, curve
