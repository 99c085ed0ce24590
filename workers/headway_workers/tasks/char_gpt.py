"""A decoder-only transformer with pre-normalization, learned positions, ReLU and no biases."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor, nn

from headway_workers.benchmarks.char_gpt import CONTEXT_LENGTH, get_attention_shape
from headway_workers.configs import DatasetInfo
from headway_workers.core.layers import DispatchedLinear
from headway_workers.core.losses import compute_accuracy
from headway_workers.core.task import Draws, Task
from headway_workers.datasets import shakespeare
from headway_workers.options import ComponentConfig

_EMBEDDING_STD = 0.2  # with the 0.02 of GPT-2, a model of width 64 stays at the bigram loss for hundreds of updates


class TransformerBlock(nn.Module):
    """x <- x + attention(norm(x));  x <- x + MLP(norm(x)), for x of shape [sample, position, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_count, self.head_size = get_attention_shape(width)
        attention_width = self.head_count * self.head_size
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.query_key_value = DispatchedLinear(width, 3 * attention_width)
        self.attention_output = DispatchedLinear(attention_width, width)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.mlp_input = DispatchedLinear(width, 4 * width)
        self.mlp_output = DispatchedLinear(4 * width, width)

    def forward(self, x: Tensor, causal_mask: Tensor) -> Tensor:
        # At this context length, torch's fused CPU attention is no faster, and it supports neither vmap nor jvp.
        projections = self.query_key_value(self.attention_norm(x)).unflatten(2, (3, self.head_count, self.head_size))
        query, key, value = (tensor.transpose(1, 2).flatten(0, 1) for tensor in projections.unbind(2))
        weights = torch.baddbmm(causal_mask, query, key.mT, alpha=self.head_size**-0.5).softmax(2)
        heads = weights.bmm(value).unflatten(0, (-1, self.head_count))
        x = x + self.attention_output(heads.transpose(1, 2).flatten(2))
        return x + self.mlp_output(self.mlp_input(self.mlp_norm(x)).relu())


class CharGpt(nn.Module):
    """Maps tokens [sample, position] to the logits of the next tokens, [sample, position, vocabulary]."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(shakespeare.VOCABULARY_SIZE, width)
        self.position_embedding = nn.Embedding(CONTEXT_LENGTH, width)
        self.blocks = nn.ModuleList(TransformerBlock(width) for _ in range(depth))
        self.output_norm = nn.LayerNorm(width, bias=False)
        self.output = DispatchedLinear(width, shakespeare.VOCABULARY_SIZE)
        for embedding in (self.token_embedding, self.position_embedding):
            nn.init.normal_(embedding.weight, std=_EMBEDDING_STD)

    def forward(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        x = self.token_embedding(tokens) + self.position_embedding.weight[:length]
        causal_mask = torch.full((length, length), -torch.inf, dtype=x.dtype, device=x.device).triu(1)
        for block in self.blocks:
            x = block(x, causal_mask)
        return self.output(self.output_norm(x))


@dataclass(frozen=True, eq=False)
class WindowSampler:
    """Draws rows of `windows`, [offset, CONTEXT_LENGTH + 1], uniformly and with replacement."""

    windows: NDArray[np.int64]

    def draw(self, rng: np.random.Generator, sample_count: int) -> Draws:
        return (self.windows[rng.integers(len(self.windows), size=sample_count)],)

    def batch(self, *draws: Tensor) -> tuple[Tensor, Tensor]:
        return draws[0][:, :-1].contiguous(), draws[0][:, 1:].contiguous()


def _compute_token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def build_char_gpt_task(config: ComponentConfig, dataset: DatasetInfo, data_dir: Path) -> Task:
    train, val = (sliding_window_view(tokens, CONTEXT_LENGTH + 1) for tokens in shakespeare.read_tokens(data_dir))
    sampler = WindowSampler(train)
    return Task(
        model=lambda: CharGpt(config.options["width"], config.options["depth"]),
        loss=_compute_token_loss,
        train=sampler,
        val=sampler.batch(torch.tensor(val[::CONTEXT_LENGTH])),
        measures={"accuracy": compute_accuracy},
        additive=True,
    )
