"""The papers' update rules and schedules in plain Python floats, sharing no code with Headway."""

import math


def compute_momentum(schedule, t, mu_max, updates):
    name = schedule["name"]
    if name == "sutskever":  # in the paper's notation
        return min(1 - 2 ** (-1 - math.log2(t // schedule["period"] + 1)), mu_max)
    if name == "two-stage":
        return 0.9 if t < schedule["switch"] else mu_max
    if name == "nesterov":
        return min(1 - 3 / (t + 5), mu_max)
    if name in ("linear", "cosine"):
        progress, start = min(t / (updates / 2 - 1), 1), min(0.5, mu_max)
        return start + (mu_max - start) * (progress if name == "linear" else math.sin(math.pi * progress / 2) ** 2)
    return mu_max


def compute_rate(schedule, t, epsilon, updates, warmup):
    if schedule["name"] == "cosine":
        epsilon *= math.cos(math.pi * t / updates / 2) ** 2
    if schedule["name"] == "wsd":
        epsilon *= min(1, (updates - t) / (schedule["decay"] * updates))
    if schedule["name"] == "step":
        epsilon *= schedule["factor"] ** sum(t >= step for step in schedule["at_updates"])
    return epsilon * (t + 1) / warmup if t < warmup else epsilon


def compute_quadratic_curve(
    eigenvalues,
    optimizer,
    mu_max,
    epsilon,
    updates,
    schedule=None,
    finish=0,
    rate_schedule=None,
    warmup=0,
    decay=0.999,
    floor=0.9,
):
    """Return the loss after each update."""
    theta, v, beta, losses = [1.0] * len(eigenvalues), [0.0] * len(eigenvalues), mu_max, []
    previous_theta = list(theta)
    for t in range(updates):
        eps = compute_rate(rate_schedule or {"name": "constant"}, t, epsilon, updates, warmup)
        mu = compute_momentum(schedule or {"name": "constant"}, t, mu_max, updates)
        mu = min(mu, 0.9) if t >= updates - finish else mu
        beta = max(decay * beta, floor) if optimizer == "shb-dw" else mu_max
        for i, curvature in enumerate(eigenvalues):
            if optimizer == "sgd":
                theta[i] -= eps * curvature * theta[i]
            elif optimizer in ("shb", "shb-dw"):
                step = beta * (theta[i] - previous_theta[i]) - eps * curvature * theta[i]
                theta[i], previous_theta[i] = theta[i] + step, theta[i]
            else:
                v[i] = mu * v[i] - eps * curvature * (theta[i] + (mu * v[i] if optimizer == "nag" else 0))
                theta[i] += v[i]
        losses.append(sum(curvature * x * x for curvature, x in zip(eigenvalues, theta, strict=True)) / 2)
    return losses


def compute_quadratic_loss(*arguments, **options):
    """Return the final loss."""
    return compute_quadratic_curve(*arguments, **options)[-1]
