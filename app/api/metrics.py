"""Prometheus metrics. Requests are counted by each worker. The rest is read from the store, so all workers agree."""

import os
from collections.abc import Iterator
from functools import lru_cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from app.indexing.catching_up import TimedFollower
from app.indexing.drift import RECENT, unknown_share
from ehr.errors import NearcaseError

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, follower: TimedFollower) -> None:
        self._follower, self._registry = follower, CollectorRegistry()
        shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        own = None if shared else self._registry
        if shared:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        requests = Counter("nearcase_requests", "Requests", ["method", "route", "status"], registry=own)
        seconds = Histogram("nearcase_request_seconds", "Time taken", ["route"], buckets=_SECONDS, registry=own)
        self._requests, self._seconds = lru_cache(None)(requests.labels), lru_cache(None)(seconds.labels)
        self._registry.register(self)

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._seconds(route).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        behind = self._follower.is_behind()
        yield GaugeMetricFamily("nearcase_catching_up", "Whether queries wait for a snapshot to be built", behind)
        if behind:
            return
        try:
            serving = self._follower.serving()
            drift = unknown_share(self._follower.service.database, serving)
        except NearcaseError:
            serving = None
        yield GaugeMetricFamily("nearcase_store_up", "Whether the database answers", serving is not None)
        if serving is None:
            return
        yield GaugeMetricFamily("nearcase_encounters", "Stored encounters", serving.population.encounters)
        if serving.model:
            model = GaugeMetricFamily("nearcase_model_info", "The active model", labels=["model"])
            model.add_metric([serving.model.id], 1)
            yield model
        if serving.index is not None:
            yield GaugeMetricFamily("nearcase_index_changes", "Changes not yet in the snapshot", serving.index.changes)
            about = f"Drift: the share of codes in the latest {RECENT} stored encounters that the model does not know"
            yield GaugeMetricFamily("nearcase_unknown_code_share", about, drift)
