"""Checks and stores what callers send. These calls block, so routes run them on a thread."""

import hashlib
import json
from typing import Annotated, Any, cast

import structlog
from pydantic import ByteSize, Field, field_validator

from tuckerbox import spill
from tuckerbox.archive import load_model
from tuckerbox.data.attributes import no_cells, with_attributes
from tuckerbox.data.conforming import conformed
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.data.subsets import what_is_left
from tuckerbox.errors import DamagedArchive, InvalidInput
from tuckerbox.evaluation.matching import Matched
from tuckerbox.formats.attribute_file import load_attribute_table
from tuckerbox.formats.dataset_file import load_observations
from tuckerbox.model import Model
from tuckerbox.planning import sharding
from tuckerbox.planning.plan import Plan, plan_fit
from tuckerbox.planning.update import plan_update
from tuckerbox.readers import read
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.summary import AttributeReading, Reading
from tuckerbox.refitting import refit_of
from tuckerbox.soundness import check_model
from tuckerbox.spec import AnySpec, AutoSpec, Spec, Strict, parse_spec
from tuckerbox_service.bodies import Upload
from tuckerbox_service.errand import current_errand
from tuckerbox_store.outline import outline_of
from tuckerbox_store.records import (
    DatasetEntry,
    Idempotency,
    Job,
    JobOrder,
    JsonLabel,
    ModelEntry,
    Name,
    Record,
)
from tuckerbox_store.settings import Settings
from tuckerbox_store.store import Store

log = structlog.get_logger()


class UploadOptions(ReadOptions):
    name: str | None = Field(None, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")
    """A name to show in lists. By default the file's."""
    dry_run: bool = False
    """Show how the file would be read, and store nothing."""


class DatasetOptions(UploadOptions):
    source: str | None = Field(None, max_length=2000)
    """Instead of a body: `s3://bucket/prefix` or `file:///folder`, under a prefix that the operator lists. A
    job reads the Parquet files there."""
    like: Name | None = None
    """A model or alias whose later file this is. Its columns get the roles that they have there."""


class JobRequest(Strict):
    dataset: Name | None = None
    """The cells. A `refit` does without, and so does an `update` with `features` or `forget`."""
    features: dict[str, Name] | None = None
    """By mode, a dataset that was uploaded with `features_of`. With `update`, it adds or replaces."""
    spec: Spec | None = None
    """How to fit. By default Tuckerbox chooses."""
    alias: Name | None = None
    """Point this alias at the model when the job succeeds."""
    update: Name | None = None
    """A model or alias to continue with the dataset's rows. Give the same `alias` to move it along."""
    refit: Name | None = None
    """A model or alias to fit afresh on all the rows that it holds. By default with the spec last given."""
    since: Annotated[str, Field(max_length=100)] | int | float | None = None
    """With `refit`: keep only the rows from this time on, by their `timestamp` or the time mode."""
    forget: dict[str, list[JsonLabel]] | None = None
    """With `update` or `refit`: by mode, labels to erase from the model and all its lineage has stored."""
    webhook: str | None = Field(None, max_length=2000)
    """A URL to POST the job to when it ends."""
    validate_only: bool = False
    """Run the checks and show the estimate, but queue nothing."""

    @field_validator("spec", mode="before")
    @classmethod
    def _in_the_engines_words(cls, given: Any) -> Any:
        return parse_spec(given) if isinstance(given, dict) else given

    def order(self) -> JobOrder:
        spec = self.spec and self.spec.model_dump(mode="json", exclude_unset=True)
        forget = {mode: labels for mode, labels in (self.forget or {}).items() if labels}
        fields = {"spec": spec, "features": self.features or None, "forget": forget or None}
        return JobOrder(**dict(self) | fields)

    def idempotency(self, key: str | None) -> Idempotency | None:
        # Keys from before there were these fields must still find their jobs.
        later, order = ("features", "refit", "since", "forget"), self.order().model_dump()
        order = {name: field for name, field in order.items() if field is not None or name not in later}
        asked = json.dumps([order, self.webhook], sort_keys=True)
        return Idempotency(key, hashlib.sha256(asked.encode()).hexdigest()) if key else None


class Estimate(Record):
    spec: dict[str, Any]
    """With what can be decided before the fit filled in."""
    memory_bytes: int
    memory_limit_bytes: int
    on_cluster: bool = False
    """Whether its sweeps run there. The memory is then that of the fit process alone."""
    held: int = 0
    """Of the dataset's cells, those for which the model of an `update` or a `refit` has a value already."""


def read_upload(
    store: Store, upload: Upload, options: UploadOptions, like: Observations | None = None
) -> Reading | AttributeReading:
    limits = store.settings.max_upload
    return read(
        upload.path,
        options,
        content_type=upload.content_type,
        filename=upload.filename,
        limits=limits,
        like=like,
    )


def add_dataset(
    store: Store,
    upload: Upload,
    options: UploadOptions,
    key: str | None = None,
    dataset_id: str = "",
    like: Observations | None = None,
) -> DatasetEntry:
    request = upload.idempotency(key, options.model_dump_json(exclude_defaults=True))
    if earlier := store.datasets.created_by(request):
        return earlier
    reading = read_upload(store, upload, options, like)
    name = options.name or "".join(filter(str.isprintable, upload.filename or ""))[:200] or None
    with store.scratch.folder() as folder:
        reading.save(folder / "dataset")
        summary = json.loads(reading.summary.model_dump_json())
        return store.datasets.add(folder / "dataset", request, dataset_id, name=name, summary=summary)


def submit_source(store: Store, source: str, options: DatasetOptions, key: str | None) -> Job:
    given = options.model_dump(mode="json", exclude_defaults=True, exclude={"source"})
    digest = hashlib.sha256(json.dumps([source, given], sort_keys=True).encode()).hexdigest()
    request = Idempotency(key, digest) if key else None
    if earlier := store.jobs.created_by(request):
        return earlier
    store.sources.check(source)
    if options.dry_run:
        raise InvalidInput("dry_run: it is for uploads; to try options, name one file in `source`")
    if options.like:
        raise InvalidInput("like: it is for uploads; with `source`, set `modes` and `value`")
    if options.format not in (None, "parquet") or options.member:
        raise InvalidInput("source: it holds plain Parquet files, so leave out `format` and `member`")
    options.check_fit("parquet")
    job = store.jobs.submit_source(source, given, request)
    log.info("job queued", job=job.id, source=source)
    return job


def import_model(store: Store, upload: Upload, key: str | None) -> ModelEntry:
    try:
        check_model(model := load_model(upload.path))
    except DamagedArchive as error:
        raise InvalidInput(f"{error}; send the file that GET /v1/models/{{model}}/export gave") from error
    return store.models.add(
        upload.path, upload.idempotency(key), datasets=model.report.datasets, outline=outline_of(model)
    )


def submit_job(store: Store, asked: JobRequest, key: str | None = None, parent: Model | None = None) -> Job:
    request = asked.idempotency(key)
    if earlier := store.jobs.created_by(request):
        return earlier
    check_job(store, asked, parent)
    job = store.jobs.submit(asked.order(), asked.webhook, request)
    log.info("job queued", job=job.id, dataset=job.dataset)
    return job


def estimate_job(store: Store, asked: JobRequest, parent: Model | None) -> Estimate:
    estimate = check_job(store, asked, parent)
    if not (parent and asked.dataset):
        return estimate
    with store.scratch.downloads() as folder:
        cells = conformed(store.datasets.load(asked.dataset, load_observations, folder), parent.observations)
    return estimate.model_copy(update={"held": Matched.of(parent, cells, "the model").counts["held"]})


def check_job(store: Store, asked: JobRequest, parent: Model | None = None) -> Estimate:
    """Refuse whatever can be known to be wrong before the fit. `parent` is what `update` or `refit` names."""
    if asked.update and asked.spec:
        raise InvalidInput("spec: an update keeps its parent's spec; for another, send `refit` for `update`")
    if asked.update and asked.refit:
        raise InvalidInput("refit: a job is an `update` or a `refit`; leave one of them out")
    if asked.since is not None and not asked.refit:
        raise InvalidInput("since: it is the window of a `refit`; name the model there")
    if asked.forget and not (asked.update or asked.refit):
        raise InvalidInput("forget: name the model or alias in `update` or `refit`")
    if asked.webhook is not None:
        store.webhooks.check(asked.webhook)
    store.jobs.check(asked.order())
    planned = _plan(store, asked.order(), asked.spec, parent)
    settings = store.settings
    clustered = bool(settings.cluster_url) and sharding.is_sharded(planned, settings.cluster_cells)
    needed = ByteSize(sharding.memory_bytes(planned) if clustered else planned.memory_bytes)
    if needed > (limit := settings.max_job_memory):
        raise InvalidInput(
            f"spec: the fit needs about {needed.human_readable()} of memory and a job may use "
            f"{limit.human_readable()}; lower the rank, or raise TUCKERBOX_MAX_JOB_MEMORY"
            + ("" if clustered else _on_a_cluster(planned, settings))
        )
    spec = planned.spec.model_dump(mode="json")
    return Estimate(spec=spec, memory_bytes=needed, memory_limit_bytes=limit, on_cluster=clustered)


def _on_a_cluster(plan: Plan, settings: Settings) -> str:
    """What it would take, if a cluster would help."""
    if sharding.memory_bytes(plan) > settings.max_job_memory:
        return ""
    if obstacle := sharding.obstacle(plan):
        return f"; {obstacle}" if settings.cluster_url else ""
    return f"; or {'lower TUCKERBOX_CLUSTER_CELLS' if settings.cluster_url else 'set TUCKERBOX_CLUSTER_URL'}"


def _planning_bytes(cells: Observations, parent: Model | None) -> int:
    """At the peak of screening the values, or of merging them with the parent's."""

    def rows(some: Observations) -> int:
        count = len(some.values) + (len(some.events.times) if some.events else 0)
        return min(count, 4 * spill.PIECE) if spill.folder.get() else count

    return 60 * rows(parent.observations) + 170 * rows(cells) if parent else 60 * rows(cells)


def _plan(store: Store, order: JobOrder, spec: AnySpec | None, parent: Model | None) -> Plan:
    with store.scratch.downloads() as folder:
        if order.dataset:
            cells = store.datasets.load(order.dataset, load_observations, folder)
        else:
            cells = no_cells(cast(Model, parent).observations)
        features = order.features or {}
        tables = {key: store.datasets.load(key, load_attribute_table, folder) for key in {*features.values()}}
    if errand := current_errand.get(None):  # the demo has none
        errand.reserve_guess(
            _planning_bytes(cells, parent) + 2 * sum(t.columns.nbytes for t in tables.values())
        )
    cells = with_attributes(cells, {mode: tables[key] for mode, key in features.items()})
    if parent is None:
        return plan_fit(cells, spec or AutoSpec())
    forget = order.forget or {}
    for name in forget:
        mode_number(parent.modes, name, "forget")
    if order.refit:
        if spec is None and (asked := store.aliases.entry(order.refit).asked) is not None:
            spec = parse_spec(asked)
        cells, narrowed = refit_of(parent, cells if order.datasets() else None, order.since, forget, spec)
        as_sent = order.spec is not None and order.since is None and not forget  # so that its faults show
        return plan_fit(cells, spec if spec and as_sent else narrowed)
    what_is_left(parent.observations, forget)
    return plan_update(parent, cells).plan
