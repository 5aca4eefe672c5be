"""What `/metrics` tells Prometheus."""

import os
import time
from collections.abc import Iterator
from functools import lru_cache

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bsse.server.live_index import LiveIndex

# One search takes a fraction of a millisecond, and a batch of matches takes seconds.
_SECONDS = 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0


class Metrics(Collector):
    def __init__(self, live: LiveIndex) -> None:
        self._live, self._registry = live, prometheus.CollectorRegistry()
        # Several processes count in files, which any of them adds up.
        is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        seconds = prometheus.Histogram(
            "bsse_request_seconds",
            "The time to answer a request.",
            ["route", "status"],
            buckets=_SECONDS,
            registry=None if is_shared else self._registry,
        )
        self.seconds = lru_cache(None)(seconds.labels)
        if is_shared:
            MultiProcessCollector(self._registry)
        else:
            prometheus.ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def collect(self) -> Iterator[Metric]:
        state = self._live.state
        rows = GaugeMetricFamily("bsse_index_rows", "The served rows.", labels=["version"])
        if state.index is not None:
            rows.add_metric([state.version or ""], len(state.index))
        yield rows
        yield GaugeMetricFamily(
            "bsse_index_degraded", "1 if the current version is unusable.", int(bool(state.problem))
        )

    def response(self) -> Response:
        content = prometheus.generate_latest(self._registry)
        return Response(content, media_type=prometheus.CONTENT_TYPE_LATEST)


class Timing:
    """Times every request by its route, and never by a path that a client made up."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._seconds = app, metrics.seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            # Only FastAPI's own routes name themselves. A plain one's path is its name.
            route = getattr(scope.get("route"), "path", scope["path"])
            route = route if "endpoint" in scope else "other"
            self._seconds(route, status).observe(time.perf_counter() - start)
