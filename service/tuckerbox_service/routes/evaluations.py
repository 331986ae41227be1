"""A model's figures on a dataset."""

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput
from tuckerbox.evaluation import EvaluateOptions, evaluation
from tuckerbox.formats.dataset_file import load_observations
from tuckerbox_service import openapi
from tuckerbox_service.bodies import read_json
from tuckerbox_service.context import context_of
from tuckerbox_service.replies import json_reply
from tuckerbox_service.routes.answers import Answer
from tuckerbox_service.routes.parameters import ModelName
from tuckerbox_store.records import Name, Record
from tuckerbox_store.store import Store

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])


class EvaluateQuery(EvaluateOptions):
    dataset: Name
    """Cells that the model was not fitted to, uploaded with the same options as those that it was."""
    against: Name | None = None
    """Another model's id, or an alias."""


class Measured(Record):
    """Only those that apply are given."""

    rmse: float | None = None
    mae: float | None = None
    coverage: float | None = None
    scaled_rmse: float | None = None
    """With each slice's errors in units of its own standard deviation."""
    log_loss: float | None = None
    ndcg: float | None = None
    recall: float | None = None


class Baseline(Measured):
    difference: Measured = Field(default_factory=Measured)
    """The model's figures less these."""
    standard_error: Measured = Field(default_factory=Measured)
    """Of each difference."""


class OtherModel(Baseline):
    model: str
    held: int
    unknown: int


class SliceEvaluation(Record):
    judged: int
    figures: Measured
    baselines: dict[str, Baseline]
    against: Baseline | None


class Evaluation(Answer):
    dataset: str
    cells: int
    held: int
    """How many of the cells the model already holds. Unless it is 0, the figures are no test."""
    unknown: int
    """How many have a label that the model has not seen."""
    level: float | None = None
    judged: int | None = None
    """The cells behind the errors."""
    k: int | None = None
    users: int | None = None
    """Those behind `ndcg` and `recall`."""
    figures: Measured
    baselines: dict[str, Baseline]
    against: OtherModel | None
    slices: dict[str, SliceEvaluation]
    notes: list[str]


@router.post(
    "/evaluate",
    response_model=Evaluation,
    openapi_extra=openapi.takes(openapi.json_of(EvaluateQuery, {"dataset": "dataset_demo"})),
)
async def evaluate_model(model: ModelName, request: Request) -> Response:
    """The model's errors, or the quality of its lists, beside plain baselines and another model."""
    if request.scope["query_string"]:
        raise InvalidInput(f"{', '.join(request.query_params)}: this query's options go in its JSON body")
    shared, query = context_of(request), await read_json(request, EvaluateQuery)
    served = await shared.models.get(model)
    other = await shared.models.get(query.against) if query.against else None
    cells = await shared.take_in(lambda: _cells(shared.store, query.dataset))

    def answer() -> Response:
        found = evaluation(served.model, cells, query, other.model if other else None)
        if other:
            found["against"] = {"model": other.entry.id} | found["against"]
        return json_reply(served.entry.id, {"dataset": query.dataset} | found)

    return await shared.study(answer)


def _cells(store: Store, dataset: str) -> Observations:
    if store.datasets.get(dataset).holds_attributes:
        raise InvalidInput(f"dataset: {dataset} is a table of attributes, and has no cells to evaluate")
    with store.scratch.downloads() as folder:
        return store.datasets.load(dataset, load_observations, folder)
