"""What Prometheus reads. No label's value comes from a request, so the series are few and fixed."""

from functools import cache, partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from dgdeploy.runtime.results import Scores
from dgdeploy.runtime.server.limits import Capacity

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    def __init__(self, capacity: Capacity) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter("dgdeploy_requests", "Requests that ended.", ["route", "status"], registry=registry)
        seconds = Histogram("dgdeploy_request_seconds", "Their time.", ["route"], buckets=SECONDS, registry=registry)
        images = Counter("dgdeploy_images", "Images that were answered.", ["outcome"], registry=registry)
        self.batches = Histogram("dgdeploy_batch_images", "Images per batch.", buckets=BATCH_SIZES, registry=registry)
        for kind in capacity.held:
            held = Gauge(f"dgdeploy_held_{kind}", f"The {kind} in flight.", registry=registry)
            held.set_function(partial(capacity.held.__getitem__, kind))
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._labelled, self._failed = images.labels("labelled"), images.labels("failed")

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def count_images(self, scores: list[Scores]) -> None:
        for one in scores:
            (self._failed if one.error else self._labelled).inc()
