"""`tuckerbox fit`, `upload`, `jobs`, `cancel` and `models`."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer
from typer import Option

from tuckerbox_client.documents import Document, without_none
from tuckerbox_client.sources import is_source
from tuckerbox_client.terminal import (
    AsJson,
    Url,
    connected,
    one_by_name,
    print_json,
    print_rows,
    tell,
    upload_options,
)

commands = typer.Typer()

Limit = Annotated[int, Option(min=1, help="The most to list, newest first.")]
Read = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="Any upload option, such as absent=implicit, or a ?QUERY of them."),
]


def _file_or_source(given: str | None) -> str | None:
    if given is None or is_source(given):
        return given
    if not Path(given).exists() or Path(given).is_dir():
        fault = "is a directory; a source is file:///folder" if Path(given).exists() else "does not exist"
        raise typer.BadParameter(f"File {given!r} {fault}.")
    return given


_FILE = typer.Argument(
    callback=_file_or_source,
    help="A table or an array; or Parquet files, as s3://bucket/prefix or file:///folder.",
)


@commands.command()
def fit(
    file: Annotated[str | None, _FILE] = None,
    alias: Annotated[str | None, Option(help="A name to point at the model.")] = None,
    value: Annotated[str | None, Option(help="The value column.")] = None,
    modes: Annotated[str | None, Option(help="The mode columns, comma-separated.")] = None,
    timestamp: Annotated[str | None, Option(help="The column that says when each event happened.")] = None,
    features: Annotated[
        list[str] | None,
        Option(metavar="MODE=FILE", help="Attributes, keyed by the column MODE, or a dataset's id."),
    ] = None,
    read: Read = None,
    kind: Annotated[str | None, Option(help="Such as cp or bayesian_tucker. [default: auto]")] = None,
    rank: Annotated[str | None, Option(help="A number, or one per mode as 4,4,2. [default: auto]")] = None,
    time: Annotated[str | None, Option(metavar="MODE", help="The mode that is time.")] = None,
    spec: Annotated[str, Option(metavar="JSON", help="Any other fields of the spec.")] = "{}",
    update: Annotated[str | None, Option(metavar="MODEL", help="Add the file's rows to this model.")] = None,
    refit: Annotated[
        str | None, Option(metavar="MODEL", help="Fit afresh on all that this model holds.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="With --refit: only the rows from then on.")
    ] = None,
    wait: Annotated[bool, Option(help="With --no-wait, print the job's id and return.")] = True,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Upload a file and fit a model to it. Ctrl-C cancels the fit."""
    options = upload_options(read)
    options |= without_none({"value": value, "modes": modes, "timestamp": timestamp})
    fields, tables = _spec(spec, kind, rank, time), one_by_name(features)
    if file is None and (options or not (refit or (update and tables))):
        raise typer.BadParameter("give a FILE; only --refit, and --update with --features, do without one")
    if (parent := update or refit) and not is_source(file):
        options.setdefault("like", parent)
    with connected(url, _patience(file)) as client:
        if dataset := client.upload(file, **options) if file else None:
            if options.get("dry_run") and dataset["id"] is None:
                return print_json(dataset)
            _tell_reading(dataset)
        with client.discarded_if_refused(dataset, options), client.uploaded_features(tables) as ids:
            job = client.submit(
                dataset, fields or None, alias=alias, update=update, refit=refit, since=since, features=ids
            )
        if not wait:
            return print_json(job.describe()) if as_json else typer.echo(job.id)
    with connected(url, retry_seconds=120) as client:  # the job outlives a restart of the service
        return _print_model(client.job(job.id).wait(cancel_on_interrupt=True).describe(), as_json)


@commands.command()
def upload(
    file: Annotated[str, _FILE],
    read: Read = None,
    wait: Annotated[bool, Option(help="With --no-wait, print the id of a source's job and return.")] = True,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Store a file and print its id, as for attributes that need options of their own."""
    options = upload_options(read)
    with connected(url, _patience(file)) as client:
        if is_source(file) and not wait:
            job = client.submit_source(file, **options)
            return print_json(job.describe()) if as_json else typer.echo(job.id)
        dataset = client.upload(file, **options)
    if as_json or not dataset["id"]:
        return print_json(dataset)
    _tell_reading(dataset)
    return typer.echo(dataset["id"])


@commands.command()
def jobs(
    state: Annotated[str | None, Option(help="queued, running, succeeded, failed or canceled.")] = None,
    limit: Limit = 20,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the jobs."""
    with connected(url) as client:
        found = list(islice(client.jobs(state=state), limit))
    print_rows(found if as_json else [_job_row(job) for job in found], as_json)


@commands.command()
def cancel(
    job: Annotated[str, typer.Argument(help="A job's id.")], url: Url = None, as_json: AsJson = False
) -> None:
    """Stop a job."""
    with connected(url) as client:
        found = client.job(job).cancel()
    return print_json(found) if as_json else print_rows([_job_row(found)], False)


@commands.command()
def models(
    model: Annotated[str | None, typer.Argument(help="Describe this id or alias.")] = None,
    limit: Limit = 20,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the models, or describe one."""
    with connected(url) as client:
        if model:
            return _print_model(client.model(model).describe(), as_json)
        found = list(islice(client.models(), limit))
    return print_rows(found if as_json else [_model_row(each) for each in found], as_json)


def _patience(file: str | None) -> float:
    """A source's job outlives a restart of the service."""
    return 120 if is_source(file) else 3


def _spec(text: str, kind: str | None, rank: str | None, time: str | None) -> Document:
    try:
        fields = {**orjson.loads(text)}
        timing = time and {**fields.get("time", {}), "mode": time}
    except (ValueError, TypeError) as error:
        raise typer.BadParameter(f"--spec must be a JSON object: {error}") from None
    ranks: Any = rank and [int(each) if each.isdecimal() else each for each in rank.split(",")]
    return fields | without_none(
        {"kind": kind, "rank": ranks[0] if ranks and len(ranks) == 1 else ranks, "time": timing}
    )


def _tell_reading(dataset: Document) -> None:
    read_as, unused = dataset["read_as"], dataset["ignored_columns"]
    roles = [
        f"{name}={read_as[name]}" for name in ("value", "values", "count", "timestamp") if name in read_as
    ]
    roles += [f"without {', '.join(unused)}"] if unused else []
    tell(
        f"Read {dataset['observed']:,} values: {_shape(dataset)}"
        + (f" ({'; '.join(roles)})" if roles else "")
    )
    for cell in dataset.get("cells", [])[:3]:
        tell("  " + " ".join(f"{name}={label}" for name, label in cell.items()))
    for note in dataset["notes"]:
        tell(note)


def _shape(described: Document) -> str:
    return " x ".join(f"{mode['size']:,} {mode['name']}" for mode in described["modes"])


def _created(record: Document) -> Document:
    return {"created (UTC)": record["created_at"][:19].replace("T", " ")}


def _job_row(job: Document) -> Document:
    row = {"job": job["id"], "state": job["state"], "done": f"{job['progress']['fraction']:.0%}"}
    row |= _created(job) | {"source": job.get("source"), "dataset": job.get("source") and job["dataset"]}
    return row | {name: job.get(name) for name in ("alias", "model", "error", "alias_conflict")}


def _model_row(model: Document) -> Document:
    row = {"model": model["id"], "aliases": model["aliases"], "kind": model["spec"]["kind"]}
    return row | {"rank": model["spec"]["rank"], "shape": _shape(model)} | _created(model)


def _print_model(model: Document, as_json: bool) -> None:
    if as_json:
        return print_json(model)
    print_rows([_model_row(model)], False)
    if validation := model["validation"]:
        typer.echo()
        parts = validation["slices"] or {"": validation}
        names = ("cells", "rmse", "baseline_rmse", "log_loss", "baseline_log_loss")
        print_rows([{"slice": label} | {n: part[n] for n in names} for label, part in parts.items()], False)
    return None
