"""What the server counts, for Prometheus."""

from collections.abc import Iterator
from functools import cache, partial

from prometheus_client import CollectorRegistry, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from pipeline.data.drift import ColumnCounts, Profile

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
ROWS = tuple(2**power for power in range(13))


class Metrics(Collector):
    def __init__(self, profile: Profile | None = None) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        seconds = Histogram(
            "pipeline_request_seconds", "Time to answer.", ["endpoint", "status"], registry=registry, buckets=SECONDS
        )
        self.request_seconds = cache(seconds.labels)
        self.batch_rows = Histogram("pipeline_batch_rows", "Rows in a merged batch.", registry=registry, buckets=ROWS)
        self.waiting = Gauge("pipeline_waiting_requests", "Requests that wait for the model.", registry=registry)
        self.columns = ColumnCounts(profile or {})
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """The counts of flagged values since the server started, by column and kind."""
        counter = partial(CounterMetricFamily, labels=["column", "kind"])
        gauge = partial(GaugeMetricFamily, labels=["column", "kind"])
        flagged = counter("pipeline_flagged_values", "Missing, unknown and out-of-range values.")
        checked = counter("pipeline_checked_values", "Values that could have been flagged.")
        share = gauge("pipeline_flagged_share", "Flagged over checked values.")
        training = gauge("pipeline_training_flagged_share", "That share in the training rows.")
        drifted = gauge("pipeline_drifted", "1 where the share is well above that in training.")
        for each in self.columns.drift():
            key = [each.column, each.kind]
            flagged.add_metric(key, each.count)
            checked.add_metric(key, each.total)
            share.add_metric(key, each.share)
            if each.training_share is not None:
                training.add_metric(key, each.training_share)
                drifted.add_metric(key, each.has_drifted)
        yield from (flagged, checked, share, training, drifted)
