"""How time and memory grow, and what a search costs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks import contenders, data
from benchmarks.planted import Planted
from benchmarks.suite import Line, Options, Spec, Table, at_most, verdict
from benchmarks.sweeps import SPARSE
from benchmarks.timing import apart, peak_gib, reset_peak, timed
from tuckerbox.archive import size_of
from tuckerbox.fitting import fit
from tuckerbox.formats import container
from tuckerbox.formats.dataset_file import dataset_tree
from tuckerbox.spec import parse_spec

SWEEPS = 3
TUCKER = Planted((15_000, 15_000, 10_000), 1_500_000, rank=10)
HUGE = Planted((1_000_000, 100_000, 100), 50_000_000)
MILLION = Planted((20_000, 2_000, 20), 1_000_000, rank=5, noise=0.5)
MANY_USERS = Planted((2_000_000, 20_000), 4_000_000, rank=5, noise=0.5)
SHORT_CHAIN = {"kind": "bayesian_cp", "rank": 16, "max_sweeps": 20}
MIB = 2**20


class Use(NamedTuple):
    wall: float
    cpu: float
    peak: float
    added: float


def use(work: Planted, kind: str, options: Options) -> Use:
    contender = partial(contenders.tuckerbox, {"kind": kind}, rank=work.rank, threads=options.threads)
    contender(work.scaled(50_000 / (work.cells or 1)).observations())(SWEEPS)  # loads the kernels
    run = contender(work.scaled(options.scale).observations())
    before = reset_peak()
    _, seconds = timed(partial(run, SWEEPS))
    return Use(*seconds, peak_gib(), peak_gib() - before)


def tenfold(kind: str, options: Options) -> Iterator[Line]:
    small, large = (apart(use, replace(SPARSE, cells=cells), kind, options) for cells in (500_000, 5_000_000))
    yield ["0.5M cells", *small, "", "", ""]
    yield ["5M cells: time", *large, *at_most(large.wall / small.wall, 12)]
    yield ["5M cells: added memory", "", "", "", "", *at_most(large.added / small.added, 11)]


def within(gib: int, work: Planted, kind: str, options: Options) -> Iterator[Line]:
    used = apart(use, work, kind, options)
    shape = " x ".join(map(str, work.shape))
    yield [
        f"{work.cells:,} cells of {shape}, rank {work.rank}",
        *used,
        "",
        f"≤ {gib} GiB",
        verdict(used.peak <= gib),
    ]


def search(name: str, options: Options) -> Iterator[Line]:
    cells = data.observations_of(data.split(data.load(name, options)).train)
    contenders.warm_up()
    model, searching = timed(lambda: fit(cells, parse_spec(options.spec_over()), threads=options.threads))
    _, alone = timed(lambda: fit(cells, model.report.spec, threads=options.threads))
    yield [searching.wall, alone.wall, *at_most(searching.wall / alone.wall, 4)]


def size(work: Planted, spec: Spec, most_mib: int, options: Options) -> Line:
    cells = work.scaled(options.scale).observations()
    model = fit(cells, parse_spec(options.spec_over(spec)), threads=options.threads)
    ensemble, mib = model.predictor.ensemble, size_of(model) / MIB
    return [
        f"{work.cells:,} cells of {' x '.join(map(str, work.shape))}",
        f"{ensemble.members} of rank {max(ensemble.ranks)}",
        container.size("dataset", dataset_tree(cells)) / MIB,
        mib,
        f"≤ {most_mib} MiB",
        verdict(mib <= most_mib),
    ]


TABLES = [
    Table(
        "scale",
        f"One whole fit of {SWEEPS} sweeps on planted sparse cells. The peak is that of the process, input "
        "included; added is the part of it that the fit took.",
        ["input", "wall s", "CPU s", "peak GiB", "added GiB", "ratio", "target", ""],
        {
            "tenfold cp": partial(tenfold, "cp"),
            "tenfold bayesian_cp": partial(tenfold, "bayesian_cp"),
            "sparse tucker": partial(within, 2, TUCKER, "tucker"),
            "50M cp": partial(within, 8, HUGE, "cp"),
            "50M bayesian_cp": partial(within, 8, HUGE, "bayesian_cp"),
        },
        slow=["50M cp", "50M bayesian_cp"],
    ),
    Table(
        "size",
        "The files of planted cells and of their model, which holds the cells too. For 2M users the spec is "
        "`bayesian_cp` at rank 16 with 20 sweeps, which change no size; else there is none.",
        ["input", "members", "dataset MiB", "model MiB", "target", ""],
        {
            "1M cells": lambda options: [apart(size, MILLION, {}, 42, options)],
            "2M users": lambda options: [apart(size, MANY_USERS, SHORT_CHAIN, 547, options)],
        },
        slow=["1M cells", "2M users"],
    ),
    Table(
        "auto",
        "Wall seconds of `auto`, search included, and of one fit of the spec that it picks. One run each.",
        ["`auto` s", "its spec s", "ratio", "target", ""],
        {name: partial(search, name) for name in ("nations", "depaulmovie", "movielens_small", "hangzhou")},
        slow=["hangzhou"],
    ),
]
