"""The FLOP count of a plug-in's model, against closed forms."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from headway import Task
from headway_workers.plugins.flop_count import count_flops
from headway_workers.plugins.metrics import build_metrics
from headway_workers.plugins.profiling import profile_task

BATCH_SIZE, LENGTH, WIDTH, HIDDEN_SIZE = 3, 5, 8, 6
PROJECTION_FLOPS, ATTENTION_FLOPS = 2 * LENGTH * WIDTH * WIDTH, 2 * 2 * LENGTH * LENGTH * WIDTH


def count_rnn_flops(gate_count, input_size):
    return 2 * LENGTH * gate_count * HIDDEN_SIZE * (input_size + HIDDEN_SIZE)


def apply_attention(inputs, need_weights):
    return nn.MultiheadAttention(WIDTH, 2, batch_first=True)(inputs, inputs, inputs, need_weights=need_weights)


@pytest.mark.parametrize(
    ("forward", "expected_flops"),
    [
        (nn.Linear(WIDTH, 7), 2 * LENGTH * WIDTH * 7),
        (nn.Conv1d(LENGTH, 4, 3, stride=2, padding=1), 2 * LENGTH * 3 * 4 * (WIDTH // 2)),
        (nn.Conv1d(LENGTH, 10, 3, groups=LENGTH), 2 * 3 * 10 * (WIDTH - 2)),
        (lambda x: apply_attention(x, need_weights=True), 4 * PROJECTION_FLOPS + ATTENTION_FLOPS),
        (lambda x: apply_attention(x, need_weights=False), 4 * PROJECTION_FLOPS + ATTENTION_FLOPS),
        (lambda x: functional.scaled_dot_product_attention(*[x[:, None]] * 3), ATTENTION_FLOPS),
        (nn.LSTM(WIDTH, HIDDEN_SIZE, batch_first=True), count_rnn_flops(4, WIDTH)),
        (
            nn.LSTM(WIDTH, HIDDEN_SIZE, 2, bias=False, batch_first=True, bidirectional=True),
            2 * (count_rnn_flops(4, WIDTH) + count_rnn_flops(4, 2 * HIDDEN_SIZE)),
        ),
        (nn.GRU(WIDTH, HIDDEN_SIZE, batch_first=True), count_rnn_flops(3, WIDTH)),
    ],
)
def test_count_matches_closed_form(forward, expected_flops):
    assert count_flops(lambda: forward(torch.ones(BATCH_SIZE, LENGTH, WIDTH))) == BATCH_SIZE * expected_flops


class TransformedLinear(nn.Linear):
    def __init__(self, transform):
        super().__init__(4, 2)
        self.transform = transform

    def forward(self, inputs):
        return self.transform(super().forward(inputs))


def reject_dispatch_mode(outputs):
    if torch._C._len_torch_dispatch_stack():
        raise NotImplementedError
    return outputs


def multiply_sparse(outputs):
    return torch.sparse.mm(torch.eye(2).to_sparse(), outputs.T).T


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    ("build_model", "expected_flops"),
    [
        pytest.param(
            lambda: torch.compile(nn.Linear(4, 2), backend="eager", fullgraph=True),
            2 * 4 * 2,
            id="compiled",
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda: TransformedLinear(multiply_sparse), 2 * 4 * 2, id="sparse"),
        pytest.param(lambda: TransformedLinear(reject_dispatch_mode), 2 * (4 * 2 + 2), id="uncountable"),
    ],
)
def test_profile_has_flops_per_sample(build_model, expected_flops):
    task = Task(build_model, nn.CrossEntropyLoss(), train=(torch.randn(8, 4), torch.arange(8) % 2))
    assert profile_task(task, build_metrics(task, {}), False).model.flops == expected_flops
