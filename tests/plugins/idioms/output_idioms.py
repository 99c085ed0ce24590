"""Structured outputs, unusual axes, padded sequences, and losses or measures that are not plain means."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from idiom_tasks import (
    CLASS_COUNT,
    FEATURE_COUNT,
    ROW_COUNT,
    SEQUENCE_LENGTH,
    VOCABULARY_SIZE,
    WIDTH,
    Mlp,
    compute_token_loss,
    make_classification_data,
    make_language_task,
    make_padded_token_task,
    make_padded_tokens,
    make_regression_data,
    make_regression_task,
    make_task,
)
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

from headway import Task, benchmark


class AuxiliaryOutputs(NamedTuple):
    predictions: torch.Tensor
    auxiliary_predictions: torch.Tensor


class AuxiliaryHeadMlp(Mlp):
    """Returns a named tuple in training and a tensor in evaluation, as Inception does."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.auxiliary_head = nn.Linear(WIDTH, 1)

    def forward(self, inputs):
        features = self.encode(inputs)
        if self.training and self.enabled:
            return AuxiliaryOutputs(self.head(features), self.auxiliary_head(features))
        return self.head(features)


@benchmark
def auxiliary_head(enabled: bool = True) -> Task:
    def compute_loss(outputs, targets):
        if isinstance(outputs, AuxiliaryOutputs):
            auxiliary_loss = functional.mse_loss(outputs.auxiliary_predictions, targets)
            return functional.mse_loss(outputs.predictions, targets) + 0.4 * auxiliary_loss
        return functional.mse_loss(outputs, targets)

    return make_regression_task(lambda: AuxiliaryHeadMlp(enabled), compute_loss)


def make_output_task(build_outputs, loss):
    """Return a regression task whose model returns `build_outputs(predictions, features)`."""

    class StructuredMlp(Mlp):
        def forward(self, inputs):
            features = self.encode(inputs)
            return build_outputs(self.head(features), features)

    return make_regression_task(StructuredMlp, loss)


@dataclass
class RegressorOutput:
    predictions: torch.Tensor
    attentions: torch.Tensor | None = None


@benchmark
def dataclass_output() -> Task:
    return make_output_task(
        lambda predictions, features: RegressorOutput(predictions),
        lambda outputs, targets: functional.mse_loss(outputs.predictions, targets),
    )


@benchmark
def nested_output() -> Task:
    return make_output_task(
        lambda predictions, features: {"out": predictions, "hidden_states": [features], "cache": None, "name": "mlp"},
        lambda outputs, targets: functional.mse_loss(outputs["out"], targets) + outputs["hidden_states"][0].std(),
    )


@benchmark
def scalar_auxiliary_output() -> Task:
    """The second output has no batch axis, like the load-balancing loss of a mixture of experts."""
    return make_output_task(
        lambda predictions, features: (predictions, features.softmax(1).mean(0).square().sum()),
        lambda outputs, targets: functional.mse_loss(outputs[0], targets) + outputs[1],
    )


@benchmark
def distribution_output() -> Task:
    return make_output_task(
        lambda predictions, features: torch.distributions.Normal(predictions, 1 + 0.3 * features[:, :1]),
        lambda distribution, targets: -distribution.log_prob(targets).mean(),
    )


@benchmark
def stacked_head_output() -> Task:
    """The outputs are [head, batch, 1], with as many heads as a batch has rows."""
    return make_output_task(
        lambda predictions, features: torch.linspace(0.5, 1.5, 16).view(-1, 1, 1) * predictions,
        lambda outputs, targets: (outputs - targets).square().mean(),
    )


@benchmark
def similarity_matrix_output() -> Task:
    """The outputs are [batch, batch], as in contrastive learning."""
    return make_output_task(
        lambda predictions, features: (features + predictions) @ features.T,
        lambda logits, targets: functional.cross_entropy(logits, torch.arange(len(targets))),
    )


@benchmark
def flattened_token_output() -> Task:
    """The outputs are [batch * time, class]."""
    return make_language_task(
        lambda: nn.Sequential(
            nn.Embedding(VOCABULARY_SIZE, WIDTH), nn.Flatten(0, 1), nn.Linear(WIDTH, VOCABULARY_SIZE)
        ),
        lambda logits, labels: functional.cross_entropy(logits, labels.flatten()),
    )


@benchmark
def squeezed_output() -> Task:
    inputs, targets = make_regression_data()

    class SqueezedMlp(Mlp):
        def forward(self, inputs):
            return super().forward(inputs).squeeze()

    return make_task(SqueezedMlp, nn.MSELoss(), inputs, targets[:, 0])


class TimeMajorTranscriber(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(FEATURE_COUNT, CLASS_COUNT + 1)

    def forward(self, inputs):
        return self.linear(inputs.transpose(0, 1)).log_softmax(2)


@benchmark
def ctc_loss() -> Task:
    def compute_loss(log_probabilities, labels):
        input_lengths = torch.full((len(labels),), len(log_probabilities))
        return functional.ctc_loss(log_probabilities, labels, input_lengths, (labels > 0).sum(1))

    labels = torch.randint(1, CLASS_COUNT + 1, (ROW_COUNT, 2))
    labels[::3, 1] = 0
    return make_task(TimeMajorTranscriber, compute_loss, torch.randn(ROW_COUNT, SEQUENCE_LENGTH, 4), labels)


class PackedLstm(nn.Module):
    def __init__(self, enabled):
        super().__init__()
        self.enabled = enabled
        self.embedding, self.lstm = nn.Embedding(VOCABULARY_SIZE, 4), nn.LSTM(4, 4, batch_first=True)
        self.head = nn.Linear(4, 1)

    def forward(self, tokens):
        sequences = self.embedding(tokens)
        if self.enabled:
            lengths = (tokens > 0).sum(1).cpu()
            sequences = rnn.pack_padded_sequence(sequences, lengths, batch_first=True, enforce_sorted=False)
        _, (state, _) = self.lstm(sequences)
        return self.head(state[-1])


@benchmark
def packed_sequence(enabled: bool = True) -> Task:
    return make_padded_token_task(lambda: PackedLstm(enabled))


class MaskedTransformer(nn.Module):
    """In evaluation, `TransformerEncoder` converts a padded batch to a nested tensor."""

    def __init__(self, enabled):
        super().__init__()
        self.enabled = enabled
        self.embedding, self.head = nn.Embedding(VOCABULARY_SIZE, WIDTH), nn.Linear(WIDTH, 1)
        layer = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, dropout=0.1, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)

    def forward(self, tokens):
        padding_mask = tokens == 0 if self.enabled else None
        return self.head(self.encoder(self.embedding(tokens), src_key_padding_mask=padding_mask)[:, 0])


@benchmark
def key_padding_mask(enabled: bool = True) -> Task:
    return make_padded_token_task(lambda: MaskedTransformer(enabled))


@benchmark(goals={"perplexity": "minimize"})
def ignored_tokens(enabled: bool = True) -> Task:
    """Rows have different numbers of labels, so a mean of the rows' losses is not the loss of the split."""
    tokens = make_padded_tokens()
    return make_task(
        lambda: nn.Embedding(VOCABULARY_SIZE, VOCABULARY_SIZE),
        compute_token_loss,
        tokens,
        tokens.masked_fill(tokens == 0, -100) if enabled else tokens,
        measures={"perplexity": lambda logits, labels: compute_token_loss(logits, labels).exp()},
    )


@benchmark
def fully_ignored_batch(enabled: bool = True) -> Task:
    """A batch without labels has a NaN loss but a zero gradient, so a plain loop continues."""
    inputs, labels = make_classification_data()
    if enabled:
        labels[5:70] = -100
    return make_task(lambda: nn.Linear(FEATURE_COUNT, CLASS_COUNT), nn.CrossEntropyLoss(), inputs, labels)


@benchmark
def missing_targets() -> Task:
    """NaN marks a missing target, which the loss removes with a boolean index."""

    def compute_loss(outputs, targets):
        is_present = ~targets.isnan()
        return functional.mse_loss(outputs[is_present], targets[is_present])

    inputs, targets = make_regression_data()
    targets[::4] = torch.nan
    return make_task(Mlp, compute_loss, inputs, targets)


@benchmark
def dice_loss() -> Task:
    """A ratio of sums over the batch, on a validation split much larger than a batch."""

    def compute_loss(logits, masks):
        probabilities = logits.sigmoid()
        return 1 - 2 * (probabilities * masks).sum() / (probabilities.sum() + masks.sum())

    inputs, targets = make_regression_data(3000)
    masks = targets > 0.5
    return Task(model=Mlp, loss=compute_loss, train=(inputs[:70], masks[:70]), val=(inputs[70:], masks[70:]))


@benchmark
def batch_statistics_in_evaluation(enabled: bool = True) -> Task:
    """Each output depends on all rows of the call, so an evaluation in chunks differs."""
    inputs, targets = make_regression_data(3000)
    val_indices = inputs[70:, 0].argsort() + 70
    return Task(
        model=lambda: nn.Sequential(nn.BatchNorm1d(FEATURE_COUNT, track_running_stats=not enabled), Mlp()),
        loss=nn.MSELoss(),
        train=(inputs[:70], targets[:70]),
        val=(inputs[val_indices], targets[val_indices]),
    )


@benchmark(goals={"recall": "maximize", "correlation": "maximize"})
def undefined_final_measure() -> Task:
    """`recall` is 0 / 0 at every point, and `correlation` is a NumPy scalar."""

    return make_regression_task(
        Mlp,
        measures={
            "recall": lambda outputs, targets: ((outputs > 99) & (targets > 99)).sum() / (targets > 99).sum(),
            "correlation": lambda outputs, targets: np.corrcoef(outputs[:, 0].numpy(), targets[:, 0].numpy())[0, 1],
        },
    )


@benchmark
def loss_broadcast() -> Task:
    """The outputs are [N, 1] and the targets [N], so the loss broadcasts to [N, N]."""
    inputs, targets = make_regression_data()
    return make_task(Mlp, nn.MSELoss(), inputs, targets[:, 0])
