"""The distributions of the initial weights."""

import pytest
import torch

from support.in_process import build_stack, get_run_params
from support.small_datasets import write_small_datasets

BASE_SPEC = {"optimizer": "sgd", "epsilon": 0.1, "seeds": 1, "batch_size": 8}


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return write_small_datasets(tmp_path_factory.mktemp("data"))


def test_sparse_init_has_15_scaled_normal_weights_per_unit(data_dir):
    stack = build_stack(BASE_SPEC | {"benchmark": "curves", "init_scale": [1, 4]}, data_dir)
    params, scaled_params = get_run_params(stack, 0), get_run_params(stack, 1)
    for name, tensor in params.items():
        expected = 0 if name.endswith("bias") else min(15, tensor.shape[1])
        assert ((tensor != 0).sum(-1) == expected).all()
        assert scaled_params[name].equal(4 * tensor)
    weight = params["0.weight"]
    assert weight[weight != 0].std() == pytest.approx(1, abs=0.03)
    assert (weight != 0).any(0).float().mean() > 0.99


def test_sparse_init_scales_weights_and_sets_biases_for_tanh(data_dir):
    benchmark = {"name": "curves", "layers": [400, 6], "activation": "tanh"}
    params = get_run_params(build_stack(BASE_SPEC | {"benchmark": benchmark}, data_dir))
    weight = params["0.weight"]
    assert weight[weight != 0].std() == pytest.approx(0.25, abs=0.01)
    assert (params["0.bias"] == 0.5).all()
    assert not params["2.bias"].any()  # the code layer is linear


@pytest.mark.parametrize(
    ("name", "input_scale", "bias"),
    [("addition", 0.001, [0.5]), ("multiplication", 0.001, [0.25]), ("memorization-20", 0.1, [0.025] * 4 + [0.9])],
)
def test_echo_state_init_matches_paper_scales_and_spectral_radius(name, input_scale, bias):
    stack = build_stack(BASE_SPEC | {"benchmark": name, "init": {"name": "echo-state", "spectral_radius": [1.1, 0.7]}})
    for row, radius in enumerate([1.1, 0.7]):
        params = get_run_params(stack, row)
        assert torch.linalg.eigvals(params["recurrent.weight"]).abs().max() == pytest.approx(radius, rel=1e-4)
        assert ((params["recurrent.weight"] != 0).sum(1) == 15).all()
        assert params["input.weight"].std() == pytest.approx(input_scale, rel=0.15)
        assert params["output.weight"].std() == pytest.approx(0.1, rel=0.2)
        assert params["output.bias"].tolist() == pytest.approx(bias)
        assert not params["input.bias"].any()


def test_glorot_and_torch_inits_match_their_uniform_bounds(data_dir):
    stack = build_stack(BASE_SPEC | {"benchmark": "curves", "init": ["glorot", "torch"]}, data_dir)
    for row, bound in enumerate([(6 / (784 + 400)) ** 0.5, 784**-0.5]):
        assert get_run_params(stack, row)["0.weight"].abs().max() == pytest.approx(bound, rel=1e-3)
