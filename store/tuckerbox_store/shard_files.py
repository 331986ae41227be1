"""The shards of the fits on a cluster. They lie in the storage, where every machine can read them."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import obstore.store

from tuckerbox_store.blobs import reaching_storage, s3_client
from tuckerbox_store.jobs import Jobs
from tuckerbox_store.records import Job
from tuckerbox_store.settings import Settings


@dataclass(frozen=True)
class ShardFiles:
    """A folder for each claim of a job, which lasts no longer than the claim."""

    url: str

    @classmethod
    def of(cls, settings: Settings) -> "ShardFiles":
        storage = settings.storage_url and settings.storage_url.get_secret_value()
        return cls(f"{(storage or (settings.data_dir.resolve() / 'files').as_uri()).rstrip('/')}/shards")

    @staticmethod
    def folder_of(job: Job) -> str:
        return f"{job.id}-{job.claims}"

    def remove_unwanted(self, jobs: Jobs) -> None:
        """Those of claims that have ended. Workers remove their own, unless they die."""
        with reaching_storage():
            folders = self._store.list_with_delimiter()["common_prefixes"]
        claimed = jobs.get_many([folder.rpartition("-")[0] for folder in folders]).values() if folders else ()
        for folder in set(folders) - {self.folder_of(job) for job in claimed if job.state == "running"}:
            self.remove(folder)

    def put(self, folder: str, name: str, source: Path) -> None:
        with reaching_storage():
            self._store.put(f"{folder}/{name}", source, chunk_size=16 * 2**20)

    def fetch(self, folder: str, name: str, target: Path) -> None:
        """Raises FileNotFoundError."""
        with reaching_storage(), target.open("wb") as file:
            file.writelines(self._store.get(f"{folder}/{name}").stream())

    def remove(self, folder: str) -> None:
        with reaching_storage(), suppress(FileNotFoundError):  # another worker was quicker
            if isinstance(store := self._store, obstore.store.LocalStore):
                shutil.rmtree(Path(store.prefix or "", folder))  # its list leaves out unfinished files
            else:
                store.delete([found["path"] for found in store.list(folder).collect()])

    @cached_property
    def _store(self) -> obstore.store.LocalStore | obstore.store.S3Store:
        if (url := urlsplit(self.url)).scheme == "s3":
            return s3_client(self.url, timedelta(hours=1), retries=3)
        (folder := Path(unquote(url.path))).mkdir(mode=0o700, exist_ok=True)
        return obstore.store.LocalStore(folder)
