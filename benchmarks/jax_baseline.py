"""The strongest hand-written alternative to a stack: a whole grid under `jax.vmap`, inside a jitted `lax.scan`.

    python benchmarks/jax_baseline.py {curves,addition} RUN_COUNT BATCH_SIZE SCAN_LENGTH

prints JSON with the milliseconds per update of all runs. The runs share each batch, and a GPU uses TF32 by default.
"""

import json
import os
import sys
import time
from itertools import pairwise

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp

TIMED_SCAN_COUNT = 3


def build_curves_task(batch_size):
    """Return the parameter shapes, the loss function, the data and the function that draws a batch."""
    encoder_widths = [784, 400, 200, 100, 50, 25, 6]
    data = jax.random.uniform(jax.random.key(0), (100 * batch_size, encoder_widths[0]))

    def compute_loss(parameters, batch):
        x = batch
        for depth, (weight, bias) in enumerate(parameters, 1):
            x = x @ weight + bias
            x = x if depth in (len(encoder_widths) - 1, len(parameters)) else jax.nn.sigmoid(x)
        return (jax.nn.softplus(x) - x * batch).sum() / len(batch)

    shapes = [((fan_in, fan_out), (fan_out,)) for fan_in, fan_out in pairwise(encoder_widths + encoder_widths[-2::-1])]
    return shapes, compute_loss, data, lambda key, data: data[jax.random.randint(key, (batch_size,), 0, len(data))]


def build_addition_task(batch_size):
    def compute_loss(parameters, batch):
        (recurrent_weight, bias), (input_weight,), (output_weight, output_bias) = parameters

        def advance_state(hidden, x):
            hidden = jnp.tanh(hidden @ recurrent_weight + x @ input_weight + bias)
            return hidden, hidden

        _, states = jax.lax.scan(advance_state, jnp.zeros((batch_size, 100)), batch, unroll=4)
        return jnp.square((states[80:] @ output_weight + output_bias)[..., 0] - batch[:8, :, 0]).sum() / 16

    shapes = [((100, 100), (100,)), ((2, 100),), ((100, 1), (1,))]
    return shapes, compute_loss, None, lambda key, _: jax.random.uniform(key, (88, batch_size, 2))


def measure_update_ms(run_count, scan_length, shapes, compute_loss, data, draw_batch):
    """Return the milliseconds per NAG update of `run_count` runs, after compilation."""
    key = jax.random.key(1)
    theta = [tuple(0.05 * jax.random.normal(key, (run_count, *shape)) for shape in layer) for layer in shapes]
    mu, epsilon = jnp.linspace(0.5, 0.99, run_count), jnp.linspace(1e-6, 1e-5, run_count)

    def update_run(theta, v, mu, epsilon, batch):
        gradient = jax.grad(compute_loss)(jax.tree.map(lambda t, v: t + mu * v, theta, v), batch)
        v = jax.tree.map(lambda v, g: mu * v - epsilon * g, v, gradient)
        return jax.tree.map(jnp.add, theta, v), v

    def run_updates(state, data):
        def update_runs(state, key):
            return jax.vmap(update_run, (0, 0, 0, 0, None))(*state, mu, epsilon, draw_batch(key, data)), None

        return jax.lax.scan(update_runs, state, jax.random.split(jax.random.key(2), scan_length))[0]

    run_updates = jax.jit(run_updates, donate_argnums=0)
    state = jax.block_until_ready(run_updates((theta, jax.tree.map(jnp.zeros_like, theta)), data))
    start_time = time.perf_counter()
    for _ in range(TIMED_SCAN_COUNT):
        state = jax.block_until_ready(run_updates(state, data))
    return 1000 * (time.perf_counter() - start_time) / (TIMED_SCAN_COUNT * scan_length)


def main(name, run_count, batch_size, scan_length):
    task = {"curves": build_curves_task, "addition": build_addition_task}[name](batch_size)
    print(json.dumps({"platform": jax.default_backend(), "ms": measure_update_ms(run_count, scan_length, *task)}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
