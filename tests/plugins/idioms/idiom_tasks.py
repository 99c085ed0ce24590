"""Small datasets and a base model, shared by the plug-ins in this directory."""

import torch
from torch import nn

from headway import Task

FEATURE_COUNT, WIDTH, CLASS_COUNT, VOCABULARY_SIZE, SEQUENCE_LENGTH = 4, 8, 3, 12, 6
VALIDATION_ROW_COUNT = 40
ROW_COUNT = 70 + VALIDATION_ROW_COUNT  # 70 is not a multiple of the batch size, so each epoch omits some rows


class Mlp(nn.Module):
    """A regression model with one hidden layer. Subclasses apply their idiom only if `enabled`."""

    def __init__(self, enabled=True):
        super().__init__()
        self.enabled = enabled
        self.hidden, self.head = nn.Linear(FEATURE_COUNT, WIDTH), nn.Linear(WIDTH, 1)

    def encode(self, inputs):
        return self.hidden(inputs).tanh()

    def forward(self, inputs):
        return self.head(self.encode(inputs))


def make_task(model, loss, inputs, targets, **fields):
    """Return a task whose validation split is the last `VALIDATION_ROW_COUNT` rows."""
    train_row_count = len(inputs) - VALIDATION_ROW_COUNT
    splits = {
        "train": (inputs[:train_row_count], targets[:train_row_count]),
        "val": (inputs[train_row_count:], targets[train_row_count:]),
    }
    return Task(model=model, loss=loss, **splits | fields)


def make_regression_data(row_count=ROW_COUNT):
    inputs = torch.randn(row_count, FEATURE_COUNT)
    return inputs, inputs @ torch.tensor([[0.8], [-1.0], [0.4], [0.2]]) + 0.3 * inputs[:, :1] * inputs[:, 1:2] + 0.3


def make_classification_data(row_count=ROW_COUNT):
    inputs = torch.randn(row_count, FEATURE_COUNT)
    return inputs, inputs[:, :CLASS_COUNT].argmax(1)


def make_image_data(channel_count=3, size=6):
    images, labels = torch.randn(ROW_COUNT, channel_count, size, size), torch.randint(CLASS_COUNT, (ROW_COUNT,))
    return images + 0.7 * (labels - 1).view(-1, 1, 1, 1), labels


def make_padded_tokens():
    """Return [row, time] tokens of varying length, padded on the right with 0."""
    tokens = torch.randint(1, VOCABULARY_SIZE, (ROW_COUNT, SEQUENCE_LENGTH))
    return tokens * (torch.arange(SEQUENCE_LENGTH) < torch.randint(1, SEQUENCE_LENGTH + 1, (ROW_COUNT, 1)))


def compute_token_loss(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def make_regression_task(model, loss=nn.functional.mse_loss, **fields):
    """Return a task whose model maps [row, FEATURE_COUNT] to [row, 1]."""
    return make_task(model, loss, *make_regression_data(), **fields)


def make_classification_task(model, loss=nn.functional.cross_entropy, **fields):
    """Return a task whose model maps [row, FEATURE_COUNT] to [row, CLASS_COUNT]."""
    return make_task(model, loss, *make_classification_data(), **fields)


def make_image_task(model, loss=nn.functional.cross_entropy, size=6):
    """Return a task whose model maps [row, 3, size, size] to [row, CLASS_COUNT]."""
    return make_task(model, loss, *make_image_data(size=size))


def make_sequence_task(model, loss=nn.functional.mse_loss):
    """Return a task whose model maps [row, SEQUENCE_LENGTH, FEATURE_COUNT] to [row, 1]."""
    inputs = torch.randn(ROW_COUNT, SEQUENCE_LENGTH, FEATURE_COUNT)
    return make_task(model, loss, inputs, inputs[:, -1, :1] + 0.5 * inputs[:, 0, 1:2] + 0.5)


def make_language_task(model, loss=compute_token_loss):
    """Return a task whose model maps [row, SEQUENCE_LENGTH] to [row, SEQUENCE_LENGTH, VOCABULARY_SIZE]."""
    tokens = torch.randint(VOCABULARY_SIZE, (ROW_COUNT, SEQUENCE_LENGTH))
    return make_task(model, loss, tokens, (tokens + 1) % VOCABULARY_SIZE)


def make_padded_token_task(model):
    """Return a task whose model maps [row, SEQUENCE_LENGTH], padded with 0, to [row, 1]."""
    tokens = make_padded_tokens()
    return make_task(model, nn.MSELoss(), tokens, (tokens % 2).sum(1, keepdim=True) / 2)
