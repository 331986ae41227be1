"""What a model shows without a request body: the filled tensor, anomalies, factors and core."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import ConfigDict, Field

from tuckerbox.arrays import UNKNOWN
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries import anomalies, completed, factors, incidents
from tuckerbox_service import openapi
from tuckerbox_service.context import Context, Shared
from tuckerbox_service.parsing import parse_fields
from tuckerbox_service.querying import check_limit
from tuckerbox_service.replies import accepted_format, json_reply, table_reply
from tuckerbox_service.routes import answers
from tuckerbox_service.routes.parameters import Formatted, ModelName, filters_of

router = APIRouter(
    prefix="/v1/models/{model}", tags=["queries"], responses={200: {"content": openapi.TABLES}}
)


class MemberOptions(Formatted):
    member: int | None = Field(None, ge=0)
    """Which draw or restart to show. By default the best-fitting."""


class CompletedOptions(Formatted):
    only: Literal["missing"] | None = None
    """Leave out the cells that were observed."""
    level: float | None = Field(None, gt=0, lt=1)
    """Add `lower` and `upper`: the interval of this probability, or for an observed cell its value."""


class ListOptions(Formatted):
    model_config = ConfigDict(extra="ignore")  # the other parameters are label filters

    limit: int = Field(100, ge=1)
    since: str | None = None
    """The first time, such as 2024-01-31 or 2024-01-31T09:00. It need not be a label."""
    until: str | None = None
    """The last time. A date includes all of its day."""


class IncidentOptions(ListOptions):
    fdr: float = Field(incidents.FDR, gt=0, lt=1)
    """The share of the incidents that may be mere chance."""


class AnomalyOptions(ListOptions):
    mode: str | None = None
    """Rank this mode's labels instead of cells."""
    fdr: float | None = Field(None, gt=0, lt=1)
    """List only the cells that are significant at this false discovery rate."""


@router.get(
    "/completed",
    response_model=answers.Items[dict[str, Any]],
    openapi_extra=openapi.query_fields(CompletedOptions),
)
async def completed_tensor(shared: Shared, request: Request, model: ModelName) -> Response:
    """Every cell, streamed. `MODE=LABEL`, which may repeat, keeps only those labels of a mode."""
    served = await shared.models.get(model)

    def answer() -> Response:
        sent = _completed_options(served.model, request)
        options, filters = parse_fields(CompletedOptions, sent), filters_of(request, sent)
        count = completed.cell_count(served.model, filters)
        check_limit("cells", count, shared.settings, "max_completed_cells")
        rows = completed.completed(
            served.model, only_missing=options.only == "missing", filters=filters, level=options.level
        )
        return table_reply(served.entry.id, rows, options.format or accepted_format(request, "csv"))

    return await shared.compute(answer)


@router.get("/anomalies", response_model=answers.Items[answers.AnomalousCell | answers.Ranked])
async def worst_anomalies(
    shared: Shared, request: Request, model: ModelName, options: Annotated[AnomalyOptions, Query()]
) -> Response:
    """The observed cells that fit worst, worst first. `MODE=LABEL` filters as it does for `completed`."""
    check_limit("limit", options.limit, shared.settings, "max_k")
    served, filters = await shared.models.get(model), filters_of(request, AnomalyOptions.model_fields)
    format = options.format or accepted_format(request, "json")

    def answer() -> Response:
        items = _anomalies(served.model, options, filters)
        if format == "json":
            return json_reply(served.entry.id, {"items": items})
        return table_reply(served.entry.id, anomalies.as_table(served.model, items, options.mode), format)

    return await shared.compute(answer)


@router.get("/incidents", response_model=answers.Incidents)
async def series_incidents(
    shared: Shared, request: Request, model: ModelName, options: Annotated[IncidentOptions, Query()]
) -> Response:
    """Spikes, shifts and stuck series that overlap these times, worst first. `MODE=LABEL` filters them."""
    check_limit("limit", options.limit, shared.settings, "max_k")
    served, filters = await shared.models.get(model), filters_of(request, IncidentOptions.model_fields)
    format = options.format or accepted_format(request, "json")

    def answer() -> Response:
        found = incidents.incidents(served.model, filters=filters, **options.model_dump(exclude={"format"}))
        if format == "json":
            examined = {"cells": found.cells, "since": found.since}
            return json_reply(served.entry.id, {"examined": examined, "items": found.incidents.items()})
        return table_reply(served.entry.id, found.incidents.table(), format)

    return await shared.compute(answer)


@router.get("/factors/{mode:path}", response_model=answers.Factors)
async def factor_matrix(
    shared: Shared,
    request: Request,
    model: ModelName,
    mode: Annotated[str, Path(examples=["airport"])],
    options: Annotated[MemberOptions, Query()],
) -> Response:
    """One row per label of the mode, one column per component."""
    return await _show(
        shared, request, model, options, lambda fitted: factors.factors(fitted, mode, options.member)
    )


@router.get("/core", response_model=answers.Core)
async def core_tensor(
    shared: Shared, request: Request, model: ModelName, options: Annotated[MemberOptions, Query()]
) -> Response:
    """The Tucker core, or the weights of CP's components."""
    return await _show(shared, request, model, options, lambda fitted: factors.core(fitted, options.member))


async def _show(
    shared: Context,
    request: Request,
    model: str,
    options: Formatted,
    view_of: Callable[[Model], factors.FactorView | factors.CoreView],
) -> Response:
    served, format = await shared.models.get(model), options.format or accepted_format(request, "json")

    def answer() -> Response:
        view = view_of(served.model)
        if format != "json":
            return table_reply(served.entry.id, view.table(), format)
        if isinstance(view, factors.FactorView):
            return table_reply(served.entry.id, view.items(), format, head=view.document())
        return json_reply(served.entry.id, view.document())

    return await shared.compute(answer)


def _anomalies(model: Model, options: AnomalyOptions, filters: dict[str, list[str]]) -> list[dict[str, Any]]:
    for_cells = options.model_dump(include={"fdr", "since", "until"}, exclude_none=True)
    if options.mode is None:
        return anomalies.anomalous_cells(model, limit=options.limit, filters=filters, **for_cells)
    if misplaced := [*filters, *for_cells]:
        raise InvalidInput(f"{misplaced[0]}: this does not go with `mode`, which ranks whole slices")
    return anomalies.anomalous_labels(model, options.mode, limit=options.limit)


def _completed_options(model: Model, request: Request) -> dict[str, str]:
    """`level` is a common name for a mode, and filters it if the value is one of its labels."""
    sent = {
        name: text for name, text in request.query_params.items() if name in CompletedOptions.model_fields
    }
    if any(mode.name == "level" and mode.position(sent.get("level")) != UNKNOWN for mode in model.modes):
        del sent["level"]
    return sent
