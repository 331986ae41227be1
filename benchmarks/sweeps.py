"""The cost of one sweep, beside the fastest peer's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import Contender, Fit
from benchmarks.planted import Planted
from benchmarks.suite import Line, Options, Table, at_least, verdict
from benchmarks.timing import Seconds, apart, median_seconds, now, peak_gib, reset_peak, timed

SPARSE = Planted((20_000, 10_000, 50), 2_000_000)
MATRIX = Planted((20_000, 10_000), 2_000_000)
COMPLETE = Planted((200, 200, 200))
TEN_MILLION = Planted((100_000, 20_000, 50), 10_000_000)
WHOLE_SWEEPS = 10
MOST_REST = 1.5


class Cost(NamedTuple):
    wall: float
    cpu: float
    rest: float
    peak: float


@dataclass(frozen=True)
class Side:
    name: str
    contender: Contender
    sweeps: tuple[int, int]
    target: float | None = None
    ticks: bool = False
    """Whether it reports its sweeps. One fit then gives both clocks, free of the noise in its set-up."""

    def cost(self, work: Planted, options: Options) -> Cost:
        small = self.contender(work.scaled(0.02).observations(), work.rank, options.threads)
        small(self.sweeps[1])  # loads its kernels
        fit = self.contender(work.scaled(options.scale).observations(), work.rank, options.threads)
        reset_peak()
        wall, cpu, rest = np.median([self._once(fit) for _ in range(options.repeats)], axis=0)
        return Cost(wall if wall > 0 else math.nan, cpu, rest, peak_gib())

    def _once(self, fit: Fit) -> tuple[float, float, float]:
        few, many = self.sweeps
        if self.ticks:
            clocks: dict[int, Seconds] = {}
            _, whole = timed(lambda: fit(many, tick=lambda sweep: clocks.setdefault(sweep, now())))
        else:
            clocks = {sweeps: timed(partial(fit, sweeps))[1] for sweeps in self.sweeps}
            whole = clocks[many]
        wall, cpu = np.subtract(clocks[many], clocks[few]) / (many - few)
        return wall, cpu, whole.wall - many * wall


def ours(kind: str, sweeps: tuple[int, int], target: float | None = None) -> Side:
    spec = {"kind": kind} | ({"members": 1} if kind == "bayesian_cp" else {})
    return Side(f"`{kind}`", partial(contenders.tuckerbox, spec), sweeps, target, ticks=True)


def beside(work: Planted, peer: Side, sides: list[Side], options: Options) -> Iterator[Line]:
    theirs = apart(peer.cost, work, options)
    yield [peer.name, *theirs, "", "", ""]
    for side in sides:
        cost = apart(side.cost, work, options)
        yield [side.name, *cost, *at_least(theirs.wall / cost.wall, side.target)]


def on_two_threads(work: Planted, side: Side, options: Options) -> Iterator[Line]:
    one, two = (apart(side.cost, work, replace(options, threads=threads)) for threads in (1, 2))
    yield [f"{side.name}, one thread", *one, "", "", ""]
    yield [f"{side.name}, two threads", *two, *at_least(one.wall / two.wall, 1.7)]


def whole_fit(contender: Contender, options: Options) -> float:
    run = partial(
        contender(COMPLETE.scaled(options.scale).observations(), COMPLETE.rank, options.threads), WHOLE_SWEEPS
    )
    run()  # loads its kernels
    return median_seconds(run, options.repeats).wall


def whole_fits(options: Options) -> Iterator[Line]:
    both = contenders.pyttb_cp, partial(contenders.tuckerbox, {"kind": "cp"})
    theirs, own = (apart(whole_fit, contender, options) for contender in both)
    yield ["pyttb, float64", theirs, "", "", ""]
    yield ["`cp`, float32", own, *at_least(theirs / own, 2)]


def rest_of_fit(options: Options) -> Iterator[Line]:
    cost = apart(ours("cp", (1, 5)).cost, TEN_MILLION, options)
    yield ["`cp`: a sweep", cost.wall, "", "", ""]
    yield ["`cp`: all but the sweeps", cost.rest, "", f"≤ {MOST_REST} s", verdict(cost.rest <= MOST_REST)]


TABLES = [
    Table(
        "sweeps",
        "Seconds a sweep at rank 16: the difference between the times to reach two sweep counts, with "
        "`tolerance: 0`. Sparse is 2M cells of 20000 x 10000 (x 50); complete is 200 x 200 x 200. "
        "`bayesian_cp` keeps one draw, as SMURFF does here. The peak is that of the process, input included.",
        ["fit", "wall s", "CPU s", "rest of the fit, s", "peak GiB", "faster by", "target", ""],
        {
            "sparse CP": partial(
                beside,
                SPARSE,
                Side("SMURFF", contenders.smurff, (1, 3), ticks=True),
                [ours("cp", (5, 13), 4), ours("bayesian_cp", (5, 13), 4)],
            ),
            "complete CP": partial(
                beside,
                COMPLETE,
                Side("pyttb", contenders.pyttb_cp, (2, 22)),
                [ours("cp", (5, 35), 2), ours("bayesian_cp", (5, 9))],
            ),
            "sparse matrix": partial(
                beside, MATRIX, Side("cmfrec", contenders.cmfrec, (1, 5)), [ours("cp", (5, 13), 2)]
            ),
            "complete Tucker": partial(
                beside,
                COMPLETE,
                Side("pyttb", contenders.pyttb_tucker, (2, 17)),
                [ours("tucker", (5, 35), 2)],
            ),
            "two threads": partial(on_two_threads, SPARSE, ours("cp", (5, 13))),
        },
    ),
    Table(
        "around_sweeps",
        f"Wall seconds at rank 16. Complete: a whole fit of {WHOLE_SWEEPS} sweeps on 200 x 200 x 200, "
        "which for `cp` includes its screening, intervals and report. 10M cells: of 100000 x 20000 x 50.",
        ["fit", "wall s", "faster by", "target", ""],
        {"complete CP": whole_fits, "10M cells": rest_of_fit},
    ),
]
