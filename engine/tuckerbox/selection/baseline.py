"""The model that predicts each slice's mean, which `auto` gives where its best fit would do worse."""

from typing import Any

from tuckerbox.model import Model
from tuckerbox.report import Selection
from tuckerbox.selection import scoring
from tuckerbox.selection.driver import Choice
from tuckerbox.selection.space import SearchSpace
from tuckerbox.spec import AnySpec, EtfSpec, Time
from tuckerbox.validation.figures import loses

RIDGE = 1e9  # leaves only the offsets
SWEEPS = 20
REASON = "no model did better than the mean"


def in_place_of(model: Model, space: SearchSpace, asked: AnySpec) -> Choice | None:
    """None if the fit may stand. `asked` is the caller's spec, in which no seasons have been filled in."""
    report = model.report  # whose explained variance is the factorization's alone
    explained = 0.0 if model.predictor.further_terms else report.diagnostics.explained_variance or 0.0
    if asked.kind != "auto" or asked.rank != "auto" or space.ranking or space.whole:
        return None
    if explained >= 0 and not (report.validation and loses(report.validation)):
        return None
    fields: dict[str, Any] = asked.model_dump(exclude={"kind"}) | {
        "time": report.spec.time,
        "roles": report.spec.roles,
        "order": [],
        "rank": 1,
        "max_sweeps": SWEEPS,
    }
    likelihood = space.plan.families.as_spec(space.observations)
    tried = report.selection or Selection(
        measure=scoring.ERRORS, held_out=0, hidden_along=None, candidates=[], reason=""
    )
    spec = EtfSpec(**fields | {"likelihood": likelihood}, ridge=RIDGE)
    if spec.time and not asked.time:  # a model that forecasts must still do so after an update
        asked = asked.model_copy(update={"time": Time(mode=spec.time.mode)})
    return Choice(space.plan.with_spec(spec), tried.model_copy(update={"reason": REASON, "asked": asked}))
