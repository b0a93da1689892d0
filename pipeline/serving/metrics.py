"""What the server counts, for Prometheus."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
ROWS = tuple(2**power for power in range(13))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        seconds = Histogram(
            "pipeline_request_seconds", "Time to answer.", ["endpoint", "status"], registry=registry, buckets=SECONDS
        )
        self.request_seconds = cache(seconds.labels)
        self.batch_rows = Histogram("pipeline_batch_rows", "Rows in a merged batch.", registry=registry, buckets=ROWS)
        substituted = Counter(
            "pipeline_substituted_values", "Missing and unknown values.", ["kind", "column"], registry=registry
        )
        self.substituted = cache(substituted.labels)
        self.waiting = Gauge("pipeline_waiting_requests", "Requests that wait for the model.", registry=registry)
