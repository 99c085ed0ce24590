"""State outside the trainable parameters: buffers, attributes, closures, globals and module modes."""

import copy
import itertools
from collections import deque

import torch
from idiom_tasks import FEATURE_COUNT, WIDTH, Mlp, make_regression_task, make_sequence_task
from torch import nn
from torch.nn import functional

from headway import Task, benchmark

global_step = 0


class EmaTeacherMlp(Mlp):
    def __init__(self, enabled):
        super().__init__(enabled)
        self.teacher = copy.deepcopy(self.hidden).requires_grad_(False)

    def encode(self, inputs):
        if self.training and self.enabled:
            for teacher, student in zip(self.teacher.parameters(), self.hidden.parameters(), strict=True):
                teacher.data.mul_(0.9).add_(student.data, alpha=0.1)
        return (super().encode(inputs) + self.teacher(inputs).tanh()) / 2


@benchmark
def ema_teacher(enabled: bool = True) -> Task:
    return make_regression_task(lambda: EmaTeacherMlp(enabled))


class EmaCodebookMlp(Mlp):
    """Quantizes the inputs rather than learned features, so that rounding cannot change an assignment."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.register_buffer("codebook", torch.randn(6, FEATURE_COUNT))
        self.register_buffer("cluster_size", torch.ones(6))
        self.register_buffer("cluster_sum", self.codebook.clone())

    def encode(self, inputs):
        codes = torch.cdist(inputs, self.codebook).argmin(1)
        quantized_inputs = self.codebook[codes]
        if self.training and self.enabled:
            assignments = functional.one_hot(codes, 6).float()
            self.cluster_size.data.lerp_(assignments.sum(0), 0.1)
            self.cluster_sum.data.lerp_(assignments.T @ inputs, 0.1)
            self.codebook.data.copy_(self.cluster_sum / self.cluster_size[:, None])
        return super().encode(quantized_inputs)


@benchmark
def ema_codebook(enabled: bool = True) -> Task:
    return make_regression_task(lambda: EmaCodebookMlp(enabled))


class MemoryQueueMlp(Mlp):
    """A ring buffer with a pointer, as in MoCo."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.register_buffer("queue", torch.zeros(48, WIDTH))
        self.register_buffer("queue_pointer", torch.zeros(1, dtype=torch.long))

    def encode(self, inputs):
        features, keys = super().encode(inputs), self.queue.clone()
        if self.training and self.enabled:
            indices = (int(self.queue_pointer) + torch.arange(len(inputs))) % len(keys)
            self.queue[indices] = features.detach()
            self.queue_pointer[0] = (indices[-1] + 1) % len(keys)
        return features + (features @ keys.T).softmax(1) @ keys


@benchmark
def memory_queue(enabled: bool = True) -> Task:
    return make_regression_task(lambda: MemoryQueueMlp(enabled))


class FeatureHistoryMlp(Mlp):
    def __init__(self, enabled):
        super().__init__(enabled)
        self.history = deque(maxlen=12)

    def encode(self, inputs):
        features = super().encode(inputs)
        if self.training and self.enabled:
            self.history.append(features.detach().mean(0))
        return features - torch.stack(list(self.history)).mean(0) if self.history else features


@benchmark
def tensor_deque(enabled: bool = True) -> Task:
    return make_regression_task(lambda: FeatureHistoryMlp(enabled))


class RunningCenterMlp(Mlp):
    """Assigns a new tensor to `center`, as DINO does. `storage` selects a buffer or a plain attribute."""

    def __init__(self, enabled, storage):
        super().__init__(enabled)
        if storage == "attribute":
            self.center = torch.zeros(WIDTH)
        else:
            self.register_buffer("center", torch.zeros(WIDTH), persistent=storage == "persistent")

    def encode(self, inputs):
        features = super().encode(inputs)
        if self.training and self.enabled:
            self.center = 0.9 * self.center + 0.1 * features.detach().mean(0)
        return features - self.center


@benchmark
def reassigned_buffer(enabled: bool = True) -> Task:
    return make_regression_task(lambda: RunningCenterMlp(enabled, "persistent"))


@benchmark
def non_persistent_buffer(enabled: bool = True) -> Task:
    return make_regression_task(lambda: RunningCenterMlp(enabled, "non-persistent"))


@benchmark
def tensor_attribute(enabled: bool = True) -> Task:
    return make_regression_task(lambda: RunningCenterMlp(enabled, "attribute"))


class ActNormMlp(Mlp):
    """Initializes a parameter from the first training batch, as in Glow."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.scale, self.is_initialized = nn.Parameter(torch.ones(WIDTH)), False

    def encode(self, inputs):
        features = super().encode(inputs)
        if self.training and self.enabled and not self.is_initialized:
            self.scale.data.copy_(0.7 / features.detach().std(0))
            self.is_initialized = True
        return features * self.scale


@benchmark
def data_dependent_initialization(enabled: bool = True) -> Task:
    return make_regression_task(lambda: ActNormMlp(enabled))


class StatefulGru(nn.Module):
    """Passes the detached hidden state to the next batch, as truncated backpropagation through time does."""

    def __init__(self, enabled):
        super().__init__()
        self.enabled, self.state = enabled, None
        self.gru, self.head = nn.GRU(FEATURE_COUNT, WIDTH, batch_first=True), nn.Linear(WIDTH, 1)

    def forward(self, inputs):
        outputs, state = self.gru(inputs[:, -2:], self.state if self.training else None)
        if self.training and self.enabled:
            self.state = state.detach()
        return self.head(outputs[:, -1])


@benchmark
def stateful_rnn(enabled: bool = True) -> Task:
    return make_sequence_task(lambda: StatefulGru(enabled))


class RotaryAttention(Mlp):
    """Fills a cache on the first call, which may be an evaluation."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.register_buffer("inverse_frequencies", 0.5 ** torch.arange(WIDTH // 2), persistent=False)
        self.register_buffer("cached_angles", None, persistent=False)
        self.cached_length = 0

    def encode(self, inputs):
        if inputs.shape[1] > self.cached_length:
            self.cached_length = inputs.shape[1]
            self.cached_angles = torch.outer(torch.arange(self.cached_length), self.inverse_frequencies).repeat(1, 2)
        values = super().encode(inputs)
        first_half, second_half = values.chunk(2, -1)
        rotated_values = (
            values * self.cached_angles.cos() + torch.cat([-second_half, first_half], -1) * self.cached_angles.sin()
        )
        keys = rotated_values if self.enabled else values
        return functional.scaled_dot_product_attention(keys, keys, values)[:, -1]


@benchmark
def rotary_cache(enabled: bool = True) -> Task:
    return make_sequence_task(lambda: RotaryAttention(enabled))


def make_counter_task(make_counter, enabled):
    """Return a task with halved features in updates 31 to 40. `make_counter()` returns `count_steps(increment)`."""

    class AnnealedMlp(Mlp):
        def __init__(self):
            super().__init__(enabled)
            self.count_steps = make_counter()

        def encode(self, inputs):
            step_count = self.count_steps(int(self.training))
            return super().encode(inputs) * (0.5 if self.enabled and 30 < step_count <= 40 else 1.0)

    return make_regression_task(AnnealedMlp)


@benchmark
def closure_counter(enabled: bool = True) -> Task:
    def make_counter():
        step_count = 0

        def count_steps(increment):
            nonlocal step_count
            step_count += increment
            return step_count

        return count_steps

    return make_counter_task(make_counter, enabled)


def count_global_steps(increment):
    global global_step
    global_step += increment
    return global_step


@benchmark
def global_counter(enabled: bool = True) -> Task:
    return make_counter_task(lambda: count_global_steps, enabled)


class ClassCounterMlp(Mlp):
    step_count = 0

    def encode(self, inputs):
        ClassCounterMlp.step_count += self.training
        return super().encode(inputs) * (0.5 if self.enabled and self.step_count > 30 else 1.0)


@benchmark
def class_attribute_counter(enabled: bool = True) -> Task:
    return make_regression_task(lambda: ClassCounterMlp(enabled))


class IteratorScheduleMlp(Mlp):
    def __init__(self, enabled):
        super().__init__(enabled)
        self.step_counter, self.scale = itertools.count(), 1.0

    def encode(self, inputs):
        if self.training and self.enabled:
            self.scale = 0.98 ** next(self.step_counter)
        return super().encode(inputs) * self.scale


@benchmark
def iterator_schedule(enabled: bool = True) -> Task:
    """An `itertools.count` can be neither copied nor pickled since Python 3.14."""
    return make_regression_task(lambda: IteratorScheduleMlp(enabled))


class CallCounterMlp(Mlp):
    """Also counts evaluation calls, so the schedule advances if an evaluation modifies the training state."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.register_buffer("call_count", torch.tensor(0))

    def encode(self, inputs):
        self.call_count += 1
        return super().encode(inputs) * (self.call_count.clamp(max=30) / 30 if self.enabled else 1.0)


@benchmark
def buffer_updated_in_evaluation(enabled: bool = True) -> Task:
    return make_regression_task(lambda: CallCounterMlp(enabled))


class ScheduledMlp(Mlp):
    """Calls `on_step(self, step_count)` before each training step."""

    def __init__(self, on_step, enabled):
        super().__init__(enabled)
        self.on_step, self.step_count = on_step, 0
        self.norm, self.dropout = nn.BatchNorm1d(WIDTH), nn.Dropout(0.0)

    def encode(self, inputs):
        if self.training and self.enabled:
            self.on_step(self, self.step_count)
            self.step_count += 1
        return self.dropout(self.norm(super().encode(inputs)))


def make_scheduled_task(action, enabled):
    """Return a task that calls `action(model)` once, before update 21."""

    def on_step(model, step_count):
        if step_count == 21:
            action(model)

    return make_regression_task(lambda: ScheduledMlp(on_step, enabled))


@benchmark
def progressive_unfreezing(enabled: bool = True) -> Task:
    def on_step(model, step_count):
        if step_count == 13:
            model.hidden.requires_grad_(True)

    def build_model():
        model = ScheduledMlp(on_step, enabled)
        model.hidden.requires_grad_(False)
        return model

    return make_regression_task(build_model)


@benchmark
def late_freezing(enabled: bool = True) -> Task:
    return make_scheduled_task(lambda model: model.hidden.requires_grad_(False), enabled)


@benchmark
def late_batch_norm_freezing(enabled: bool = True) -> Task:
    return make_scheduled_task(lambda model: model.norm.eval(), enabled)


@benchmark
def late_dropout(enabled: bool = True) -> Task:
    return make_scheduled_task(lambda model: setattr(model.dropout, "p", 0.3), enabled)


@benchmark
def late_hook_registration(enabled: bool = True) -> Task:
    return make_scheduled_task(lambda model: model.hidden.weight.register_hook(torch.zeros_like), enabled)


class FrozenNormMlp(Mlp):
    def __init__(self, enabled):
        super().__init__(enabled)
        self.norm, self.dropout = nn.BatchNorm1d(WIDTH), nn.Dropout(0.2)

    def train(self, mode=True):
        super().train(mode)
        if self.enabled:
            self.norm.eval()
        return self

    def encode(self, inputs):
        return self.dropout(self.norm(super().encode(inputs)))


@benchmark
def train_override(enabled: bool = True) -> Task:
    return make_regression_task(lambda: FrozenNormMlp(enabled))


@benchmark
def train_override_with_eval_root(enabled: bool = True) -> Task:
    """The root is in evaluation mode, as `from_pretrained` returns it."""
    return make_regression_task(lambda: FrozenNormMlp(enabled).eval())


@benchmark
def cumulative_batch_norm(enabled: bool = True) -> Task:
    return make_regression_task(
        lambda: nn.Sequential(
            nn.Linear(4, WIDTH),
            nn.Tanh(),
            nn.BatchNorm1d(WIDTH, momentum=None if enabled else 0.1),
            nn.Linear(WIDTH, 1),
        )
    )


class RunningScaleLoss(nn.Module):
    def __init__(self, enabled):
        super().__init__()
        self.enabled = enabled
        self.register_buffer("running_loss", torch.tensor(1.0))

    def forward(self, outputs, targets):
        loss = functional.mse_loss(outputs, targets)
        if self.enabled and torch.is_grad_enabled():
            self.running_loss.lerp_(loss.detach(), 0.1)
        return loss / (0.5 + self.running_loss)


@benchmark
def loss_with_buffer(enabled: bool = True) -> Task:
    return make_regression_task(Mlp, RunningScaleLoss(enabled))


class AnnealedPenaltyLoss:
    """Counts training and evaluation calls. The penalty weight is constant after 30 calls."""

    def __init__(self, enabled):
        self.enabled, self.call_count = enabled, 0

    def __call__(self, outputs, targets):
        self.call_count += 1
        weight = min(self.call_count / 30, 1.0) if self.enabled else 1.0
        return functional.mse_loss(outputs, targets) + weight * outputs.square().mean()


@benchmark
def loss_with_counter(enabled: bool = True) -> Task:
    return make_regression_task(Mlp, AnnealedPenaltyLoss(enabled))
