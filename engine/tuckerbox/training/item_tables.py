"""From a log to the items' trends, and to what follows each."""

import numpy as np

from tuckerbox import spill, supervision
from tuckerbox.algebra.simd import kernel
from tuckerbox.algebra.sparse import group
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data.events import Events
from tuckerbox.data.external_sort import batches
from tuckerbox.model.ranker import HALF_LIVES, ItemTables, decays

OUTER, FENCE = 0.05, 2.0  # a stray lies this many times the range of the inner events beyond them
LEAST_COUNT = 0.1
WINDOW, WINDOW_DECAY = 10, 0.8  # of the items after one
BACKWARDS = 0.5  # what came before an item counts this much
UNSEEN_FOLLOWERS = 5.0
NEIGHBOURS = 64
MOST_LAG = HALF_LIVES["short"] / 2  # of the span
MOST_PAIRS = 5_000_000  # the latest


def period_of(times: Floats) -> tuple[float, float]:
    """The first and the last of ascending times, but for strays such as 1970 or 2099."""
    low, high = times[outer := int(OUTER * len(times))], times[-1 - outer]
    first = np.searchsorted(times, low - FENCE * (high - low))
    return float(times[first]), float(times[np.searchsorted(times, high + FENCE * (high - low), "right") - 1])


def item_tables(events: Events, pair: list[int], size: int, span: float) -> ItemTables:
    """A user counts once for an item, so that none makes a trend alone. A `span` of 0 means no times."""
    first, now = events.firsts(pair), period_of(events.times)[1]
    users, items = (spill.compress(first, events.index[mode]) for mode in pair)
    counts = spill.totals(items, size)
    columns = [counts + LEAST_COUNT]
    if span:
        columns += list(_trends(items, spill.compress(first, events.times), now, span, size) + LEAST_COUNT)
        columns += _lifetimes(events.index[pair[1]], events.times, now, span, size)
        columns.append((spill.totals(events.index[pair[1]], size) + 2) / (counts + 1))
    logs, known = np.log(columns).T, counts > 0
    centres, latest = logs[known].mean(axis=0), slice(-MOST_PAIRS, None) if span else slice(0)
    users, items, width = users[latest], items[latest], min(NEIGHBOURS, size, len(items[latest]))
    neighbours, shares = np.zeros((size, width), np.int32), np.zeros((size, width), np.float32)
    totals = np.zeros(size, np.float32)
    _add_neighbours(users, items, np.ones(len(items), bool), neighbours, shares, totals)
    return ItemTables(_signals(logs - centres, known), neighbours, shares, now, centres, totals)


def with_events(
    tables: ItemTables,
    places: Ints,
    size: int,
    past: Events,
    added: Events,
    pair: list[int],
    span: float,
    now: float,
) -> ItemTables:
    """The old items now stand at `places` among `size`. `past` are the earlier events of the `added`'s users.

    The rows of the items that these events do not touch stay as they are, until the tables lag behind `now`.
    """
    assert tables.centres is not None
    assert tables.totals is not None
    signals, neighbours, shares, totals = (
        _spread(table, places, size)
        for table in (tables.signals, places[tables.neighbours], tables.shares, tables.totals)
    )
    was_known = _spread(~tables.new, places, size)
    both = past.followed_by(added)
    firsts = both.firsts(pair)
    fresh = added.only(firsts[len(past.times) :])
    old, centres = np.exp(signals[:, 1:] + tables.centres), tables.centres
    counts_before = np.where(was_known, np.rint(old[:, 0] - LEAST_COUNT), 0)
    counts = counts_before + np.bincount(fresh.index[pair[1]], minlength=size)
    columns, taken = [counts + LEAST_COUNT], np.bincount(added.index[pair[1]], minlength=size)
    lag = MOST_LAG * span
    now = now if span and abs(now - tables.now) > lag else tables.now
    if span:
        (*trends, age, idle, rate), passed = old[:, 1:].T, now - tables.now
        weights = decays(now + lag - fresh.times, span) / decays(np.array([lag]), span)
        for trend, kept, more in zip(trends, decays(np.array([passed]), span), weights, strict=True):
            left = np.where(was_known, np.maximum(trend - LEAST_COUNT, 0) * kept, 0)
            columns.append(left + np.bincount(fresh.index[pair[1]], more, size) + LEAST_COUNT)
        first, last = _lifetimes(added.index[pair[1]], added.times, now, span, size)
        age, idle = (np.maximum(since + passed / span, HALF_LIVES["short"]) for since in (age, idle))
        columns.append(np.maximum(first, age * was_known))
        columns.append(np.where(was_known, np.where(taken, np.minimum(last, idle), idle), last))
        columns.append((np.where(was_known, rate * (counts_before + 1), 2) + taken) / (counts + 1))
        is_added = spill.zeros(len(firsts), bool)
        is_added[len(past.times) :] = True
        users, *rest = (spill.compress(firsts, row) for row in (*(both.index[m] for m in pair), is_added))
        for some_users, items, are_added in batches([users], *rest):
            _add_neighbours(some_users, items, are_added, neighbours, shares, totals)
    logs, known = np.log(columns).T, counts > 0
    changed = (taken > 0) | ~was_known | (now != tables.now)
    centres = logs[known].mean(axis=0) if now != tables.now else centres
    signals[changed] = _signals(logs - centres, known)[changed]
    return ItemTables(signals, neighbours, shares, now, centres, totals)


def _spread(table: np.ndarray, places: Ints, size: int) -> np.ndarray:
    spread = np.zeros((size, *table.shape[1:]), table.dtype)
    spread[places] = table
    return spread


def _signals(logs: Floats, known: Mask) -> Floats:
    return np.asarray(np.c_[~known, np.where(known[:, None], logs, 0)], np.float32)


def _trends(items: Ints, times: Floats, now: float, span: float, size: int) -> Floats:
    """(half-lives, items)."""
    trends = np.zeros((len(HALF_LIVES), size))
    for piece in spill.pieces(len(items)):
        supervision.check()
        for trend, weights in zip(trends, decays(now - times[piece], span), strict=True):
            np.add.at(trend, items[piece], weights)
    return trends


def _lifetimes(items: Ints, times: Floats, now: float, span: float, size: int) -> list[Floats]:
    """Since each item's first event, and since its last."""
    age, idle = np.zeros(size), np.full(size, (now - times.min(initial=now)) / span)
    for piece in spill.pieces(len(items)):
        ages = np.maximum(now - times[piece], 0) / span
        np.maximum.at(age, items[piece], ages)
        np.minimum.at(idle, items[piece], ages)
    return [age + HALF_LIVES["short"], idle + HALF_LIVES["short"]]


def _add_neighbours(
    users: Ints, items: Ints, fresh: Mask, neighbours: Ints, shares: Floats, totals: Floats
) -> None:
    """In place, count the pairs of events that have a `fresh` one."""
    supervision.check()
    order = np.argsort(users, kind="stable")
    users, items, lags = users[order], items[order], np.arange(-WINDOW, WINDOW + 1)
    weights = WINDOW_DECAY ** np.abs(lags) * np.where(lags < 0, BACKWARDS, lags > 0)
    by_item = group(items.copy(), len(totals))
    supervision.check()
    _count_neighbours(users, items, fresh[order], *by_item, weights, neighbours, shares, totals)


@kernel
def _count_neighbours(
    users: Ints,
    items: Ints,
    fresh: Mask,
    places: Ints,
    starts: Ints,
    weights: Floats,
    neighbours: Ints,
    shares: Floats,
    totals: Floats,
) -> None:
    """The events are by user and then by time, and item i has those at places[starts[i] : starts[i + 1]]."""
    sums, found, reach = np.zeros(len(shares)), np.empty(len(shares), np.int32), len(weights) // 2
    for item in range(len(shares)):
        count = 0
        for place in places[starts[item] : starts[item + 1]]:
            for other in range(max(place - reach, 0), min(place + reach + 1, len(items))):
                if users[other] == users[place] and other != place and (fresh[place] or fresh[other]):
                    if not sums[items[other]]:
                        found[count] = items[other]
                        count += 1
                    sums[items[other]] += weights[other - place + reach]
        if not count:
            continue
        before = totals[item] + UNSEEN_FOLLOWERS
        totals[item] += sums[found[:count]].sum()
        for column in range(shares.shape[1]):
            if shares[item, column]:
                if not sums[neighbours[item, column]]:
                    found[count] = neighbours[item, column]
                    count += 1
                sums[neighbours[item, column]] += shares[item, column] * before
        theirs = sums[found[:count]]
        top = np.argsort(-theirs)[: shares.shape[1]]
        neighbours[item, : len(top)] = found[top]
        shares[item, : len(top)] = theirs[top] / (totals[item] + UNSEEN_FOLLOWERS)
        sums[found[:count]] = 0
