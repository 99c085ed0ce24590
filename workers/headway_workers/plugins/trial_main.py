"""The program of a trial's fork server."""

from headway_workers.plugins.trial_host import run_fork_server

run_fork_server()
