"""The ranker's steps go piece by piece: to the same results, in memory that does not follow the events."""

import tracemalloc
from dataclasses import astuple, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from tuckerbox import fitting, spill
from tuckerbox.data import external_sort
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.external_sort import BATCH_PIECES, batches
from tuckerbox.data.likes import as_likes, takings
from tuckerbox.data.merge import merge
from tuckerbox.data.modes import Mode
from tuckerbox.data.user_sample import of_whole_labels
from tuckerbox.inference.monitor import Monitor
from tuckerbox.model.pooling import Pooling, summed_onto
from tuckerbox.planning import roles
from tuckerbox.queries import by_likes, next_item
from tuckerbox.selection import ranker, signals
from tuckerbox.spec import CpSpec, Roles
from tuckerbox.training import item_tables

SHAPE = {"event": 3, "item": 60, "user": 4000}
PAIR, FEW, MANY, PIECE = [2, 1], 40_000, 160_000, 512
SLACK = 0.8 * (MANY - FEW)  # bytes: batches vary in size, but even a mask takes a byte an event
SPEC = CpSpec(rank=2, max_sweeps=2, pooled=["event"], roles=Roles(user="user", item="item"))


@cache
def log(count, start=0):
    """With repeats, equal times, dislikes that withdraw likes, and gaps."""
    rng = np.random.default_rng(count)
    modes = tuple(Mode(name, pa.array(range(size))) for name, size in SHAPE.items())
    index = rng.integers(0, np.array([*SHAPE.values()])[:, None], (3, count), np.int32)
    values = rng.choice([-2.0, 0.1, 1.0, 1.0, 3.0], count)
    values[:50] = np.nan
    events = Events.in_order(index, values, start + rng.integers(1000, size=count) * 1.0)
    return replace(settled(modes, index, values, "implicit", "sum"), events=events)


@cache
def ratings(count):
    return replace(log(count), absent="missing", events=None, gaps=log(count).gaps[:, :0])


@cache
def model(count):
    """The labels are the same for all counts, so one fit serves them all."""
    if count == FEW:
        return fitting.fit(log(FEW), SPEC)
    known = model(FEW).report.signals.model_copy(update={"events": count})
    report = model(FEW).report.model_copy(update={"signals": known})
    return replace(model(FEW), observations=log(count), report=report, derived={})


@cache
def merged(count):
    return merge(log(count), log(2000, start=500))


def of_cells(cells):
    return cells.index, cells.values, cells.gaps


def of_tables(tables):
    """Neighbours of equal shares may come in either order."""
    shares = np.zeros((len(tables.shares),) * 2)
    np.add.at(shares, (np.arange(len(shares))[:, None], tables.neighbours), tables.shares)
    return tables.signals, shares, tables.totals


def counted(cells):
    return of_tables(
        item_tables.item_tables(takings(cells), PAIR, SHAPE["item"], 1000.0 * bool(cells.events))
    )


def added(count):
    parent = model(count)
    return of_tables(ranker._with_added(parent, parent.item_tables, merged(count), PAIR, 1000.0, 1500.0))


def popularity(count):
    pooling = Pooling.of(log(count), SPEC.model_copy(update={"pooled": [*SHAPE]}))
    return [pooling.widened(pooling.popularity()).ensemble.table]


STEPS = {
    "as_likes": lambda count: of_cells(as_likes(ratings(count))),
    "takings": lambda count: takings(log(count))._arrays,
    "summed_onto": lambda count: of_cells(summed_onto(log(count), PAIR)),
    "summed onto few labels first": lambda count: of_cells(summed_onto(log(count), [0, 2])),
    "popularity": popularity,
    "tables of a log": lambda count: counted(log(count)),
    "tables of ratings": lambda count: counted(ratings(count)),
    "joined": lambda count: log(count).events.joined(log(2000, start=500).events, True)._arrays,
    "added": added,
    "sample": lambda count: of_cells(of_whole_labels(replace(log(count)), 2, 2000, 0)),
    "history": lambda count: astuple(by_likes._catalogue(replace(model(count), derived={})).history(7)),
}


@pytest.fixture
def peak(monkeypatch, tmp_path):
    """Runs a step in small pieces, and gives the most memory that it took, and its result."""
    monkeypatch.setattr(item_tables, "MOST_PAIRS", 1000)

    def measured(step, count):
        with monkeypatch.context() as patch, spill.into(tmp_path):
            patch.setattr(spill, "PIECE", PIECE)
            patch.setattr(spill, "LEAST_BYTES", PIECE)
            patch.setattr(external_sort, "BATCH_PIECES", 2)
            patch.setattr(external_sort, "OVERSAMPLING", 16)
            tracemalloc.start()
            try:
                result = step(count)
                return tracemalloc.get_traced_memory()[1], result
            finally:
                tracemalloc.stop()

    return measured


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_step_in_pieces_gives_the_same_in_bounded_memory(step, peak):
    peaks = []
    for count in FEW, MANY:
        whole, (most, in_pieces) = step(count), peak(step, count)
        for found, expected in zip(in_pieces, whole, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5 * (step is added), atol=0)
        peaks.append(most)
    assert peaks[1] - peaks[0] < SLACK


def test_the_weights_of_many_events_are_learned_from_a_sample(peak, monkeypatch):
    monkeypatch.setattr(roles, "LEARNING_EVENTS", 3000)
    monkeypatch.setattr(signals, "MOST_USERS", 20)
    monkeypatch.setattr(signals, "LEAST_USERS", 20)

    def ranked(count):
        return ranker.with_ranker(model(count), None, None, Monitor(None)).report

    ranked(MANY)
    (few, _), (many, report) = peak(ranked, FEW), peak(ranked, MANY)
    assert many - few < SLACK
    assert report.signals.events == len(takings(log(MANY)).times)
    assert report.ranking.method == "latest_events"


def test_a_history_has_the_latest_events_that_were_taken(monkeypatch):
    monkeypatch.setattr(next_item, "MOST_EVENTS", 5)
    catalogue, events = by_likes._catalogue(model(FEW)), takings(log(FEW))
    for user in -1, *range(20), SHAPE["user"] - 1:
        own = events.only(np.flatnonzero(events.index[2] == user)[-5:])
        np.testing.assert_equal(astuple(catalogue.history(user)), astuple(own))


def test_the_estimate_of_spilled_events_stops_growing_at_the_sample(monkeypatch):
    monkeypatch.setattr(roles, "LEARNING_EVENTS", 3000)
    few, many = (
        replace(log(FEW), events=Events(None, np.broadcast_to(1.0, n), None)) for n in (10**6, 10**9)
    )
    assert roles.ranker_bytes(few, SPEC, spilled=True) == roles.ranker_bytes(many, SPEC, spilled=True)
    assert roles.ranker_bytes(few, SPEC) < roles.ranker_bytes(many, SPEC)


def test_the_usual_rating_is_taken_without_the_wild_values():
    wild = np.r_[0, 1, np.arange(5, len(log(FEW).values), 3)]
    screened = replace(model(FEW), observations=ratings(FEW), set_aside=wild)
    found = screened.observations.index[:, by_likes._some_fitted(screened)]
    np.testing.assert_array_equal(found, screened.fitted.sample(by_likes.SAMPLE).index)


def test_batches_ascend_and_never_part_equal_keys(monkeypatch):
    monkeypatch.setattr(spill, "PIECE", 100)
    keys = np.random.default_rng(0).integers(1000, size=10_000)
    keys[::3] = 500
    found = [batch for batch in batches([keys], np.arange(len(keys))) if len(batch[0])]
    order = np.concatenate([places[np.argsort(some, kind="stable")] for some, places in found])
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert sum(500 in some for some, _ in found) == 1
    assert max(np.count_nonzero(some != 500) for some, _ in found) < 2 * BATCH_PIECES * 100
