"""A small update, made on the predictor itself: it solves a few rows, and leaves all others as they are.

A label's row is solved with a chance in proportion to its share of news, from all its cells. So the work and
the changed rows follow the new cells, and a row lags behind by a small share of its cells. Priors, noise and
the core wait for the next whole sweep.
"""

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import Observations
from tuckerbox.model import Model
from tuckerbox.model.pooling import Pooling
from tuckerbox.model.predictor import Predictor
from tuckerbox.training.local.rows import Table

CELLS_A_NEWS = 20  # a row is solved about once for each twentieth that its cells have grown by
USERS_CELLS_A_NEWS = 2000  # a user expects each event to tell at once


def absorbed(
    parent: Model, cells: Observations, places: list[Ints], news: list[Floats], rng: np.random.Generator
) -> Predictor:
    """By mode, `places` are where the parent's labels stand in `cells`, and `news` is each label's."""
    spec = parent.report.spec
    if pooling := Pooling.of(cells, spec):
        if pooling.popular:
            return pooling.widened(pooling.popularity())
        report = parent.report.model_copy(update={"spec": pooling.kept_spec})
        narrow = Model(pooling.cells, pooling.narrowed(parent.predictor), report)
        places, news = [places[mode] for mode in pooling.kept], [news[mode] for mode in pooling.kept]
        return pooling.widened(absorbed(narrow, pooling.cells, places, news, rng))
    table = Table(parent, cells, places, [shares > 0 for shares in news], rng)
    chosen = []
    for mode, labels in enumerate(cells.modes):
        reach = USERS_CELLS_A_NEWS if spec.roles and spec.roles.user == labels.name else CELLS_A_NEWS
        chosen.append(table.fresh[mode] | (rng.random(len(labels)) * table.counts[mode] < reach * news[mode]))
    # Labels without a row get one first, so that their cells can tell the others something.
    order = np.argsort(cells.shape).tolist()
    for labels_by_mode in table.fresh, chosen:
        for mode in order:
            table.solve(mode, labels_by_mode[mode])
    return table.predictor
