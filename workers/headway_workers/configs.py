"""The inputs of the training core. A `Workload` and `RunHyperparameters` fully determine the results of a run.

These dataclasses are stored as JSON, so any change but a new `optional_field` needs a migration and a new version.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from headway_workers.optimizers.user_defined import PLUGIN_RULE, TRIAL_RULE
from headway_workers.options import MAX_UPDATES, ComponentConfig
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule
from headway_workers.stored_fields import optional_field

UNKNOWN_LENGTH = MAX_UPDATES  # `Workload.updates` of a trial whose spec sets no `updates`


@dataclass(frozen=True)
class DatasetInfo:
    """Identifies the dataset that a benchmark reads."""

    kind: str  # original, stand-in, sample or generated
    train_samples: int | None  # None if every batch is generated
    test_samples: int
    file: str | None = None  # relative to the data directory; set for a file without a published checksum
    digest: str | None = None  # of that file, or of all of a plug-in's data
    note: str | None = None  # shown with the result if the data differs from the paper's
    unused_samples: int = 0  # training samples that are loaded but excluded by the `cases` option
    val_samples: int = 0  # the size of the benchmark's predefined validation split
    streaming_reason: str | None = None  # why the data is streamed instead of stored on the device
    checksum: tuple[float, ...] = ()  # of a plug-in's data; workers compare it with a rounding tolerance
    is_stateful: bool = False  # reading the Dataset mutates it, for example through an internal RNG
    # Batches are not plain pairs of tensors, or come from a DataLoader, or the task has `compute_loss` or `evaluate`.
    is_structured: bool = optional_field(False)
    batch_size: int | None = optional_field(None)  # of the training DataLoader; the default of the spec's `batch_size`
    has_fixed_batches: bool = optional_field(False)  # a batch sampler or the data set forms the training batches
    has_custom_order: bool = optional_field(False)  # a sampler or an iterable data set orders the training samples

    @property
    def sample_counts(self) -> tuple[int | None, int, int]:
        return self.train_samples, self.val_samples, self.test_samples


@dataclass(frozen=True)
class ModelProfile:
    """The size of one run's model. `flops`, `activation_count` and `output_count` are per sample and forward pass."""

    parameter_count: int
    flops: int
    activation_count: int
    sample_bytes: int
    input_flops: int = 0  # the FLOPs of the first layer, whose inputs need no gradient
    output_count: int = 1
    user_defined: bool = False  # a plug-in's model: workers verify and time a stack before training
    unstackable_reason: str | None = None
    # Under `precision: auto`, a plug-in's tensors keep their dtypes and this dtype applies to `prepare` and the rules.
    # None means that all tensors are cast to float32.
    native_dtype: str | None = None
    backbone_count: int = optional_field(0)  # the part of `parameter_count` that runs share and checkpoints omit
    measure_names: tuple[str, ...] = optional_field(())  # the metrics of `Task.compute_loss` and `Task.evaluate`
    has_parameter_groups: bool = optional_field(False)
    warning: str | None = optional_field(None)  # shown with the plan


@dataclass(frozen=True)
class BestPoint:
    """The criterion of `select: best`, which determines the weights that a run saves."""

    metric: str
    goal: str


@dataclass(frozen=True)
class Evaluation:
    """The updates at which runs are evaluated. Points outside `full_points` use `sample_count` samples per split."""

    points: tuple[int, ...]
    full_points: tuple[int, ...]
    sample_count: int
    diagnostic_point: int | None = None  # a point that is used only by a diagnostic; `select` ignores it
    best_point: BestPoint | None = None


@dataclass(frozen=True)
class Workload:
    """The settings that all runs of a stack share."""

    benchmark: ComponentConfig
    dataset: DatasetInfo
    profile: ModelProfile
    rule: ComponentConfig
    updates: int
    batch_size: int
    evaluation: Evaluation
    validation_samples: int = 0
    precision: str = "auto"
    gradient_lags: tuple[int, ...] = ()
    allow_tf32: bool = False  # set if the sweep trains on GPUs and `precision` permits it
    backend: str = "auto"
    accumulate: int = optional_field(1)  # batches of `batch_size` samples per update
    ema: float | None = optional_field(None)  # the decay of the weight average

    @property
    def is_trial(self) -> bool:
        """Whether the training loop is the user's."""
        return self.rule.name == TRIAL_RULE.name

    @property
    def is_length_unknown(self) -> bool:
        """Whether this is a trial whose spec sets no `updates`. Any other run may really have `UNKNOWN_LENGTH`."""
        return self.is_trial and self.updates == UNKNOWN_LENGTH

    @property
    def reference_reason(self) -> str | None:
        """Why the runs must train on the reference backend, or None if they may be stacked."""
        if self.rule.name == PLUGIN_RULE.name:
            return "the optimizer is a plug-in"
        return "the spec sets backend: reference" if self.backend == "reference" else self.profile.unstackable_reason


@dataclass(frozen=True)
class RunHyperparameters:
    """The settings that may differ between the runs of one stack."""

    seed: int
    momentum: MomentumSchedule
    rate: LearningRateSchedule
    init: ComponentConfig
    init_scale: float = 1.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    constants: Mapping[str, float] = field(default_factory=dict)  # rule-specific, such as Adam's beta2
    # An `@optimizer` plug-in and its options or, for a trial, the values of the spec fields that its loop receives.
    optimizer: ComponentConfig | None = optional_field(None)

    @property
    def component_names(self) -> list[str]:
        """The names of the optimizer and the learning rate schedule, either of which may be a plug-in."""
        return [config.name for config in (self.optimizer, self.rate.schedule) if config]
