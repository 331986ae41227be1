"""Datasets, jobs, models and aliases of one service."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, cast, get_args

from tuckerbox.arguments import as_list, as_options, check_fit_arguments, library_of
from tuckerbox_client import DEFAULT_URL
from tuckerbox_client.connection import Connection, log, segment
from tuckerbox_client.documents import Document
from tuckerbox_client.errors import ApiError, ClientError
from tuckerbox_client.job import Job
from tuckerbox_client.model import Frames, Model
from tuckerbox_client.sources import is_source
from tuckerbox_client.uploads import append, id_of, is_stored, upload

_POLL_SECONDS = 0.1


class Client:
    """One may be shared between threads. `url` and `key` default to TUCKERBOX_URL and TUCKERBOX_API_KEY.

    `frames` is the kind of table that answers come as. By default it is that of the data that was fitted,
    else the first installed of pandas, polars and pyarrow.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        frames: Frames | None = None,
        timeout: float = 600,
        retry_seconds: float = 30,
    ) -> None:
        if frames not in (None, *get_args(Frames)):
            raise ValueError(f"frames must be one of {get_args(Frames)}, not {frames!r}")
        url = url or os.environ.get("TUCKERBOX_URL") or DEFAULT_URL
        self._connection = Connection(url, key or os.environ.get("TUCKERBOX_API_KEY"), timeout, retry_seconds)
        self._frames = frames

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def fit(
        self,
        data: Any = None,
        spec: Mapping[str, Any] | None = None,
        *,
        alias: str | None = None,
        update: str | Model | None = None,
        refit: str | Model | None = None,
        since: Any = None,
        forget: Mapping[str, Any] | None = None,
        features: Mapping[str, Any] | None = None,
        progress: bool | None = None,
        **options: Any,
    ) -> Model:
        """Upload, submit and wait. `options` say how to read the data. Ctrl-C cancels the job.

        `features` has a table of attributes by mode. With `refit`, and with an `update` that has
        `features` or `forget`, `data` may be None.
        """
        check_fit_arguments(spec, options)
        has_cells = data is not None or "source" in options
        if (parent := update or refit) and data is not None and not is_source(data):
            options.setdefault("like", _name(parent))
        dataset = self.upload(data, progress=progress, **options) if has_cells else None
        for note in dataset["notes"] if dataset else ():
            log.warning("%s", note)
        with self.discarded_if_refused(dataset, options), self.uploaded_features(features or {}) as tables:
            job = self.submit(
                dataset,
                spec,
                alias=alias,
                update=update,
                refit=refit,
                since=since,
                forget=forget,
                features=tables,
            )
        model = job.wait(progress=progress, cancel_on_interrupt=True)
        library = library_of(data)
        own = cast(Frames, library) if library in get_args(Frames) else None
        return Model(self._connection, model.name, self._frames or own)

    def upload(
        self,
        data: Any = None,
        *,
        idempotency_key: str | None = None,
        progress: bool | None = None,
        **options: Any,
    ) -> Document:
        """Store a frame, an array or the file at a path. Returns its `id` and how it was read.

        The service reads an `s3://` or `file://` URL, as `data` or `source`, in a job that this waits for.
        """
        if source := data if is_source(data) else data is None and options.pop("source", None):
            job = self.submit_source(source, idempotency_key=idempotency_key, **options)
            return job.dataset(progress=progress, cancel_on_interrupt=True)
        return upload(self._connection, data, options, idempotency_key)

    def submit_source(self, source: str, *, idempotency_key: str | None = None, **options: Any) -> Job:
        """Queue the reading of the Parquet files under a URL. The job's `dataset()` waits for the result."""
        params = as_options(options | {"source": source})
        return self.job(self._connection.create("datasets", idempotency_key, params=params)["id"])

    def submit(
        self,
        dataset: str | Document | None = None,
        spec: Mapping[str, Any] | None = None,
        *,
        alias: str | None = None,
        update: str | Model | None = None,
        refit: str | Model | None = None,
        since: Any = None,
        forget: Mapping[str, Any] | None = None,
        features: Mapping[str, str | Document] | None = None,
        webhook: str | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Queue a fit of a dataset, given by its id or as `upload` returned it. So are `features`."""
        order = {
            "dataset": dataset and id_of(dataset),
            "features": {mode: id_of(table) for mode, table in features.items()} if features else None,
            "spec": None if spec is None or not (spec or refit) else dict(spec),
            "alias": alias,
            "update": update and _name(update),
            "refit": refit and _name(refit),
            "since": since,
            "forget": {mode: as_list(labels) for mode, labels in forget.items()} if forget else None,
            "webhook": webhook,
        }
        return self.job(self._connection.create("jobs", idempotency_key, json=order)["id"])

    def forget(self, model: str | Model, labels: Mapping[str, Any]) -> Document:
        """Erase labels, by mode, from a model or an alias and all that its lineage has stored.

        Waits, and returns the job: its `model`, and what it `erased`.
        """
        job = self.submit(update=model, forget=labels)
        job.wait()
        return job.describe()

    def observe(
        self,
        alias: str,
        rows: Any,
        *,
        wait: bool = False,
        value: str | None = None,
        timestamp: str | None = None,
        idempotency_key: str | None = None,
    ) -> Document:
        """Append a list of cells, a frame or a file to an alias. With `wait`, until its model holds them."""
        path, options = f"aliases/{segment(alias)}/observations", {"value": value, "timestamp": timestamp}
        rejected = self.alias(alias)["rejected"] if wait else 0
        accepted = append(self._connection, path, rows, options, idempotency_key)
        while wait and (now := self.alias(alias))["absorbed"] < accepted["appended"]:
            if now["error"]:
                raise ClientError(f"the rows are stored, but {alias!r} cannot absorb them: {now['error']}")
            time.sleep(_POLL_SECONDS)
        if wait and now["rejected"] > rejected:
            log.warning("%r has rejected rows: %s", alias, next(self.rejected(alias))["error"])
        return accepted

    def alias(self, name: str) -> Document:
        """Its `model` and `previous`, and how many appended rows are `pending` or `rejected`."""
        return self._connection.document("GET", f"aliases/{segment(name)}")

    def rejected(self, alias: str) -> Iterator[Document]:
        """The appended requests that its model could not take, newest first: their `cells` and `error`."""
        return self._connection.listing(f"aliases/{segment(alias)}/observations/rejected")

    def delete_rejected(self, alias: str) -> None:
        self._connection.send("DELETE", f"aliases/{segment(alias)}/observations/rejected")

    @contextmanager
    def uploaded_features(self, features: Mapping[str, Any]) -> Iterator[dict[str, str]]:
        """Each table's id. One that is not stored yet is keyed by the column with its mode's name."""
        with ExitStack() as uploads:
            ids = {}
            for mode, table in features.items():
                if not is_stored(table):
                    table = self.upload(table, features_of=mode)
                    uploads.enter_context(self.discarded_if_refused(table, {}))
                ids[mode] = id_of(table)
            yield ids

    @contextmanager
    def discarded_if_refused(self, dataset: Document | None, options: Mapping[str, Any]) -> Iterator[None]:
        """Nobody would learn the dataset's id. One with the caller's own key may be older, and stays."""
        try:
            yield
        except (ApiError, OSError):  # a table of attributes may be missing, too
            if dataset and dataset["id"] and not options.get("idempotency_key"):
                with suppress(ClientError):
                    self.delete_dataset(dataset["id"])
            raise

    def job(self, id: str) -> Job:
        return Job(self._connection, id, self._frames)

    def model(self, name: str) -> Model:
        """A model by its id or an alias. Nothing is sent until the first query."""
        return Model(self._connection, name, self._frames)

    def import_model(self, path: str | os.PathLike[str]) -> Model:
        return self.model(self._connection.upload("models", Path(path))["id"])

    def set_alias(self, name: str, model: str | Model, *, if_at: str | Model | None = None) -> Document:
        """Point an alias at a model; with `if_at`, only if it now points at that id."""
        headers = {"if-match": f'"{_name(if_at)}"'} if if_at else {}
        return self._connection.document(
            "PUT", f"aliases/{segment(name)}", json={"model": _name(model)}, headers=headers, repeatable=False
        )

    def datasets(self) -> Iterator[Document]:
        return self._connection.listing("datasets")

    def jobs(
        self, *, state: str | None = None, dataset: str | None = None, alias: str | None = None
    ) -> Iterator[Document]:
        return self._connection.listing("jobs", state=state, dataset=dataset, alias=alias)

    def models(self) -> Iterator[Document]:
        return self._connection.listing("models")

    def aliases(self) -> Iterator[Document]:
        return self._connection.listing("aliases")

    def delete_dataset(self, id: str) -> None:
        self._delete("datasets", id)

    def delete_job(self, id: str) -> None:
        self._delete("jobs", id)

    def delete_model(self, model: str | Model) -> None:
        self._delete("models", _name(model))

    def delete_alias(self, name: str) -> None:
        self._delete("aliases", name)

    def create_key(self, project: str, scope: str) -> Document:
        """For the operator. `scope` is `write`, `read` or `query`. The `key` is shown this once."""
        return self._connection.document(
            "POST", "keys", json={"project": project, "scope": scope}, repeatable=False
        )

    def keys(self, *, project: str | None = None) -> Iterator[Document]:
        return self._connection.listing("keys", project=project)

    def revoke_key(self, id: str) -> None:
        self._delete("keys", id)

    def _delete(self, kind: str, name: str) -> None:
        self._connection.send("DELETE", f"{kind}/{segment(name)}", repeatable=False)


def _name(model: str | Model) -> str:
    return model if isinstance(model, str) else model.name
