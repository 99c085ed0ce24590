"""A submission profiles only the options that it needs, and the FLOP count is not part of a cache key."""

from dataclasses import replace

import pytest

from headway.planning import load_request, prepare_sweep
from headway.plugins import probe_client
from support.in_process import encode_spec

PLUGIN_SOURCE = """
    import torch
    from headway import Task, benchmark

    @benchmark(defaults={"optimizer": "sgd", "lr": 0.1, "updates": 1}, sources=[], data_version=1)
    def sized(rows: int = 4):
        return Task(lambda: torch.nn.Linear(1, 1), torch.nn.MSELoss(), torch.ones(rows, 1))
"""
SPEC = {"benchmark": {"name": "sized", "rows": 8}}


@pytest.mark.slow
def test_default_options_are_profiled_only_for_tpe(harness, file_writer):
    file_writer("sized.py", PLUGIN_SOURCE)
    tpe_fields = {"search": "tpe", "budget": 2, "epsilon": {"from": 0.01, "to": 0.1}}
    for fields, expected_keys in [({}, {'{"rows": 8}'}), (tpe_fields, {'{"rows": 8}', '{"rows": 4}'})]:
        sweep = prepare_sweep(load_request(encode_spec(SPEC | fields), harness.settings), harness.settings)
        assert sweep.plugins["sized"].manifest.profiles.keys() == expected_keys
        assert sweep.plan.cells[0].workload.batch_size == 4  # the default comes from the default options


@pytest.mark.slow
def test_training_is_reused_if_only_the_flop_count_differs(harness, file_writer, monkeypatch):
    file_writer("sized.py", PLUGIN_SOURCE)
    assert harness.run_sweep(SPEC).updates_trained == 1
    monkeypatch.setattr(probe_client, "_redact_profile", lambda p: replace(p, model=replace(p.model, flops=999)))
    assert harness.run_sweep(SPEC).updates_trained == 0
