"""A full checkpoint store. Requires permission to mount, which `make test-cluster` has in its namespace."""

import subprocess

from support.in_process import InProcessService
from support.quadratic import GRID_SPEC, assert_matches_oracle


def test_full_disk_fails_sweep_and_resume_continues_from_last_checkpoint(tmp_path):
    (mount_point := tmp_path / "disk").mkdir()
    # 8 KiB fits the store's marker and one checkpoint.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8k", "tmpfs", mount_point], check=True)
    try:
        harness = InProcessService(tmp_path, tmp_path, storage_uri=str(mount_point))
        result = harness.run_sweep(GRID_SPEC, max_chunks=3)
        assert (result.state, len(harness.store.list_names())) == ("failed", 1)
        assert "No space left on device" in result.error
        subprocess.run(["mount", "-o", "remount,size=1m", mount_point], check=True)
        harness.service.resume_sweep(result.id)
        harness.train_all_slices()
        assert_matches_oracle(resumed_result := harness.service.get_result(result.id))
        assert 0 < result.updates_trained < resumed_result.updates_trained == 720
    finally:
        subprocess.run(["umount", mount_point], check=True)
