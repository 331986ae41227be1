"""The cost of one sweep, beside the fastest peer's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import Contender
from benchmarks.planted import Planted
from benchmarks.suite import Line, Options, Table, at_least
from benchmarks.timing import apart, peak_gib, reset_peak, timed

SPARSE = Planted((20_000, 10_000, 50), 2_000_000)
MATRIX = Planted((20_000, 10_000), 2_000_000)
COMPLETE = Planted((200, 200, 200))


class Cost(NamedTuple):
    wall: float
    cpu: float
    fixed: float
    peak: float


@dataclass(frozen=True)
class Side:
    name: str
    contender: Contender
    sweeps: tuple[int, int]
    target: float | None = None

    def cost(self, work: Planted, options: Options) -> Cost:
        few, many = self.sweeps
        self.contender(work.scaled(0.02).observations(), work.rank, options.threads)(
            many
        )  # loads its kernels
        fit = self.contender(work.scaled(options.scale).observations(), work.rank, options.threads)
        reset_peak()
        pairs = [[timed(partial(fit, sweeps))[1] for sweeps in self.sweeps] for _ in range(options.repeats)]
        short, long = np.median(pairs, axis=0)
        wall, cpu = np.where(long > short, (long - short) / (many - few), np.nan)
        return Cost(wall, cpu, short[0] - few * wall, peak_gib())


def ours(kind: str, sweeps: tuple[int, int], target: float | None = None) -> Side:
    # One member in both fits, or the difference would include the work done for each kept draw.
    spec = {"kind": kind} | ({"members": 1} if kind == "bayesian_cp" else {})
    return Side(f"`{kind}`", partial(contenders.tuckerbox, spec), sweeps, target)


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


TABLES = [
    Table(
        "sweeps",
        "Seconds a sweep at rank 16: the difference between two whole fits that run different numbers of "
        "sweeps. Sparse is 2M cells of 20000 x 10000 (x 50); complete is 200 x 200 x 200. The peak is that "
        "of the whole process, input included.",
        ["fit", "wall s", "CPU s", "rest of the fit, s", "peak GiB", "faster by", "target", ""],
        {
            "sparse CP": partial(
                beside,
                SPARSE,
                Side("SMURFF", contenders.smurff, (1, 3)),
                [ours("cp", (2, 10), 4), ours("bayesian_cp", (5, 13), 4)],
            ),
            "complete CP": partial(
                beside,
                COMPLETE,
                Side("pyttb", contenders.pyttb_cp, (2, 22)),
                [ours("cp", (2, 62), 2), ours("bayesian_cp", (5, 10))],
            ),
            "sparse matrix": partial(
                beside, MATRIX, Side("cmfrec", contenders.cmfrec, (1, 5)), [ours("cp", (2, 12), 2)]
            ),
            "complete Tucker": partial(
                beside,
                COMPLETE,
                Side("pyttb", contenders.pyttb_tucker, (2, 17)),
                [ours("tucker", (2, 52), 2)],
            ),
            "two threads": partial(on_two_threads, SPARSE, ours("cp", (2, 10))),
        },
    )
]
