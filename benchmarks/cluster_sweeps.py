"""A sweep on a cluster: its time beside one thread's and Spark's, and the bytes that it sends."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq

from benchmarks import contenders
from benchmarks.dask_servers import dask_cluster
from benchmarks.planted import Planted, table_of
from benchmarks.suite import Line, Options, Spec, Table, at_least
from benchmarks.sweeps import TEN_MILLION
from benchmarks.timing import apart
from tuckerbox.inference.sharded import cluster
from tuckerbox_worker.dask_cluster import connected
from tuckerbox_worker.messages import ClusterOrder

MATRIX = Planted(TEN_MILLION.shape[:2], TEN_MILLION.cells)
WORKERS = 2
SWEEPS = 8, 24
SPARK_SWEEPS = 2, 8
CP, DRAWS = {"kind": "cp"}, {"kind": "bayesian_cp", "members": 1}


def a_sweep(work: Planted, spec: Spec, meter: Callable[[], float], options: Options) -> float:
    """How far the meter goes in a sweep."""
    fit = contenders.tuckerbox(spec, work.scaled(options.scale).observations(), work.rank, options.threads)

    def once() -> float:
        readings: dict[int, float] = {}
        fit(SWEEPS[1], tick=lambda sweep: readings.setdefault(sweep, meter()))
        return (readings[SWEEPS[1]] - readings[SWEEPS[0]]) / (SWEEPS[1] - SWEEPS[0])

    return float(np.median([once() for _ in range(options.repeats)]))


def on_a_cluster(workers: int, *arguments: object) -> float:
    with dask_cluster(workers, "3GiB") as url, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        order = ClusterOrder(url=url, least_cells=1, wait_seconds=30, files=folder.as_uri(), folder="fit")
        with connected(order, folder) as dask, cluster.using(cluster.Offer(1, lambda: dask)):
            return a_sweep(*arguments)  # type: ignore[arg-type]


def spark_sweep(work: Planted, options: Options) -> float:
    """With the cells cached, a block for each core, and Java's native BLAS if the machine has one."""
    from pyspark.ml.recommendation import ALS
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.builder.master(f"local[{WORKERS}]").config("spark.driver.memory", "8g")
    builder = builder.config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1")
    with tempfile.TemporaryDirectory() as folder, builder.getOrCreate() as spark:
        pq.write_table(table_of(work.scaled(options.scale).observations()), f"{folder}/cells.parquet")
        cells = spark.read.parquet(f"{folder}/cells.parquet").repartition(WORKERS).cache()
        cells.count()

        def seconds(sweeps: int) -> float:
            blocks = {"numUserBlocks": WORKERS, "numItemBlocks": WORKERS}
            began = time.perf_counter()
            ALS(rank=work.rank, maxIter=sweeps, ratingCol="value", **blocks).fit(cells).userFactors.count()
            return time.perf_counter() - began

        few, many = SPARK_SWEEPS
        seconds(few)  # Java compiles as it runs
        return float(np.median([seconds(many) - seconds(few) for _ in range(options.repeats)])) / (many - few)


def times(work: Planted, spec: Spec, target: float | None, options: Options) -> Iterator[Line]:
    own = apart(on_a_cluster, WORKERS, work, spec, time.perf_counter, options)
    yield ["two workers", own, "", "", ""]
    one, two = (apart(a_sweep, work, spec, time.perf_counter, replace(options, threads=n)) for n in (1, 2))
    yield ["one process, one thread", one, *at_least(one / own, target)]
    yield ["one process, two threads", two, *at_least(two / own, None)]
    if work is MATRIX and spec is CP:
        theirs = apart(spark_sweep, work, options)
        yield ["Spark's ALS, two cores", theirs, *at_least(theirs / own, 5)]


def loopback_bytes() -> float:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def traffic(spec: Spec, options: Options) -> Iterator[Line]:
    for workers, work in (2, MATRIX), (4, MATRIX), (4, Planted(MATRIX.shape, 2_000_000)):
        sent = apart(on_a_cluster, workers, work, spec, loopback_bytes, options)
        numbers = sum(work.scaled(options.scale).shape) * work.rank
        yield [workers, f"{work.cells:,}", sent / 1e6, sent / numbers]


TABLES = [
    Table(
        "cluster_sweeps",
        "Wall seconds a sweep at rank 16, on 10M cells of 100000 x 20000 (x 50). Each Dask worker has one "
        "thread, and shares the machine with the scheduler and the fit process.",
        ["on", "wall s", "the cluster is faster by", "target", ""],
        {
            "`cp`, matrix": partial(times, MATRIX, CP, 1.6),
            "`cp`, three modes": partial(times, TEN_MILLION, CP, 1.6),
            "`bayesian_cp`, matrix": partial(times, MATRIX, DRAWS, None),
        },
    ),
    Table(
        "cluster_traffic",
        "All that crosses the loopback interface in a sweep at rank 16, on 100000 x 20000.",
        ["workers", "cells", "MB", "bytes for each number of the rows"],
        {"`cp`": partial(traffic, CP), "`bayesian_cp`": partial(traffic, DRAWS)},
    ),
]
