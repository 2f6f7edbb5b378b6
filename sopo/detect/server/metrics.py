"""The metrics that Prometheus reads. No label holds a client's text, so their number is bounded."""

import time
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sopo.core.detection import Detection

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
_SCORES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_FAILURES = ("input", "no_context", "too_long", "request", "unparsable")


class Metrics:
    def __init__(self, queued: Callable[[], float], max_queue: int, codes: Iterable[int]) -> None:
        """`queued` gives the number of rows that are held now, and `codes` lists the HTTP statuses."""
        self.registry = CollectorRegistry()
        own = self.registry
        self._requests = Counter("sopo_requests", "Requests to /detect", ["code"], registry=own)
        self._verdicts = Counter("sopo_verdicts", "Rows that were checked", ["status"], registry=own)
        self._failures = Counter("sopo_failures", "Rows that could not be checked", ["failure"], registry=own)
        self._scores = Histogram("sopo_score", "Scores of the checked rows", buckets=_SCORES, registry=own)
        self._seconds = Histogram("sopo_request_seconds", "Time to a 200", buckets=_SECONDS, registry=own)
        Gauge("sopo_queued_rows", "Rows that are held", registry=own).set_function(queued)
        Gauge("sopo_queue_limit_rows", "Rows beyond which the answer is 429", registry=own).set(max_queue)

        # Every series starts at 0, because Prometheus sees no rise in one that first appears at 1.
        for code in codes:
            self._requests.labels(code)
        for status in ("clean", "hallucinated"):
            self._verdicts.labels(status)
        for failure in _FAILURES:
            self._failures.labels(failure)

    def count(self, found: Detection) -> None:
        if found.failure:
            self._failures.labels(found.failure).inc()
            return
        self._verdicts.labels(found.status).inc()
        if found.score is not None:
            self._scores.observe(found.score)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        """Wraps an app so that its requests to /detect are counted and timed."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            code, start = 500, time.monotonic()

            async def note_code(message: Message) -> None:
                nonlocal code
                code = message.get("status", code)
                await send(message)

            try:
                await app(scope, receive, note_code)
            finally:
                if scope.get("path") == "/detect":
                    self._requests.labels(code).inc()
                    if code == 200:  # Quick refusals would make an overloaded server look fast.
                        self._seconds.observe(time.monotonic() - start)

        return watched
