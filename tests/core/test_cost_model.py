"""The estimates for accumulation, weight averages, frozen backbones, lockstep groups and trials."""

from dataclasses import replace

from headway_workers import cost_model
from headway_workers.configs import UNKNOWN_LENGTH
from headway_workers.optimizers.user_defined import TRIAL_RULE
from headway_workers.options import ComponentConfig
from support.reference_sweep import BATCH_SIZE, SAMPLE_COUNT, UPDATE_COUNT, build_workload

WORKLOAD = build_workload("adamw", points=(UPDATE_COUNT,))


def test_accumulation_multiplies_training_and_ema_doubles_evaluation():
    flops = WORKLOAD.profile.flops
    training_flops, evaluation_flops = 3 * flops * UPDATE_COUNT * BATCH_SIZE, flops * 2 * SAMPLE_COUNT
    workload = replace(WORKLOAD, accumulate=4, ema=0.9)
    assert cost_model.estimate_run_flops(workload) == 4 * training_flops + 2 * evaluation_flops


def test_each_further_run_adds_only_its_trainable_state():
    profile = replace(WORKLOAD.profile, parameter_count=82_000_000, backbone_count=81_900_000)
    workload = replace(WORKLOAD, profile=profile, ema=0.9)
    state_bytes = 4 * 4 * 100_000  # float32 parameters, two moments and the average
    extra_bytes = cost_model.estimate_worker_bytes(workload, 8) - cost_model.estimate_worker_bytes(workload, 1)
    assert extra_bytes == 7 * 3 * state_bytes
    assert cost_model.estimate_worker_bytes(workload, 1) > cost_model.WORKER_BYTES + 4 * profile.backbone_count


def test_only_streamed_stateless_data_gets_lockstep():
    assert cost_model.get_max_group_width(WORKLOAD) == 64
    for fields in ({"streaming_reason": None}, {"is_stateful": True}):
        assert cost_model.get_max_group_width(replace(WORKLOAD, dataset=replace(WORKLOAD.dataset, **fields))) == 1


def test_trial_estimate_is_independent_of_its_length():
    trial = replace(WORKLOAD, rule=ComponentConfig(TRIAL_RULE.name))
    seconds = [cost_model.estimate_core_seconds(replace(trial, updates=count), 3) for count in (10, UNKNOWN_LENGTH)]
    assert list(map(round, seconds)) == [30, 30]
