"""Ranking the items by how likely a user is to take each next, and to like it."""

from typing import NamedTuple

import numpy as np

from tuckerbox.algebra.query_kernels import AVERAGE
from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.events import Events
from tuckerbox.data.likes import all_events, taken
from tuckerbox.data.roles import users_and_items
from tuckerbox.model import Model
from tuckerbox.queries.by_value import ByValue
from tuckerbox.queries.cache import derived, label_cells
from tuckerbox.queries.cells import Cells
from tuckerbox.queries.contexts import Context
from tuckerbox.queries.next_item import MOST_EVENTS, Catalogue, Profile, Weights
from tuckerbox.queries.scorer import Scores

SAMPLE = 2000
SURELY_LIKED = (np.pi / 2) ** 0.5
"""For a rating z sd above the usual one, log P(liked) = log Phi(z) is near -(this - z)^2 / pi, up to here."""


def applies(model: Model, context: Context) -> bool:
    if not model.item_tables:
        return False
    user, item = _catalogue(model).pair
    return context.target == item and context.subject in (user, None)


class ByLikes:
    """`values` rank by the rating or, for implicit feedback, in a context. `past` has a request's history."""

    def __init__(
        self,
        model: Model,
        user: int,
        past: tuple[Cells, Floats] | None,
        repeats: bool,
        values: ByValue | None,
    ) -> None:
        catalogue = _catalogue(model)
        history = _joined(catalogue, catalogue.history(user), *past) if past else catalogue.history(user)
        self.profile = Profile(catalogue, history, UNKNOWN if past else user)
        self.weights = _weights(model, repeats, bool(len(history.times)))
        self._model, self._values, self._rough = model, values, values.rough() if values else None
        self._slope = 0.0
        # The score in a context takes the place of the user's overall taste.
        if model.observations.absence.ranks and self._rough is not None:
            self._slope = float(self.weights.views[0]) / (float(self._rough.std()) or np.inf)
            self.profile.vectors[0] = 0

    def rough(self) -> Floats:
        scores = self.profile.rough(self.weights)
        if self._values and self._rough is not None:
            [average] = self._values.scores(np.array([AVERAGE])).predictors.tolist()
            scores += self._from_values(self._rough + average)
        return scores

    def scores(self, items: Ints) -> Scores:
        """The `means` are the expected values, or else the scores again."""
        scores = self.profile.scores(self.weights, items)
        if not self._values:
            return Scores(scores, scores)
        means, predictors = self._values.scores(items)
        return Scores(means, scores + self._from_values(predictors))

    def parts(self, items: Ints) -> Floats:
        """(n, the profile's taken items). An item that the user rated low is no reason."""
        parts, scale = self.profile.parts(self.weights, items), _rating_scale(self._model)
        return parts * (self.profile.values >= scale.usual_value) if scale else parts

    def _from_values(self, predictors: Floats) -> Floats:
        if not (scale := _rating_scale(self._model)):
            return self._slope * predictors
        return np.asarray(
            np.minimum((predictors - scale.usual) / scale.noise - SURELY_LIKED, 0) ** 2 / -np.pi
        )


class _RatingScale(NamedTuple):
    usual_value: float
    usual: float
    noise: float
    """These two are in the units of the linear predictor."""


@derived
def _rating_scale(model: Model) -> _RatingScale | None:
    if not (model.report.signals and model.report.signals.rated):
        return None
    part, validation, places = model.predictor.slices[0], model.report.validation, _some_fitted(model)
    index, values = model.observations.index.take(places, axis=1), model.observations.values[places]
    held_out = validation.rmse / part.scale if validation and part.family.linear else 0.0
    predictors = np.concatenate([predictive.m for _, predictive in model.predictor.predict(index)])
    noise = max(held_out, part.dispersion**0.5 if part.family.additive else 1.0)
    return _RatingScale(float(values.mean()), float(predictors.mean()), float(noise))


def _some_fitted(model: Model) -> Ints:
    """The places of a sample of the cells that are not wild. `Model.fitted` would copy all of those."""
    wild = model.set_aside
    count = len(model.observations.values) - len(wild)
    drawn = np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLE), replace=False, shuffle=False))
    return drawn + np.searchsorted(wild - np.arange(len(wild)), drawn, "right")


def _joined(catalogue: Catalogue, stored: Events, past: Cells, times: Floats) -> Events:
    """An event without a time comes after the one before it, and after all that the model holds."""
    floor = stored.times.max(initial=catalogue.tables.now)
    times = np.where(np.isnan(times), np.fmax.accumulate(np.fmax(times, floor)), times)
    counts = (past.index[catalogue.pair[1]] >= 0) & (catalogue.cells.absence.unknown | (past.values > 0))
    index, values, times = (
        np.concatenate([old, new[..., counts]], axis=-1)
        for old, new in zip(
            (stored.index, stored.values, stored.times), (past.index, past.values, times), strict=True
        )
    )
    return Events(index, values, times).only(np.argsort(times, kind="stable")[-MOST_EVENTS:])


@derived
def _catalogue(model: Model) -> Catalogue:
    cells, signals = model.observations, model.report.signals
    assert signals
    assert model.item_tables
    likes = model.likes or model.without_context or model.predictor
    pair = users_and_items(cells, model.report.spec)
    by_user = None if cells.events else label_cells(model, pair[0])
    return Catalogue(
        cells, all_events(cells), pair, likes, model.item_tables, signals.span, taken(cells), by_user
    )


@derived
def _weights(model: Model, repeats: bool, has_events: bool) -> Weights:
    signals = model.report.signals
    assert signals
    known = (repeats and signals.with_repeats) or signals.weights
    # A newcomer's attributes may tell of their taste.
    return _catalogue(model).weighed(
        known if has_events else signals.newcomers | {"taste": known.get("taste", 0)}
    )
