"""Upload, list and delete datasets."""

from datetime import datetime
from typing import Annotated, Any, TypeAlias

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from tuckerbox.errors import InvalidInput
from tuckerbox.readers.summary import AttributeTableSummary, DatasetSummary
from tuckerbox_service import intake, openapi
from tuckerbox_service.bodies import has_body, receive_file
from tuckerbox_service.context import Shared
from tuckerbox_service.routes.parameters import IdempotencyKey, Paging
from tuckerbox_store.records import DatasetEntry, Job, Page

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])

DatasetId = Annotated[str, Path(examples=["dataset_demo"])]
_EXAMPLE = (
    "user,item,value\nann,tea,4.5\nann,cake,2.0\nbob,tea,5.0\nbob,soup,3.5\ncat,cake,1.5\ncat,soup,4.0\n"
)


class _Stored(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str | None = None
    """Null after a dry run."""
    name: str | None = None
    created_at: datetime | None = None
    bytes: int | None = None


class Dataset(_Stored, DatasetSummary):
    pass


class AttributeDataset(_Stored, AttributeTableSummary):
    pass


AnyDataset: TypeAlias = Dataset | AttributeDataset


def _described(fields: dict[str, Any]) -> AnyDataset:
    return (AttributeDataset if "features_of" in fields else Dataset).model_validate(fields)


def _stored(entry: DatasetEntry) -> AnyDataset:
    return _described(entry.summary | entry.model_dump(exclude={"summary"}))


@router.post(
    "",
    status_code=201,
    response_model=None,
    responses={
        201: {"model": AnyDataset},
        200: {"model": AnyDataset, "description": "A dry run"},
        202: {"model": Job, "description": "With `source`: the job, which will name its `dataset`"},
    },
    openapi_extra=openapi.takes(
        openapi.csv_like(_EXAMPLE), openapi.MULTIPART, openapi.OCTETS, required=False
    ),
)
async def upload_dataset(
    shared: Shared,
    request: Request,
    response: Response,
    options: Annotated[intake.DatasetOptions, Query()],
    idempotency_key: IdempotencyKey = None,
) -> AnyDataset | Job:
    """Send a table or an array as the raw body or as the multipart field `file`, or name a `source`."""
    if (source := options.source) is not None:
        if await has_body(request):
            raise InvalidInput("source: it stands for the body; send one or the other")
        job = await shared.take_in(
            lambda: intake.submit_source(shared.store, source, options, idempotency_key)
        )
        shared.store.wakeups.send()
        response.status_code, response.headers["location"] = 202, f"/v1/jobs/{job.id}"
        return job
    like = (await shared.models.get(options.like)).model.observations if options.like else None
    async with receive_file(request) as upload:
        if options.dry_run:
            reading = await shared.ingest(
                upload.path, lambda: intake.read_upload(shared.store, upload, options, like)
            )
            response.status_code = 200
            return _described(dict(reading.summary))
        entry = await shared.ingest(
            upload.path, lambda: intake.add_dataset(shared.store, upload, options, idempotency_key, like=like)
        )
    response.headers["location"] = f"/v1/datasets/{entry.id}"
    return _stored(entry)


@router.get("")
def list_datasets(shared: Shared, paging: Annotated[Paging, Query()]) -> Page[AnyDataset]:
    page = shared.store.datasets.page(paging.limit, paging.cursor)
    return Page(items=[_stored(entry) for entry in page.items], next=page.next)


@router.get("/{dataset}")
def get_dataset(shared: Shared, dataset: DatasetId) -> AnyDataset:
    return _stored(shared.store.datasets.get(dataset))


@router.delete("/{dataset}", status_code=204)
def delete_dataset(shared: Shared, dataset: str) -> None:
    """Refused while a job needs it. Models that were fitted on it go on working."""
    shared.store.datasets.delete(dataset)
