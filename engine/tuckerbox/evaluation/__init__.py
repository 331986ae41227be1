"""How well a model does on a dataset, beside plain baselines and another model."""

from typing import Any

from pydantic import Field

from tuckerbox import supervision
from tuckerbox.data.conforming import conformed
from tuckerbox.data.observations import Observations
from tuckerbox.data.roles import users_and_items
from tuckerbox.errors import InvalidInput
from tuckerbox.evaluation.comparison import AGAINST, MODEL, Scores, compared
from tuckerbox.evaluation.matching import Matched
from tuckerbox.evaluation.rankings import Lists
from tuckerbox.evaluation.values import MOST_CELLS, Predictions, with_every_series
from tuckerbox.model import Model
from tuckerbox.queries.sizes import piece_bytes
from tuckerbox.spec import Strict

MOST_K = 1000


class EvaluateOptions(Strict):
    k: int = Field(10, ge=1, le=MOST_K)
    """The length of the lists that `ndcg` and `recall` judge."""
    level: float = Field(0.9, gt=0, lt=1)
    """Of the intervals that `coverage` judges."""
    exclude_seen: bool = True
    """As in `recommend`. If false, an item that a user takes again counts too."""


def evaluation(
    model: Model, cells: Observations, options: EvaluateOptions, against: Model | None = None
) -> dict[str, Any]:
    """docs/evaluation.md describes the answer."""
    cells = with_every_series(model, conformed(cells, model.observations))
    models = {MODEL: Matched.of(model, cells, "the model")}
    if against:
        models[AGAINST] = Matched.of(against, cells, "`against`")
    valued = not any(each.absence.ranks for each in (cells, model.observations))
    ranked = model.observations.absence.ranks or bool(model.report.spec.roles)
    if not (valued or ranked):
        raise InvalidInput("dataset: the model predicts values; upload them without `absent=implicit`")
    if against and against.observations.absence.ranks and not ranked:
        raise InvalidInput(
            "against: it only ranks, and the model has no `roles`; evaluate it against the model"
        )
    judged = min(cells.size if cells.has_unlisted_zeros else len(cells.values), MOST_CELLS)
    trained = max(
        piece_bytes(each.model, 50) + 48 * sum(each.model.observations.shape) for each in models.values()
    )
    supervision.reserve("evaluation", 300 * judged + trained + 2 * len(cells.values))
    found: dict[str, Any] = {"cells": len(cells.values), **models[MODEL].counts}
    # Lists that exclude what was seen gain nothing from training cells.
    notes = _notes(models) if valued or not options.exclude_seen else []
    scores, slices = list[Scores](), {}
    if valued:
        predictions = Predictions.of(models, options.level)
        found |= {"level": options.level, "judged": len(predictions.values)}
        scores.append(predictions.scores())
        slices = {
            label: {"judged": count} | compared([part]) for label, count, part in predictions.by_slice()
        }
        notes += predictions.notes
    if ranked:
        pair = [model.modes[mode].name for mode in users_and_items(model.observations, model.report.spec)]
        try:
            lists = Lists.of(models, pair, options.k, options.exclude_seen)
        except InvalidInput as error:
            if not valued:
                raise
            notes.append(f"No lists were judged: {error}.")
        else:
            found |= {"k": options.k, "users": lists.users}
            scores += filter(None, [lists.scores])
            notes += lists.notes
    found |= compared(scores)
    if found.get("users") == 0:
        found["figures"] |= {"ndcg": None, "recall": None}
    if against:
        found["against"] = models[AGAINST].counts | (found["against"] or {})
    return found | {"slices": slices, "notes": notes}


def _notes(models: dict[str, Matched]) -> list[str]:
    return [
        f"{each.name.capitalize()} already holds {held:,} of the {len(each.cells.values):,} cells, "
        "and training cells flatter a model."
        for each in models.values()
        if (held := each.counts["held"])
    ]
