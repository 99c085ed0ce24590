"""Randomly composed modules train as a plain PyTorch loop does."""

import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from plugins.idioms.harness import OPTIMIZER_FIELDS, IdiomSweep, assert_matches_plain_loop, run_sweep
from plugins.idioms.random_layers import LAYERS, PLAIN_LAYERS, PLAIN_WRAPPERS, WRAPPERS

pytestmark = pytest.mark.usefixtures("forked_probe")

IDIOM_DIRECTORY = Path(__file__).parent / "idioms"
PLUGIN_TEMPLATE = """
from idiom_tasks import FEATURE_COUNT, make_regression_task
from random_layers import build_model

from headway import benchmark


@benchmark
def composed_model():
    return make_regression_task(lambda: build_model(FEATURE_COUNT, {blocks!r}))
"""


def make_block_strategy(layers, wrappers):
    """Return a strategy for a list of up to two wrapper names followed by a layer name."""
    return st.builds(
        lambda wrapper_names, layer_name: [*wrapper_names, layer_name],
        st.lists(st.sampled_from(list(wrappers)), max_size=2),
        st.sampled_from(list(layers)),
    )


# One unsupported layer makes a model unstackable, so one strategy samples only the plain layers.
BLOCK_STRATEGIES = {
    "plain_layers": make_block_strategy(PLAIN_LAYERS, PLAIN_WRAPPERS),
    "all_layers": make_block_strategy(LAYERS, WRAPPERS),
}


@pytest.mark.parametrize("layer_set", BLOCK_STRATEGIES)
@seed(0)
@settings(
    max_examples=8,
    phases=[Phase.generate],  # each example is a sweep, so shrinking would take minutes
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(data=st.data())
def test_composed_module_matches_plain_loop(layer_set, data, tmp_path_factory, unload_plugins):
    blocks = data.draw(st.lists(BLOCK_STRATEGIES[layer_set], min_size=2, max_size=4), label="blocks")
    optimizer = data.draw(st.sampled_from(list(OPTIMIZER_FIELDS)), label="optimizer")
    seeds = data.draw(st.lists(st.integers(0, 999), min_size=2, max_size=2, unique=True), label="seeds")
    plugin_directory = tmp_path_factory.mktemp("plugins")
    for name in ("idiom_tasks.py", "random_layers.py"):
        shutil.copy(IDIOM_DIRECTORY / name, plugin_directory)
    path = plugin_directory / "composed_model.py"
    path.write_text(PLUGIN_TEMPLATE.format(blocks=blocks))
    sweep = IdiomSweep(
        path, "composed_model", optimizers=(optimizer,), seeds=tuple(seeds), updates=32, learning_rate_scale=0.3
    )
    unload_plugins()
    assert_matches_plain_loop(sweep, *run_sweep(sweep, tmp_path_factory.mktemp("home")))
