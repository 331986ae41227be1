"""Prometheus metrics: this process's requests, and the job table as all processes share it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tuckerbox_service.budget import Budget
from tuckerbox_store.errors import Unavailable
from tuckerbox_store.records import State
from tuckerbox_store.store import Store


class Metrics:
    def __init__(self, store: Store, budget: Budget) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_JobTable(store))
        ProcessCollector(registry=self._registry)
        requests = Histogram(
            "tuckerbox_request_seconds",
            "Time to answer a request",
            ["route", "status"],
            buckets=[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60],
            registry=self._registry,
        )
        held = Gauge("tuckerbox_request_memory_bytes", "Of the budget, in use", registry=self._registry)
        held.set_function(lambda: budget.bodies.held + budget.work.held)
        waiting = Gauge("tuckerbox_requests_waiting", "For room in the budget", registry=self._registry)
        waiting.set_function(lambda: budget.bodies.waiting + budget.work.waiting)
        self._series = cache(requests.labels)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._series(route, status).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)


class _JobTable(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = 0
        with suppress(Unavailable):
            yield from self._gauges()
            up = 1
        yield GaugeMetricFamily("tuckerbox_database_up", "Whether the database answered", up)

    def _gauges(self) -> Iterator[GaugeMetricFamily]:
        jobs, counts = self._store.jobs, self._store.jobs.count_by_state()
        by_state = GaugeMetricFamily("tuckerbox_jobs", "Jobs by state", labels=["state"])
        for state in get_args(State):
            by_state.add_metric([state], counts.get(state, 0))
        yield by_state
        yield GaugeMetricFamily(
            "tuckerbox_queue_seconds", "Age of the oldest queued job", jobs.longest_wait()
        )
        yield GaugeMetricFamily("tuckerbox_workers", "Workers that are alive", self._store.roster.count())
