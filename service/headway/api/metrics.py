"""Prometheus metrics. Except for HTTP timings they are read from the database, so all servers report equal values."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headway.schemas import Totals
from headway.transports.local import LocalTransport


class ClusterCollector(Collector):
    """Collects the cluster state from the database on each scrape."""

    def __init__(self, transport: LocalTransport) -> None:
        self._transport = transport

    def collect(self) -> Iterator[Metric]:
        cluster = self._transport.get_cluster()
        sweep_gauge = GaugeMetricFamily("headway_sweeps", "Sweeps, by state.", labels=["state"])
        for state, count in cluster.sweeps.items():
            sweep_gauge.add_metric([state], count)
        yield sweep_gauge
        gauges = {
            "engine_up": ("Whether an engine has sent a heartbeat in the last 20 s.", cluster.engine_running),
            "store_failing": ("Whether a checkpoint store error blocks training.", bool(cluster.store_error)),
            "nodes": ("Ray nodes that can train.", sum(node.cpus > 0 for node in cluster.nodes)),
            "cpus": ("CPUs in the cluster.", sum(node.cpus for node in cluster.nodes)),
            "gpus": ("GPUs in the cluster.", sum(node.gpus for node in cluster.nodes)),
            "stacks_training": ("Stacks assigned to a worker.", sum(len(node.stacks) for node in cluster.nodes)),
            "stacks_wanted": ("Stacks that could train concurrently.", sum(demand.stacks for demand in cluster.demand)),
            "runs_waiting": ("Unfinished runs in queued and running sweeps.", cluster.runs_waiting),
            "mlflow_pending": ("Runs not yet fully sent to MLflow.", cluster.mlflow_pending),
        }
        for name, (description, value) in gauges.items():
            yield GaugeMetricFamily(f"headway_{name}", description, value=value)
        for name, total in cluster.totals:
            yield CounterMetricFamily(f"headway_{name}", str(Totals.model_fields[name].description), value=total)


class TimingMiddleware:
    """Records each request's time to first byte. Labels contain the route template, never user input."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app, labels = app, ["route", "status"]
        self._histogram = Histogram("headway_http_request_seconds", "Time to first byte.", labels, registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()

        async def send_timed_message(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "none")
                self._histogram.labels(route, message["status"]).observe(time.perf_counter() - start_time)
            await send(message)

        await self._app(scope, receive, send_timed_message)
