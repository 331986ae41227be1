"""Prometheus metrics: of the API processes on one port, and of the job table."""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from operator import add
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.concurrency import run_in_threadpool

from tuckerbox_service.board import Board, Page
from tuckerbox_service.budget import Budget
from tuckerbox_store.errors import Unavailable
from tuckerbox_store.records import State
from tuckerbox_store.store import Store

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, float("inf"))
POST_SECONDS = 1  # the longest that a process keeps its counts to itself


class Metrics:
    def __init__(self, store: Store, budget: Budget, board: Board) -> None:
        self._page = board.page("metrics")
        with self._page.opened() as posted:
            posted.setdefault("requests", {})
            posted.setdefault("pids", {})[str(board.number)] = os.getpid()
        self._registry = CollectorRegistry()
        self._registry.register(_JobTable(store))
        self._registry.register(_Processes(self._page, budget))
        self._unposted = defaultdict[tuple[str, int], list[float]](lambda: [0] * (len(BUCKETS) + 1))
        """By route and status: the count in each bucket, and then the seconds."""

    def observe(self, route: str, status: int, seconds: float) -> None:
        if not self._unposted:
            asyncio.get_running_loop().call_later(POST_SECONDS, self.post)
        tally = self._unposted[route, status]
        tally[bisect_left(BUCKETS, seconds)] += 1
        tally[-1] += seconds

    def post(self) -> None:
        """Add to the common counts, which so outlast the process."""
        with self._page.opened() as posted:
            for (route, status), tally in self._unposted.items():
                before = posted["requests"].get(series := f"{status} {route}")
                posted["requests"][series] = [*map(add, before, tally)] if before else tally
        self._unposted.clear()

    async def render(self) -> bytes:
        self.post()
        return await run_in_threadpool(generate_latest, self._registry)


class _Processes(Collector):
    def __init__(self, page: Page, budget: Budget) -> None:
        self._page, self._pools = page, (budget.bodies, budget.work)

    def collect(self) -> Iterator[Metric]:
        with self._page.opened() as posted:
            tallies, pids = dict(posted["requests"]), dict(posted["pids"])
        requests = HistogramMetricFamily(
            "tuckerbox_request_seconds", "Time to answer a request", labels=["status", "route"]
        )
        for series, (*counts, seconds) in tallies.items():
            buckets = zip(map(floatToGoString, BUCKETS), accumulate(counts), strict=True)
            requests.add_metric(series.split(" ", 1), [*buckets], seconds)
        yield requests
        held, waiting = sum(pool.held for pool in self._pools), sum(pool.waiting for pool in self._pools)
        yield GaugeMetricFamily("tuckerbox_request_memory_bytes", "Of the budget, in use", held)
        yield GaugeMetricFamily("tuckerbox_requests_waiting", "For room in the budget", waiting)
        yield from _by_process(pids)


def _by_process(pids: dict[str, int]) -> list[Metric]:
    families: dict[str, Metric] = {}
    for number, pid in pids.items():
        for own in ProcessCollector(pid=pid.__int__, registry=None).collect():
            family = families.setdefault(own.name, Metric(own.name, own.documentation, own.type))
            for sample in own.samples:
                family.add_sample(sample.name, {"process": number}, sample.value)
    return [*families.values()]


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
