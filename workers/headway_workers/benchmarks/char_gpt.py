"""A small causal transformer that predicts the next character of Shakespeare's plays."""

from headway_workers.benchmarks.base import Benchmark, Metric, Options
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.datasets.shakespeare import CHARACTER_COUNT, TRAIN_CHARACTER_COUNT, VOCABULARY_SIZE
from headway_workers.options import Option

CONTEXT_LENGTH = 64
_MIN_HEAD_SIZE = 32
_VAL_SAMPLE_COUNT = (CHARACTER_COUNT - TRAIN_CHARACTER_COUNT - 1) // CONTEXT_LENGTH


def get_attention_shape(width: int) -> tuple[int, int]:
    """Return the number of attention heads and the size of each. Their product is at most `width`."""
    head_count = max(1, width // _MIN_HEAD_SIZE)
    return head_count, width // head_count


def _build_profile(options: Options) -> ModelProfile:
    width, depth = options["width"], options["depth"]
    head_count, head_size = get_attention_shape(width)
    attention_width = head_count * head_size
    weight_count = depth * width * (4 * attention_width + 8 * width) + width * VOCABULARY_SIZE
    block_activation_count = 8 * width + 4 * attention_width + head_count * CONTEXT_LENGTH
    return ModelProfile(
        parameter_count=weight_count + width * (VOCABULARY_SIZE + CONTEXT_LENGTH + 2 * depth + 1),
        flops=2 * CONTEXT_LENGTH * (weight_count + 2 * depth * CONTEXT_LENGTH * attention_width),
        activation_count=CONTEXT_LENGTH * (depth * block_activation_count + 2 * width + VOCABULARY_SIZE),
        sample_bytes=2 * 8 * CONTEXT_LENGTH,
        output_count=CONTEXT_LENGTH * VOCABULARY_SIZE,
    )


BENCHMARKS = (
    Benchmark(
        name="char-gpt",
        summary="a causal transformer on the characters of Shakespeare's plays",
        options=(
            Option("width", int, 64, "size of the residual stream", ge=2, le=4096),
            Option("depth", int, 2, "number of transformer blocks", ge=1, le=100),
        ),
        metrics=(Metric("val_loss", "val"), Metric("val_accuracy", "val", "accuracy", "maximize")),
        defaults={
            "optimizer": "adamw",
            "mu_max": 0.9,
            "epsilon": [0.25, 0.5, 1.0, 2.0],
            "epsilon_schedule": "wsd",
            "warmup": 50,
            "clip_norm": 1.0,
            "updates": 700,
            "batch_size": 16,
        },
        optimizer_defaults={
            "adamw": {"epsilon": [0.0025, 0.005, 0.01, 0.02]},
            "lion": {"epsilon": [0.00075, 0.0015, 0.003, 0.006]},
            "muon": {"epsilon": [0.005, 0.01, 0.02, 0.04], "adam_lr": 0.01},
        },
        get_profile=_build_profile,
        describe_dataset=lambda options, data_dir: DatasetInfo("original", None, 0, val_samples=_VAL_SAMPLE_COUNT),
        builder="headway_workers.tasks.char_gpt:build_char_gpt_task",
    ),
)
