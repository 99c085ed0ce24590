"""Memory, time and stack width estimates for a workload, shared by the planner and the workers."""

from headway_workers.configs import Workload
from headway_workers.optimizers import RULES

MAX_STACK_WIDTH = 4096
# On a CPU, a stack that exceeds the per-core cache is slower than training its runs sequentially.
CPU_STACK_BYTES = 12 * 2**20
# The call overhead of a plug-in's or an RNN's many small operations, and generating a batch, outweigh cache misses.
CPU_WIDE_STACK_BYTES = 96 * 2**20
# The parameters and optimizer state of runs in lockstep on a CPU. Saving and loading them takes two more copies.
CPU_LOCKSTEP_BYTES = 3 * 2**29
_MAX_LOCKSTEP_WIDTH = 64
_MAX_BUILT_BYTES = 8 * 2**30  # in each slice, `model()` builds a temporary backbone for each run in lockstep
# Compiling the Triton kernels takes several seconds unless they are cached, and saves about a millisecond per update.
MIN_FUSED_UPDATES = 1000
# Compiling for a GPU takes about half a minute, and saves about a third of each update.
MIN_COMPILED_UPDATES = 100_000
_MIN_COMPILED_BYTE_UPDATES = 6e13  # stack bytes times updates; a large stack amortizes compilation in fewer updates
# The approximate activation memory of one evaluation chunk.
EVALUATION_BYTES = {"cpu": 16 * 2**20, "cuda": 2**30}
WORKER_BYTES = 800 * 2**20  # Python, torch and Ray
# Approximations for one core of a current CPU. A running sweep replaces these estimates with measurements.
DEFAULT_CORE_FLOPS, STACK_UPDATE_S, _EVALUATION_POINT_S = 120e9, 2e-4, 3e-5
_TRIAL_S = 10.0  # a placeholder, since a trial's model is unknown and its length may be too


def count_train_samples(workload: Workload) -> int | None:
    """Return the training set size after the validation holdout, or None if batches are generated."""
    sample_count = workload.dataset.train_samples
    return None if sample_count is None else sample_count - workload.validation_samples


def get_element_size(workload: Workload) -> int:
    return 8 if workload.precision == "float64" else 4


def estimate_backbone_bytes(workload: Workload) -> int:
    """Return the memory of the frozen backbone, which all runs of a worker share."""
    return get_element_size(workload) * workload.profile.backbone_count


def _estimate_parameter_bytes(workload: Workload) -> int:
    """Return the memory of one run's own parameters and buffers."""
    return get_element_size(workload) * workload.profile.parameter_count - estimate_backbone_bytes(workload)


def estimate_state_bytes(workload: Workload) -> int:
    """Return the memory that a run keeps between updates: parameters, optimizer state and the weight average."""
    copy_count = 1 + RULES[workload.rule.name].state_copy_count + len(workload.gradient_lags) + bool(workload.ema)
    return copy_count * _estimate_parameter_bytes(workload)


def estimate_run_bytes(workload: Workload) -> int:
    """Return the memory per run of a stack: its state, gradients and activations, without the frozen backbone."""
    rule, train_count = RULES[workload.rule.name], count_train_samples(workload)
    sample_count = rule.count_resident_samples(workload.rule.options, workload.batch_size, train_count)
    activation_bytes = 3 * get_element_size(workload) * workload.profile.activation_count * sample_count
    gradient_bytes = (2 + (workload.accumulate > 1)) * _estimate_parameter_bytes(workload)
    return estimate_state_bytes(workload) + gradient_bytes + activation_bytes


def estimate_data_bytes(workload: Workload) -> int:
    """Return the memory that the dataset occupies on a worker's device."""
    dataset = workload.dataset
    sample_count = (dataset.train_samples or 0) + dataset.val_samples + dataset.test_samples
    return 0 if dataset.streaming_reason else workload.profile.sample_bytes * sample_count


def get_max_stack_width(workload: Workload, gpu_bytes: int | None = None) -> int:
    """Return the maximum number of runs per stack: on a CPU core, or on a GPU with `gpu_bytes` available."""
    is_gpu_autocast = workload.precision == "bfloat16" and gpu_bytes is not None  # `models.autocast` covers only CPUs
    if (
        workload.is_trial
        or not RULES[workload.rule.name].is_first_order
        or is_gpu_autocast
        or workload.reference_reason
    ):
        return 1
    is_overhead_bound = workload.profile.user_defined or workload.dataset.train_samples is None
    cpu_bytes = CPU_WIDE_STACK_BYTES if is_overhead_bound else CPU_STACK_BYTES
    budget_bytes = cpu_bytes if gpu_bytes is None else gpu_bytes // 2
    return max(1, min(MAX_STACK_WIDTH, budget_bytes // estimate_run_bytes(workload)))


def get_max_lockstep_width(workload: Workload, budget_bytes: int = CPU_LOCKSTEP_BYTES) -> int:
    """Return the maximum number of runs that share each batch on the reference backend.

    It is 1 if the data is stored on the device, since a batch then costs almost nothing.
    """
    dataset = workload.dataset
    is_read_per_batch = dataset.streaming_reason or dataset.train_samples is None
    if workload.is_trial or dataset.is_stateful or not is_read_per_batch:
        return 1
    if not (workload.reference_reason or (workload.profile.user_defined and RULES[workload.rule.name].is_first_order)):
        return 1
    width = min(budget_bytes // max(estimate_state_bytes(workload), 1), _MAX_LOCKSTEP_WIDTH)
    return max(1, min(width, _MAX_BUILT_BYTES // max(estimate_backbone_bytes(workload), 1)))


def get_max_group_width(workload: Workload) -> int:
    """Return the maximum number of runs that train together on a CPU core, as a stack or in lockstep."""
    return max(get_max_stack_width(workload), get_max_lockstep_width(workload))


def should_fuse(workload: Workload) -> bool:
    """Return whether the runs are long enough to amortize compiling and timing the Triton kernels."""
    return workload.updates >= MIN_FUSED_UPDATES


def should_compile(workload: Workload, run_count: int) -> bool:
    """Return whether compiling a stack of `run_count` runs for a GPU saves more time than it costs."""
    stack_bytes = run_count * estimate_run_bytes(workload)
    return workload.updates >= min(MIN_COMPILED_UPDATES, _MIN_COMPILED_BYTE_UPDATES / stack_bytes)


def estimate_worker_bytes(workload: Workload, run_count: int) -> int:
    """Return the peak memory of a CPU worker with `run_count` runs. Loading data and saving a stack both copy."""
    if workload.is_trial:
        return WORKER_BYTES
    stack_bytes = min(run_count, get_max_stack_width(workload)) * estimate_run_bytes(workload)
    lockstep_bytes = (min(run_count, get_max_lockstep_width(workload)) - 1) * estimate_state_bytes(workload)
    run_bytes = max(2 * stack_bytes, 2 * estimate_run_bytes(workload) + 3 * lockstep_bytes)
    backbone_bytes = 2 * estimate_backbone_bytes(workload)  # the shared one, and the one that `model()` has just built
    unused_bytes = workload.dataset.unused_samples * workload.profile.sample_bytes
    data_bytes = 2 * estimate_data_bytes(workload) + unused_bytes
    return WORKER_BYTES + data_bytes + run_bytes + backbone_bytes + 4 * EVALUATION_BYTES["cpu"]


def count_samples_per_update(workload: Workload) -> int:
    """Return an upper bound on the samples in the forward and backward passes of an update, averaged over a run."""
    rule, train_count = RULES[workload.rule.name], count_train_samples(workload)
    batch_size = workload.batch_size * workload.accumulate
    return rule.count_processed_samples(workload.rule.options, batch_size, train_count, workload.updates)


def estimate_run_flops(workload: Workload) -> int:
    """Return the floating-point operations in the matrix products of one run, with its evaluations."""
    profile, dataset, evaluation = workload.profile, workload.dataset, workload.evaluation
    val_count = workload.validation_samples + dataset.val_samples
    split_sizes = (count_train_samples(workload) or 0, val_count, dataset.test_samples)
    subset_sample_count = sum(min(sample_count, evaluation.sample_count) for sample_count in split_sizes)
    full_point_count = len(evaluation.full_points)
    subset_point_count = len(evaluation.points) - full_point_count
    evaluated_count = full_point_count * sum(split_sizes) + subset_point_count * subset_sample_count
    backbone_flops = profile.flops * profile.backbone_count // max(profile.parameter_count, 1)  # no weight gradient
    update_flops = count_samples_per_update(workload) * (3 * profile.flops - profile.input_flops - backbone_flops)
    return workload.updates * update_flops + (2 if workload.ema else 1) * evaluated_count * profile.flops


def estimate_update_seconds(workload: Workload, flops: float = DEFAULT_CORE_FLOPS) -> float:
    """Estimate the single-core time of one update of one run, including amortized evaluation."""
    if workload.is_trial:
        return _TRIAL_S / workload.updates
    evaluation_seconds = _EVALUATION_POINT_S * len(workload.evaluation.points)
    return (estimate_run_flops(workload) / flops + evaluation_seconds) / workload.updates


def estimate_core_seconds(workload: Workload, run_count: int, flops: float = DEFAULT_CORE_FLOPS) -> float:
    """Estimate the single-core time to train `run_count` runs to completion."""
    stack_count = 0 if workload.is_trial else -(-run_count // get_max_stack_width(workload))
    overhead_s = stack_count * workload.accumulate * STACK_UPDATE_S
    return workload.updates * (run_count * estimate_update_seconds(workload, flops) + overhead_s)
