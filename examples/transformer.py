"""headway run examples/transformer.yaml --plugin examples/transformer.py"""

from pydoc_data.topics import topics

import torch
from torch import nn

from headway import Task, benchmark

CONTEXT_LENGTH, VOCABULARY_SIZE = 32, 128


class CharTransformer(nn.Module):
    def __init__(self, width, layers, dropout):
        super().__init__()
        self.symbols, self.positions = nn.Embedding(VOCABULARY_SIZE, width), nn.Embedding(CONTEXT_LENGTH, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 2, 4 * width, dropout, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY_SIZE))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(CONTEXT_LENGTH), persistent=False)

    def forward(self, text):
        x = self.symbols(text) + self.positions.weight
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        return self.head(x)


def compute_token_loss(logits, targets):
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def compute_perplexity(logits, targets):
    return compute_token_loss(logits, targets).exp()


def split_windows(text):
    windows = text.unfold(0, CONTEXT_LENGTH + 1, CONTEXT_LENGTH)
    return windows[:, :-1], windows[:, 1:]


@benchmark(goals={"perplexity": "minimize"}, defaults={"optimizer": "adamw", "batch_size": 16})
def python_manual(width: int = 32, layers: int = 2, dropout: float = 0.0) -> Task:
    """A transformer that predicts the next character of Python's help topics."""
    manual = " ".join(" ".join(topics.values()).split())
    text = torch.tensor(list(manual.encode("ascii", "ignore")[:110_000]))
    return Task(
        model=lambda: CharTransformer(width, layers, dropout),
        loss=compute_token_loss,
        train=split_windows(text[:100_000]),
        val=split_windows(text[100_000:]),
        measures={"perplexity": compute_perplexity},
    )
