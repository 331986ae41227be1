"""An attempt at a job with `source`, which makes a dataset and no model."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import structlog

from tuckerbox.progress import Progress
from tuckerbox.readers.options import ReadOptions
from tuckerbox_store.records import new_id
from tuckerbox_store.sources.bucket import SourceBucket, SourceFailed
from tuckerbox_store.sources.folder import parts_in_folder
from tuckerbox_store.sources.parts import Part, in_order
from tuckerbox_worker.job_attempts import JobAttempt
from tuckerbox_worker.messages import Fault, Faulted, Order, Result, ToRead

log = structlog.get_logger()

DOWNLOADS_AT_ONCE = 8
FETCHING_SHARE = 0.2  # of the progress bar


class SourceAttempt(JobAttempt):
    work = "reading the source"
    for_less_memory = "leave out a column with many labels"
    for_less_time = "read fewer files at a time"

    def order(self, folder: Path, held: Collection[str]) -> Order:
        settings, sources = self.store.settings, self.store.sources
        place = sources.check(cast(str, self.job.source))  # again: the list or a link may have changed
        self.progress = Progress(stage="listing")
        if place.bucket:
            files = self._fetched(SourceBucket(place), folder)
        else:
            parts = self._listed(parts_in_folder(Path(place.path), sources))
            files = {part.name: Path(part.location) for part in parts}
        options = {name: given for name, given in (self.job.options or {}).items() if name != "name"}
        to_read = ToRead(
            files=files,
            options=ReadOptions.model_validate(options),
            limits=settings.max_upload,
            most_rows=settings.max_source_rows,
            done=self.progress.fraction,
        )
        return Order(folder=folder, dataset=None, spec=None, threads=settings.fit_threads, to_read=to_read)

    def deliver(self, order: Order, result: Result) -> None:
        key, summary = new_id("dataset"), cast(dict[str, Any], result.summary)
        size = order.output.stat().st_size
        self.progress = self.progress.model_copy(update={"stage": "storing"})
        with self.store.files.storing(key, order.output):
            if self.insist(lambda: self.store.publisher.add_dataset(self.job, self.done, key, size, summary)):
                log.info("job succeeded", dataset=key)
            else:
                log.info("result not published: the job has moved on")

    def _listed(self, found: Iterator[Part]) -> list[Part]:
        def heeding(part: Part) -> Part:
            self.heed_interruption()
            return part

        return in_order(map(heeding, found), self.store.settings)

    def _fetched(self, bucket: SourceBucket, folder: Path) -> dict[str, Path]:
        """The fit process sees only local files. They are numbered, since a key may be no safe path."""
        try:
            parts = self._listed(bucket.parts())
            fetched, total = [0] * len(parts), sum(part.bytes for part in parts)

            def fetch(number: int) -> Path:
                with (path := folder / f"part{number}").open("wb") as file:
                    for block in bucket.content(parts[number]):
                        self.heed_interruption()
                        fetched[number] += file.write(block)
                        share = min(sum(fetched) / total, 1)
                        self.progress = Progress(fraction=FETCHING_SHARE * share, stage="fetching")
                return path

            with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
                paths = pool.map(fetch, range(len(parts)))
                return {part.name: path for part, path in zip(parts, paths, strict=True)}
        except SourceFailed as error:
            raise Faulted(Fault(cause=str(error), retry=True)) from error
