"""Which models rank by a user's next item, and what they need for it beside their own fit."""

from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.data.likes import as_likes, takings
from tuckerbox.data.merge import Merged, moved
from tuckerbox.data.roles import users_and_items
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.watch import optional
from tuckerbox.model import Model
from tuckerbox.model.ranker import ItemTables
from tuckerbox.planning.plan import generous_rank
from tuckerbox.planning.roles import on_a_scale
from tuckerbox.queries.next_item import Catalogue
from tuckerbox.report import Signals
from tuckerbox.selection import implicit_search, signals
from tuckerbox.spec import AutoSpec, CpSpec, ranks_of
from tuckerbox.training.item_tables import item_tables, period_of, with_events

SWEEPS = 12
GROWTH, LONGER = 1.1, 2  # of the events, and of their span, after which an update learns the weights again


def likes_spec(model: Model) -> CpSpec | None:
    """That of a second fit, of who took what. None if the model is such a fit already."""
    cells, spec = model.observations, (model.context_free or model).report.spec
    names = {cells.modes[mode].name for mode in users_and_items(cells, spec)}
    contexts = {mode.name for mode in cells.modes} - names
    if cells.absence.ranks and isinstance(spec, CpSpec) and set(spec.pooled or []) == contexts:
        return None
    pairs = [cells.used_shape[mode] for mode in users_and_items(cells, spec)]
    likes = as_likes(cells)
    # Whoever names a small rank wants a cheap fit.
    most = generous_rank(likes) if model.report.selection else 4 * max(ranks_of(spec, 1))
    asked = AutoSpec(
        rank=min(most, signals.RANK, *pairs),
        roles=spec.roles,
        seed=spec.seed,
        max_sweeps=min(spec.max_sweeps or SWEEPS, SWEEPS),
        time_limit=spec.time_limit and spec.time_limit / 4,
    )
    return implicit_search.starting_spec(likes, asked)


def with_ranker(
    model: Model, second: Model | None, parent: Model | None, monitor: Monitor, small: Merged | None = None
) -> Model:
    """`second` is the fit of `likes_spec`. An update keeps its parent's weights, and renews the trends.

    A `small` update only adds its events to the parent's tables.
    """
    cells, likes = model.observations, second or model.context_free or model
    events, pair, spec = takings(cells), users_and_items(cells, model.report.spec), likes.report.spec
    assert isinstance(spec, CpSpec)
    if not len(events.times):
        return model
    first, last = period_of(events.times)
    known, ranking = (parent.report.signals, parent.report.ranking) if parent else (None, None)
    if known and not (
        ranking and len(events.times) < GROWTH * known.events and last - first <= LONGER * known.span
    ):
        known = None
    span = known.span if known else last - first
    if small and known and parent and parent.item_tables and parent.item_tables.totals is not None:
        tables = _with_added(parent, parent.item_tables, small, pair, span, last)
    else:
        tables = item_tables(events, pair, cells.shape[pair[1]], span)
    if not known:
        whole = Catalogue(cells, events, pair, likes.predictor, tables, span)
        learned = optional(lambda: signals.learn(whole, spec, monitor)) or signals.unlearned(whole)
        known = Signals(
            weights=learned.weights,
            with_repeats=learned.with_repeats,
            newcomers=learned.newcomers,
            rated=not cells.absence.ranks and (not cells.events or on_a_scale(cells)),
            span=span,
            events=len(events.times),
            likes=spec if second else None,
        )
        gain = {"context_gain": model.report.ranking.context_gain} if model.report.ranking else {}
        ranking = learned.ranking and learned.ranking.model_copy(update=gain)
    report = model.report.model_copy(update={"signals": known, "ranking": ranking})
    return replace(
        model, report=report, likes=second.predictor if second else None, item_tables=tables, derived={}
    )


def _with_added(
    parent: Model, tables: ItemTables, merged: Merged, pair: list[int], span: float, now: float
) -> ItemTables:
    cells, rows, (user, item) = merged.observations, merged.added, pair
    added = takings(replace(cells, index=rows.index, values=rows.values, events=rows))
    places, active = (
        [merged.places(mode) for mode in range(len(cells.modes))],
        np.zeros(cells.shape[user], bool),
    )
    active[added.index[user]] = True
    past = takings(parent.observations)
    past = past.only(spill.computed(active[places[user]].take, past.index[user]))
    past = replace(past, index=moved(past.index, places))
    return with_events(tables, places[item], cells.shape[item], past, added, pair, span, now)
