"""headway run examples/lstm.yaml --plugin examples/lstm.py"""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

from headway import Task, benchmark


class SequenceRegressor(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, width, num_layers=2, dropout=0.1), nn.Linear(width, 1)

    def forward(self, sequences):
        _, (hidden, _) = self.lstm(sequences)
        return self.head(hidden[-1])[:, 0]


def collate_sequences(sequences):
    return pack_sequence(sequences, enforce_sorted=False), torch.stack([sequence.max() for sequence in sequences])


@benchmark
def sequence_maximum(width: int = 32) -> Task:
    """An LSTM that predicts the maximum of a sequence of 2 to 20 numbers."""
    sequences = [torch.randn(length, 1) for length in torch.randint(2, 21, (1280,))]
    return Task(
        model=lambda: SequenceRegressor(width),
        loss=nn.MSELoss(),
        train=DataLoader(sequences[:1024], batch_size=32, shuffle=True, collate_fn=collate_sequences),
        val=DataLoader(sequences[1024:], batch_size=256, collate_fn=collate_sequences),
    )
