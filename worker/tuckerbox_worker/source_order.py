"""In the fit process: a source's files as a dataset."""

import json

from tuckerbox import parallel, spill
from tuckerbox.progress import OnProgress, Progress
from tuckerbox_worker.messages import Order, Result, ToRead

_WRITTEN_FROM = 0.95


def read(order: Order, source: ToRead, on_progress: OnProgress) -> Result:
    from tuckerbox.readers.source import read_source  # a fit does without the readers

    def report(stage: str, share: float) -> None:
        on_progress(Progress(fraction=source.done + (_WRITTEN_FROM - source.done) * share, stage=stage))

    with spill.into(order.folder), parallel.threads(order.threads):
        reading = read_source(source.files, source.options, source.limits, source.most_rows, report)
    report("storing", 1)
    reading.save(order.output)
    return Result(summary=json.loads(reading.summary.model_dump_json()))
