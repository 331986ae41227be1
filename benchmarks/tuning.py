"""Tensor libraries, tuned as a user would: on a split of the training rows, and then fitted to all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import contenders, data
from benchmarks.data import Split
from benchmarks.figures import Figure
from benchmarks.planted import cp_at
from benchmarks.suite import Options
from benchmarks.timing import Seconds, timed
from tuckerbox.arrays import Floats

RANKS = (8, 16, 32, 64, 128)  # as far as Tuckerbox's own search goes
LEAST_GAIN = 0.01  # for which the rank is doubled again
SEARCH_SHARE = 0.25  # of a fit's sweeps
MOST_HIDDEN = 20_000


@dataclass(frozen=True)
class Peer:
    name: str
    ready: Callable[..., Callable[[int], Floats]]
    """Converts a split, which is not timed. What it gives fits for so many sweeps, and predicts."""
    sweeps: int
    ridges: tuple[float, ...] = (0.0,)


class Tuned(NamedTuple):
    name: str
    means: Floats
    search: Seconds
    fit: Seconds


def tuned(peer: Peer, rows: Split, figure: Figure, options: Options) -> Tuned:
    inner = data.split(rows.train, data.drawn(rows.train, min(0.2, MOST_HIDDEN / len(rows.train)), seed=1))
    sweeps, losses, spent = 8 if options.quick else peer.sweeps, {}, []
    peer.ready(inner, RANKS[0], 0.0, options.threads)(2)  # loads the library
    for rank in RANKS[: 2 if options.quick else None]:
        before = min(losses.values(), default=np.inf)
        for ridge in peer.ridges:
            fit = peer.ready(inner, rank, ridge, options.threads)
            means, seconds = timed(partial(_unless_singular, fit, round(SEARCH_SHARE * sweeps)))
            usable = np.isfinite(means).all()
            losses[rank, ridge] = figure.of(inner.test.value.to_numpy(), means) if usable else np.inf
            spent.append(seconds)
        if min(losses.values()) > before * (1 - LEAST_GAIN):
            break
    rank, ridge = min(losses, key=losses.__getitem__)
    means, seconds = timed(partial(peer.ready(rows, rank, ridge, options.threads), sweeps))
    name = f"{peer.name}, rank {rank}" + (f", ridge {ridge:g}" if ridge else "")
    return Tuned(name, means, Seconds(*np.sum(spent, axis=0).tolist()), seconds)


def _unless_singular(fit: Callable[[int], Floats], sweeps: int) -> Floats:
    try:
        return fit(sweeps)
    except np.linalg.LinAlgError:
        return np.array(np.nan)


def _smurff(rows: Split, rank: int, _: float, threads: int, probit: bool) -> Callable[[int], Floats]:
    train, test = rows.positions()
    return partial(contenders.smurff(train, rank, threads, probit), test=test)


def tensorly_fit(rows: Split, rank: int, ridge: float, threads: int, dtype: type) -> Callable[[int], Floats]:
    train, test = rows.positions()
    run = contenders.tensorly_cp(train, rank, threads, ridge, dtype)
    return lambda sweeps: cp_at(run(sweeps), test)


def smurff(sweeps: int, probit: bool = False) -> Peer:
    """It learns its own priors."""
    return Peer("SMURFF" + " probit" * probit, partial(_smurff, probit=probit), sweeps)


def tensorly(sweeps: int) -> Peer:
    """In float32, as Tuckerbox is on all but small data."""
    return Peer("TensorLy", partial(tensorly_fit, dtype=np.float32), sweeps, (0.0, 0.1))
