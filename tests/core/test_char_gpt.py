"""The char-gpt benchmark matches a plain implementation that is built from torch's own transformer layers."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.core.layers import DispatchedLinear
from headway_workers.datasets import shakespeare
from headway_workers.datasets.files import DataError
from headway_workers.tasks.char_gpt import CharGpt
from support.in_process import build_stack, get_run_params

PLAIN_NAMES = {
    "attention_norm.": "norm1.",
    "query_key_value.": "self_attn.in_proj_",
    "attention_output.": "self_attn.out_proj.",
    "mlp_norm.": "norm2.",
    "mlp_input.": "linear1.",
    "mlp_output.": "linear2.",
}


class PlainGpt(nn.Module):
    def __init__(self, width, depth, head_count):
        super().__init__()
        self.token_embedding, self.position_embedding = nn.Embedding(65, width), nn.Embedding(64, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, head_count, 4 * width, 0, batch_first=True, norm_first=True, bias=False)
            for _ in range(depth)
        )
        self.output_norm, self.output = nn.LayerNorm(width, bias=False), nn.Linear(width, 65, bias=False)

    def forward(self, tokens):
        x = self.token_embedding(tokens) + self.position_embedding(torch.arange(64))
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(64), is_causal=True)
        return self.output(self.output_norm(x))


def get_plain_name(name):
    return re.sub("|".join(PLAIN_NAMES), lambda match: PLAIN_NAMES[match[0]], name)


def compute_window_loss(model, windows):
    return nn.functional.cross_entropy(model(windows[:, :-1]).mT, windows[:, 1:])


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_training_matches_plain_loop(real_data_harness, real_data_directory, backend):
    spec = {"benchmark": {"name": "char-gpt", "width": 4, "depth": 1}, "optimizer": "cm", "epsilon": [0.3, 0.1]}
    spec |= {"momentum_schedule": "constant", "mu_max": 0.9, "epsilon_schedule": "constant", "warmup": 0}
    spec |= {"clip_norm": None, "updates": 5, "eval_at": 5, "batch_size": 4, "seeds": [3]}
    model = PlainGpt(4, 1, head_count=1)
    initial_params = get_run_params(build_stack(spec, real_data_directory))
    model.load_state_dict({get_plain_name(name): tensor for name, tensor in initial_params.items()})
    text = (real_data_directory / "shakespeare/input.txt").read_text()
    token_by_character = {character: token for token, character in enumerate(sorted(set(text)))}
    train, val = torch.tensor([token_by_character[character] for character in text]).split(int(0.9 * len(text)))
    optimizer = torch.optim.SGD(model.parameters(), 0.3, momentum=0.9)
    for update in range(5):
        offsets = np.random.default_rng([3, update, 3]).integers(len(train) - 64, size=4)
        optimizer.zero_grad()
        compute_window_loss(model, torch.stack([train[offset : offset + 65] for offset in offsets])).backward()
        optimizer.step()
    windows = val.unfold(0, 65, 64)
    with torch.no_grad():
        logits = model(windows[:, :-1]).flatten(0, 1)
    targets = windows[:, 1:].flatten()
    expected_loss, expected_accuracy = nn.functional.cross_entropy(logits, targets), logits.argmax(1).eq(targets)

    metrics = real_data_harness.run_sweep(spec | {"backend": backend}).cells[0].runs[0].metrics
    assert metrics["val_loss"] == pytest.approx(float(expected_loss), rel=1e-5)
    assert metrics["val_accuracy"] == pytest.approx(float(expected_accuracy.float().mean()), abs=1e-4)
    assert BENCHMARKS["char-gpt"].describe_dataset({}, real_data_directory).val_samples == len(windows)


def test_gradients_at_default_size_match_plain_model():
    torch.manual_seed(0)
    model, plain_model, windows = CharGpt(64, 2), PlainGpt(64, 2, head_count=2), torch.randint(65, (16, 65))
    plain_model.load_state_dict({get_plain_name(name): tensor for name, tensor in model.state_dict().items()})
    for module in (model, plain_model):
        compute_window_loss(module, windows).backward()
    actual = {get_plain_name(name): parameter.grad for name, parameter in model.named_parameters()}
    expected = {name: parameter.grad for name, parameter in plain_model.named_parameters()}
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("width", "depth"), [(2, 1), (64, 2), (100, 3)])
def test_profile_counts_parameters_and_flops(width, depth):
    model, profile = CharGpt(width, depth), BENCHMARKS["char-gpt"].get_profile({"width": width, "depth": depth})
    with FlopCounterMode(display=False) as counter:
        model.to("meta")(torch.zeros(1, 64, dtype=torch.long, device="meta"))
    assert profile.parameter_count == sum(parameter.numel() for parameter in model.parameters())
    assert profile.flops == counter.get_total_flops()


@given(*[st.integers(1, 300)] * 3)
def test_dispatched_linear_has_the_gradients_of_linear(row_count, input_size, output_size):
    torch.manual_seed(0)
    layer, inputs = DispatchedLinear(input_size, output_size), torch.randn(row_count, input_size, requires_grad=True)
    actual, expected = (
        torch.autograd.grad(outputs.square().sum(), [inputs, layer.weight])
        for outputs in (layer(inputs), nn.functional.linear(inputs, layer.weight))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)


def test_dispatched_linear_has_correct_second_derivatives():
    layer, inputs = DispatchedLinear(3, 2).double(), torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda inputs, _: layer(inputs), (inputs, layer.weight))


def test_modified_text_is_rejected(tmp_path):
    path = tmp_path / "shakespeare/input.txt"
    path.parent.mkdir()
    path.write_text("First Citizen:")
    with pytest.raises(DataError, match=f"{path} is corrupt .SHA-256 mismatch.* replace it with input.txt from"):
        shakespeare.read_tokens(tmp_path)
