"""A small update, made on the predictor itself: it solves a few rows, and leaves all others as they are.

A label's row is solved with a chance in proportion to its share of news, from all its cells. So the work and
the changed rows follow the new cells, and a row lags behind by a small share of its cells. Priors, noise and
the core wait for the next whole sweep.
"""

from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import Observations
from tuckerbox.model import Model
from tuckerbox.model.pooling import Pooling
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import TrendRows
from tuckerbox.queries.cache import slice_metrics
from tuckerbox.training.local.rows import Table
from tuckerbox.training.local.series import with_new_nodes
from tuckerbox.training.local.time_rows import moved_on

CELLS_A_NEWS = 20  # a row is solved about once for each twentieth that its cells have grown by
USERS_CELLS_A_NEWS = 2000  # a user expects each event to tell on the recommendations at once


def absorbed(
    parent: Model,
    cells: Observations,
    places: list[Ints],
    new: Ints,
    weights: Floats,
    rng: np.random.Generator,
) -> Predictor:
    """Each mode's old labels now stand at `places`. The cells `new` (order, n) are news by `weights`."""
    spec = parent.report.spec
    if pooling := Pooling.of(cells, spec):
        if pooling.popular:
            return pooling.widened(pooling.popularity())
        report = parent.report.model_copy(update={"spec": pooling.kept_spec})
        narrow = Model(pooling.cells, pooling.narrowed(parent.predictor), report)
        places = [places[mode] for mode in pooling.kept]
        return pooling.widened(absorbed(narrow, pooling.cells, places, new[pooling.kept], weights, rng))
    news = [
        spill.totals(at, size, lambda piece: weights[piece])
        for at, size in zip(new, cells.shape, strict=True)
    ]
    table = Table(parent, cells, places, [shares > 0 for shares in news], rng)
    chosen = []
    for mode, labels in enumerate(cells.modes):
        of_users = cells.absence.ranks and spec.roles and spec.roles.user == labels.name
        reach = USERS_CELLS_A_NEWS if of_users else CELLS_A_NEWS
        chosen.append(table.fresh[mode] | (rng.random(len(labels)) * table.counts[mode] < reach * news[mode]))
    # Labels without a row get one first, so that their cells can tell the others something.
    order = np.argsort(cells.shape).tolist()
    for labels_by_mode in table.fresh, chosen:
        for mode in order:
            table.solve(mode, labels_by_mode[mode])
    predictor, trend = table.predictor, parent.predictor.time_rows
    if not (isinstance(trend, TrendRows) and table.line and len(weights)):
        return predictor
    latest = slice(len(trend.times) - 1, None)
    (before,), rows = (fit.ensemble.factor(trend.mode, latest) for fit in (parent.predictor, predictor))
    metrics = slice_metrics(Model(cells, predictor, parent.report), trend.mode)
    trend = moved_on(trend, table.line, before, rows, metrics)
    predictor = replace(predictor, low_rank=replace(predictor.low_rank, time_rows=trend))
    return with_new_nodes(predictor, cells, new, weights, spec) if predictor.further_terms else predictor
