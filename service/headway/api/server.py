"""Runs the HTTP server, with the engine, the mirror and the MLflow UI as child processes."""

import os
import signal
import socket
from collections.abc import Callable

from headway import logs
from headway.errors import Refusal
from headway.filesystem.home import create_home
from headway.processes.supervisor import ENGINE, MIRROR, MLFLOW_UI, Supervisor
from headway.settings import MLFLOW_PATH, Settings


def run_server(settings: Settings, host: str, port: int, print_message: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `print_message` receives the URLs and the log directory at startup."""
    import uvicorn

    from headway.api.auth import is_loopback

    if not (settings.token or is_loopback(host)):
        raise Refusal(f"--host {host} requires authentication. Set HEADWAY_TOKEN, or use --host 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Refusal(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited by each connection
    # uvicorn re-raises the signal after shutdown, and the default SIGTERM action would skip the cleanup below.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    create_home(settings.home)
    os.environ.setdefault("MPLCONFIGDIR", str(settings.home / "matplotlib"))  # for Matplotlib's font cache
    logs.configure_logging(logs.create_handlers(settings.home / "logs" / "api.log", should_echo=True), "api")
    roles = [ENGINE, MIRROR] if settings.is_mlflow_remote else [ENGINE, MIRROR, MLFLOW_UI]
    with listener, Supervisor(settings, roles, should_echo=True) as supervisor:
        from headway.api.app import create_app
        from headway.api.pages import preload_charts
        from headway.api.supervised_transport import SupervisedTransport

        app = create_app(SupervisedTransport(settings, supervisor.children[ENGINE]), supervisor)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print_message(f"Headway is at {url}\n  API     {url}/docs")
        if MLFLOW_UI in roles or settings.proxy_mlflow:
            print_message(f"  MLflow  {url}{MLFLOW_PATH}/")
        print_message(f"  Logs    {settings.home / 'logs'}")
        preload_charts()
        config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=3)
        uvicorn.Server(config).run([listener])
