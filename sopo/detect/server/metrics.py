"""What Prometheus reads. No label holds a client's text, so their number is bounded."""

import time
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sopo.core.detection import Detection

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
_FAILURES = ("input", "no_context", "too_long", "request", "unparsable")


class Metrics:
    def __init__(self, queued: Callable[[], float], max_queue: int, codes: Iterable[int]) -> None:
        own = self.registry = CollectorRegistry()
        self._requests = Counter("sopo_requests", "Requests to /detect", ["code"], registry=own)
        self._verdicts = Counter("sopo_verdicts", "Rows that were checked", ["status"], registry=own)
        self._failures = Counter("sopo_failures", "Rows that could not be checked", ["failure"], registry=own)
        self._seconds = Histogram("sopo_request_seconds", "Time to a 200", buckets=_SECONDS, registry=own)
        Gauge("sopo_queued_rows", "Rows that are held", registry=own).set_function(queued)
        Gauge("sopo_queue_limit_rows", "Rows beyond which the answer is 429", registry=own).set(max_queue)
        # Prometheus sees no rise in a series that first appears at 1.
        for code in codes:
            self._requests.labels(code)
        for status in ("clean", "hallucinated"):
            self._verdicts.labels(status)
        for failure in _FAILURES:
            self._failures.labels(failure)

    def count(self, detections: Iterable[Detection]) -> None:
        for found in detections:
            counter = self._failures if found.failure else self._verdicts
            counter.labels(found.failure or found.status).inc()

    def middleware(self, app: ASGIApp) -> ASGIApp:
        """It stands outside the gate, so that refusals are counted too."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            code, start = 500, time.monotonic()

            async def note(message: Message) -> None:
                nonlocal code
                code = message.get("status", code)
                await send(message)

            try:
                await app(scope, receive, note)
            finally:
                if scope.get("path") == "/detect":
                    self._requests.labels(code).inc()
                    if code == 200:  # quick refusals would make an overloaded server look fast
                        self._seconds.observe(time.monotonic() - start)

        return watched
