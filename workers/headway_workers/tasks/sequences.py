"""The addition, multiplication and memorization tasks. Every update draws new sequences, with centered inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from headway_workers.benchmarks.recurrent import MEMORIZATION_SIZES, TEST_SAMPLE_COUNT, get_max_length
from headway_workers.configs import DatasetInfo
from headway_workers.core.layers import TanhRNN
from headway_workers.core.losses import CrossEntropy, Loss, mark_correct_predictions
from headway_workers.core.seeding import RngStream, make_generator
from headway_workers.core.splits import TensorSplit
from headway_workers.core.task import Draws, Task
from headway_workers.options import ComponentConfig

_MAX_ABSOLUTE_ERROR = 0.04  # of a prediction that counts as correct


class MaskedSquaredError(Loss):
    """Half the squared error at one step. Targets are [sample, step, 2]: the value and a one-hot step mask."""

    @staticmethod
    def compute_residuals(outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets[..., :1]) * targets[..., 1:]

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.compute_residuals(outputs, targets).square().sum() / (2 * len(outputs))

    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.compute_residuals(outputs, targets)

    def build_hessian_product(self, outputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda u: u.mul_(targets[..., 1:])


@dataclass(frozen=True)
class ArithmeticGenerator:
    """Generates sequences whose target is the mean or the product of two marked values."""

    operation: str
    length: int

    loss = MaskedSquaredError()

    def build_model(self, hidden_size: int) -> TanhRNN:
        mean = 0.5 if self.operation == "addition" else 0.25
        return TanhRNN(2, hidden_size, torch.tensor([mean]), first_output=self.length)

    def draw(self, rng: np.random.Generator, sample_count: int) -> Draws:
        tenth, half, step_count = -(-self.length // 10), -(-self.length // 2), get_max_length(self.length)
        # The indices of the two markers and of the scored step.
        indices = rng.integers([self.length // 100, tenth, self.length], [tenth, half, step_count], (sample_count, 3))
        return rng.random((sample_count, step_count), dtype=np.float32), indices

    def batch(self, *draws: Tensor) -> tuple[Tensor, Tensor]:
        values, indices = draws
        step_count = values.shape[1]
        marker = torch.zeros_like(values).scatter_(1, indices[:, :2], 1.0)
        operands = values.gather(1, indices[:, :2])
        target = operands.mean(1, keepdim=True) if self.operation == "addition" else operands[:, :1] * operands[:, 1:]
        mask = (torch.arange(self.length, step_count, device=values.device) == indices[:, 2:]).to(values.dtype)
        return torch.stack([values - 0.5, marker - 2 / step_count], 2), torch.stack([target.expand_as(mask), mask], 2)

    def compute_error(self, outputs: Tensor, targets: Tensor) -> Tensor:
        is_correct = self.loss.compute_residuals(outputs, targets).abs().sum((1, 2)) <= _MAX_ABSOLUTE_ERROR
        return (~is_correct).to(outputs.dtype).mean()


@dataclass(frozen=True)
class MemorizationGenerator:
    """Generates sequences to recall. The last symbol of the alphabet is also the blank, and the second last the cue."""

    symbol_count: int
    alphabet_size: int
    length: int

    loss = CrossEntropy()

    def _compute_frequencies(self, cue_count: int) -> list[float]:
        """Return the relative frequency of each symbol in a sequence with `cue_count` cues."""
        counts = [self.symbol_count / self.alphabet_size] * self.alphabet_size
        counts[-2] += cue_count
        counts[-1] += self.length - self.symbol_count - cue_count
        return [count / self.length for count in counts]

    def build_model(self, hidden_size: int) -> TanhRNN:
        frequencies = torch.tensor(self._compute_frequencies(cue_count=0), dtype=torch.float64)
        return TanhRNN(self.alphabet_size, hidden_size, frequencies)

    def draw(self, rng: np.random.Generator, sample_count: int) -> Draws:
        symbols = rng.integers(self.alphabet_size, size=(sample_count, self.symbol_count))
        return symbols, np.tile(self._compute_frequencies(cue_count=1), (sample_count, 1))

    def batch(self, *draws: Tensor) -> tuple[Tensor, Tensor]:
        symbols, mean = draws
        blanks = symbols.new_full((len(symbols), self.length - self.symbol_count), self.alphabet_size - 1)
        sequence = torch.cat([symbols, blanks], 1)
        sequence[:, -self.symbol_count - 1].fill_(self.alphabet_size - 2)
        one_hot = sequence[..., None] == torch.arange(self.alphabet_size, device=symbols.device)
        return one_hot.to(mean.dtype) - mean[:, None], torch.cat([blanks, symbols], 1)

    def compute_error(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (1 - mark_correct_predictions(outputs, targets)).sum(1).mean()


def _compute_loss_scale(reduction: str, scored_step_count: int, batch_size: int) -> float:
    """Return the factor on a loss that is averaged over the batch and summed over each sequence's scored steps."""
    return {"step-mean": batch_size / scored_step_count, "sum": batch_size, "mean": 1.0}[reduction]


def build_recurrent_task(config: ComponentConfig, dataset: DatasetInfo, data_dir: Path) -> Task:
    options = config.options
    generator: ArithmeticGenerator | MemorizationGenerator
    if config.name in MEMORIZATION_SIZES:
        generator = MemorizationGenerator(*MEMORIZATION_SIZES[config.name], options["length"])
        scored_step_count = options["length"]
    else:
        generator = ArithmeticGenerator(config.name, options["length"])
        scored_step_count = 1
    test_draws = generator.draw(make_generator(0, RngStream.TEST_SET), TEST_SAMPLE_COUNT)
    return Task(
        model=lambda: generator.build_model(options["hidden"]),
        loss=generator.loss,
        train=generator,
        test=TensorSplit(*generator.batch(*map(torch.from_numpy, test_draws))),
        measures={"error": generator.compute_error},
        additive=True,
        loss_scale=partial(_compute_loss_scale, options["reduction"], scored_step_count),
    )
