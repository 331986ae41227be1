"""Submit, follow and cancel fits."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Field

from tuckerbox.model import Model
from tuckerbox.spec import Strict
from tuckerbox_service import intake, openapi
from tuckerbox_service.bodies import read_json
from tuckerbox_service.context import Context, Shared
from tuckerbox_service.routes.parameters import IdempotencyKey, Paging
from tuckerbox_store.records import Job, Name, Page, State

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_EXAMPLE = {"dataset": "dataset_demo", "spec": {"kind": "cp", "rank": 2}, "alias": "departures"}


class SubmitOptions(Strict):
    validate_only: bool = False
    """The same as the body's field."""


class JobFilter(Paging):
    state: State | None = None
    dataset: Name | None = None
    alias: Name | None = None


class Waiting(Strict):
    wait: float = Field(0, ge=0, le=3600)
    """Answer when the job ends, or after this many seconds."""


async def _parent(shared: Context, asked: intake.JobRequest) -> Model | None:
    source = asked.update or asked.refit
    return (await shared.models.get(source)).model if source else None


def _named_job(shared: Shared, job: str) -> Job:
    return shared.store.jobs.get(job)


NamedJob = Annotated[Job, Depends(_named_job)]


@router.post(
    "",
    status_code=202,
    response_model=None,
    responses={202: {"model": Job}, 200: {"model": intake.Estimate, "description": "With `validate_only`"}},
    openapi_extra=openapi.takes(openapi.json_of(intake.JobRequest, _EXAMPLE)),
)
async def submit_job(
    shared: Shared,
    request: Request,
    response: Response,
    options: Annotated[SubmitOptions, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Job | intake.Estimate:
    """Queue a fit. Once this has answered 202, the job survives any crash."""
    asked = await read_json(request, intake.JobRequest)
    if asked.validate_only or options.validate_only:
        response.status_code = 200
        parent = await _parent(shared, asked)
        return await shared.take_in(lambda: intake.estimate_job(shared.store, asked, parent))
    # First, since the job that this key made may have erased the model that the request names.
    job = await shared.take_in(lambda: shared.store.jobs.created_by(asked.idempotency(idempotency_key)))
    if job is None:
        parent = await _parent(shared, asked)
        job = await shared.take_in(lambda: intake.submit_job(shared.store, asked, idempotency_key, parent))
    shared.store.wakeups.send()
    response.headers["location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("")
def list_jobs(shared: Shared, which: Annotated[JobFilter, Query()]) -> Page[Job]:
    return shared.store.jobs.page(**which.model_dump())


@router.get("/{job}")
async def get_job(
    shared: Shared, request: Request, found: NamedJob, waiting: Annotated[Waiting, Query()]
) -> Job:
    deadline = time.monotonic() + waiting.wait
    async for latest in shared.watcher.follow(found):
        found = latest
        if time.monotonic() >= deadline or await request.is_disconnected():
            break
    return found


@router.get("/{job}/events", response_class=EventSourceResponse)
async def job_events(shared: Shared, found: NamedJob) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events: the job as JSON, now and at each change. The stream closes when the job ends."""
    sent = None
    async for latest in shared.watcher.follow(found):
        if latest != sent:
            yield ServerSentEvent(data=(sent := latest))


@router.post("/{job}/cancel")
def cancel_job(shared: Shared, job: str) -> Job:
    return shared.store.jobs.cancel(job)


@router.delete("/{job}", status_code=204)
def delete_job(shared: Shared, job: str) -> None:
    """Forget a job that has ended. Its model stays."""
    shared.store.jobs.delete(job)
