"""Runs and supervises one node of a Ray cluster."""

import os
import signal
import time

import typer

from headway.errors import Refusal
from headway.processes.supervisor import RAY_NODE, Supervisor
from headway.settings import Settings


def run_node(settings: Settings, head_port: int | None, cpu_count: int | None, gpu_count: int | None) -> None:
    """Run a node until interrupted: the head node if `head_port` is set, otherwise a worker node."""
    if not os.environ.get("RAY_AUTH_TOKEN"):
        raise Refusal(
            "An unauthenticated Ray node allows remote code execution. Set RAY_AUTH_TOKEN to the same secret on every "
            "node and on the server. 'openssl rand -hex 32' generates one."
        )
    if not head_port and settings.ray_address in (None, "", "auto"):
        raise Refusal("Set RAY_ADDRESS to the head node's host and port, or start a head node with --head.")
    options = {"port": head_port, "num-cpus": settings.cpus if cpu_count is None else cpu_count, "num-gpus": gpu_count}
    arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Supervisor(settings, [RAY_NODE], should_echo=True, arguments=arguments) as supervisor:
        node, reported_error = supervisor.children[RAY_NODE], None
        action = f"Starting the head node on port {head_port}" if head_port else f"Joining {settings.ray_address}"
        typer.echo(f"{action}. Log file: {node.log_path}")
        while True:
            time.sleep(1)
            if node.last_error != reported_error:
                reported_error = node.last_error
                typer.echo(f"Retrying after error: {reported_error}")
