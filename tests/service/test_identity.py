"""Identity of stored trainings: document versions, precision, numerics version and checkpoint checksums."""

import json
import struct
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import safetensors.numpy
from safetensors import safe_open
from sqlalchemy import select

from headway.db.documents import HYPERPARAMETERS_FORMAT, WORKLOAD_FORMAT
from headway.db.tables import Training, Workload
from headway.engine.capacity import Capacity, Node
from headway.errors import Conflict, NotFound
from support import oracles
from support.quadratic import GRID_SPEC, QUADRATIC_SPEC, assert_matches_oracle

CPU_CAPACITY, GPU_CAPACITY = (Capacity([Node("local", "localhost", 2, gpu_count)]) for gpu_count in (0, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"batch": 1}, "batch"), ({"profile": {"alone": None}}, "alone"), ({"version": 1}, "version 1; expected 3")],
)
def test_stored_document_with_unknown_key_or_version_is_rejected(harness, change, message):
    harness.submit(GRID_SPEC)
    with harness.service.database.read() as session:
        document = session.scalar(select(Workload.document))
        hyperparameters = session.scalar(select(Training.hyperparameters))
    assert (WORKLOAD_FORMAT.load(document).updates, HYPERPARAMETERS_FORMAT.load(hyperparameters).seed) == (40, 0)
    overrides = {key: document[key] | value if isinstance(value, dict) else value for key, value in change.items()}
    with pytest.raises(ValueError, match=message):
        WORKLOAD_FORMAT.load(document | overrides)


def test_auto_precision_does_not_share_trainings_between_gpu_and_cpu(harness):
    def count_trained_updates(capacity, precision="auto"):
        harness.capacity = capacity
        harness.synchronize(seconds=10)  # publishes the capacity
        return harness.run_sweep(GRID_SPEC | {"precision": precision}).updates_trained

    assert [count_trained_updates(capacity) for capacity in (GPU_CAPACITY, CPU_CAPACITY) * 2] == [720, 720, 0, 0]
    assert [count_trained_updates(capacity, "float32") for capacity in (GPU_CAPACITY, CPU_CAPACITY)] == [720, 0]


def test_first_slice_sets_precision_if_cluster_was_unknown_at_submission(harness):
    spec = GRID_SPEC | {"precision": "auto"}
    sweep_id = harness.submit(spec)  # no engine has published its nodes
    harness.capacity = GPU_CAPACITY
    assignment = harness.take_assignment()
    assert assignment.slice.workload.allow_tf32
    harness.train(assignment)
    harness.train_all_slices()
    assert harness.service.get_result(sweep_id).updates_trained == 720
    harness.capacity = CPU_CAPACITY
    harness.synchronize(seconds=10)
    assert harness.run_sweep(spec).updates_trained == 720


def test_new_numerics_version_disables_reuse_and_extension_and_restarts_open_runs(harness, monkeypatch):
    finished_result, interrupted_id = harness.run_sweep(GRID_SPEC), harness.submit(GRID_SPEC | {"seeds": [1]})
    harness.train(harness.take_assignment(), max_chunks=3)
    for module in ("run_creation", "rebinding", "extension", "submission"):
        monkeypatch.setattr(f"headway.sweeps.{module}.NUMERICS_VERSION", 99)
    assignment = harness.take_assignment()
    assert assignment.slice.start_update == 0
    harness.train(assignment)
    harness.train_all_slices()
    assert_matches_oracle(harness.service.get_result(interrupted_id))
    assert (harness.run_sweep(GRID_SPEC).updates_trained, len(harness.store.list_names())) == (720, 3)
    with pytest.raises(Conflict, match="different numerics"):
        harness.service.extend_sweep(finished_result.id, b"epsilon: [0.3]")


def corrupt_first_row(harness):
    """Overwrite the first run's bytes in the only checkpoint, and leave its header valid."""
    checkpoint_uri = harness.settings.get_checkpoint_uri(harness.service.database.instance_id)
    (path,) = Path(urlsplit(checkpoint_uri).path).glob("*.safetensors")
    content = bytearray(path.read_bytes())
    data_start = 8 + struct.unpack_from("<Q", content)[0]
    for entry in json.loads(content[8:data_start]).values():
        start, end = entry["data_offsets"]
        row_bytes = (end - start) // entry["shape"][0]
        content[data_start + start : data_start + start + row_bytes] = bytes(row_bytes)
    path.write_bytes(content)


def test_corrupt_checkpoint_row_restarts_only_its_run(harness):
    sweep_id = harness.submit(GRID_SPEC)
    saved_update = harness.train(harness.take_assignment(), max_chunks=3)[0].update
    corrupt_first_row(harness)
    harness.train_all_slices()
    assert_matches_oracle(result := harness.service.get_result(sweep_id))
    assert result.updates_trained == 720 + saved_update


def test_corrupt_final_weights_are_not_exported(harness):
    result = harness.run_sweep(GRID_SPEC)
    corrupt_first_row(harness)
    with pytest.raises(NotFound, match="corrupt"):
        harness.service.export_weights(result.id, result.cells[0].runs[0].id)
    assert safetensors.numpy.load(harness.service.export_weights(result.id, result.cells[1].runs[0].id))["theta"].all()


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_select_best_exports_the_weights_of_the_selected_point(harness, tmp_path, backend):
    """At epsilon 2.1 the loss decreases and then grows. At 1e30 the run diverges and is removed from its stack."""
    eigenvalues, epsilons = [0.3, 0.3, 0.3, 0.3, 1.0], [0.1, 1e30, 2.1, 2.02]
    spec = QUADRATIC_SPEC | {"benchmark": {"name": "quadratic", "eigenvalues": eigenvalues}, "optimizer": "sgd"}
    result = harness.run_sweep(
        spec | {"epsilon": epsilons, "select": "best", "eval_every": 1, "backend": backend}, max_chunks=7
    )
    for cell in (result.cells[index] for index in (0, 2, 3)):
        losses = oracles.compute_quadratic_curve(eigenvalues, "sgd", 0, cell.epsilon, 40)
        best_update = losses.index(min(losses)) + 1
        (tmp_path / "weights").write_bytes(harness.service.export_weights(result.id, cell.runs[0].id))
        with safe_open(tmp_path / "weights", "numpy") as file:
            assert file.metadata()["update"] == str(best_update)
            expected = [(1 - cell.epsilon * eigenvalue) ** best_update for eigenvalue in eigenvalues]
            assert file.get_tensor("theta")[0].tolist() == pytest.approx(expected)
        assert (best_update < 40) == (cell.epsilon > 2)
