"""Runs the `ray` command, so that a node that it starts forks its workers from the zygote."""

from importlib.metadata import distribution

from headway_workers.runtime.ray_internals import use_worker_zygote

use_worker_zygote()
distribution("ray").entry_points["ray"].load()()
