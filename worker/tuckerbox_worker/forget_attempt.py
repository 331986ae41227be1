"""An attempt at a job with `forget`, which also takes the labels out of all else that its lineage holds."""

from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import structlog

from tuckerbox_store.erasure import Erasure, Findings, Rewritten
from tuckerbox_store.lineage import Lineage
from tuckerbox_store.records import new_id
from tuckerbox_store.redaction import HasLabel
from tuckerbox_worker.fit_process import FitProcess
from tuckerbox_worker.job_attempts import JobAttempt
from tuckerbox_worker.messages import Erasures, Order, Result, ToErase, Written

log = structlog.get_logger()


class ForgetAttempt(JobAttempt):
    _lineage: Lineage

    def carry_out(self, process: FitProcess) -> None:
        if self.job.forget:
            process.keep(())
            super().carry_out(process)
        # By now its own scratch files are gone too.
        if self.insist(lambda: self.store.jobs.get(self.job.id)).erased and self.insist(
            lambda: Erasure(self.store, self.job).finish(self.done)
        ):
            log.info("job succeeded")

    def order(self, folder: Path, held: Collection[str]) -> Order:
        store, job, order = self.store, self.job, super().order(folder, held)
        lineage = self._lineage = Erasure(store, job).survey()
        order.forget, order.patch_bytes, order.share_from_cells = job.forget or {}, 0, None
        only_forgets = not (job.refit or job.datasets())  # then its own model is its parent's copy
        files = {key: store.files.fetch(entry.key, folder) for key, entry in lineage.datasets.items()}
        tables = {key for key, entry in lineage.datasets.items() if entry.holds_attributes}
        order.to_erase = ToErase(
            files={key: store.files.fetch(key, folder) for key in lineage.bases},
            wanted={
                key: store.models.chain(key)
                for key in lineage.wanted
                if key != job.parent or not only_forgets
            },
            datasets={key: files[key] for key in files.keys() - tables},
            attributes={key: files[key] for key in tables},
        )
        return order

    def deliver(self, order: Order, result: Result) -> None:
        found, erasure = cast(Erasures, result.erasures), Erasure(self.store, self.job)
        with ExitStack() as stored:
            model = stored.enter_context(
                self.storing(order.model, order.output, cast(Written, result.written))
            )
            copies = {
                key: stored.enter_context(self.storing(new_id("model"), order.rewritten(key), written))
                for key, written in found.copies.items()
            }
            datasets: dict[str, Rewritten | None] = dict.fromkeys(found.datasets)
            for key, summary in found.datasets.items():
                if summary:
                    new = datasets[key] = Rewritten(
                        new_id("dataset"), order.rewritten(key).stat().st_size, summary
                    )
                    stored.enter_context(self.store.files.storing(new.key, order.rewritten(key)))
            findings = Findings(found.cells, found.files, copies, datasets)
            self.insist(lambda: erasure.publish(self._lineage, model, findings, _has_label(order.forget)))


def _has_label(labels: dict[str, list[Any]]) -> HasLabel:
    from tuckerbox.data.labels import meaning  # loads Arrow, which a worker otherwise does without

    meanings = {mode: set(map(meaning, some)) for mode, some in labels.items()}
    return lambda row: any(meaning(row.get(mode)) in some for mode, some in meanings.items())
