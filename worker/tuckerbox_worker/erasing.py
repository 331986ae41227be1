"""In the fit process: a `forget`'s work on the other models and the datasets of its lineage."""

from dataclasses import replace

from pydantic_core import to_jsonable_python

from tuckerbox import forgetting
from tuckerbox.archive import load_model
from tuckerbox.data.modes import Mode
from tuckerbox.data.subsets import without_labels
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.progress import OnProgress
from tuckerbox_worker.messages import Erasures, Order, ToErase
from tuckerbox_worker.model_files import save_whole


def erase(order: Order, rest: ToErase, parent: Model, given: list[Mode], on_progress: OnProgress) -> Erasures:
    """`given` are the modes of the job's own dataset, with its attributes."""
    labels, modes, copies = order.forget, [*parent.modes, *given], {}
    files = [key for key, path in rest.files.items() if forgetting.file_holds(path, labels)]
    for key, chain in rest.wanted.items():
        if not set(files).isdisjoint(chain):
            model = load_model(*(rest.files[link] for link in chain))
            modes += model.modes
            try:
                copy = forgetting.forget(model, labels, on_progress, order.threads)
            except InvalidInput as error:
                raise InvalidInput(
                    f"nothing was erased, since {key}, of the same lineage, cannot be rid of them ({error})"
                ) from error
            report = copy.report.model_copy(update={"datasets": model.report.datasets})
            copies[key] = save_whole(replace(copy, report=report), order.rewritten(key))
    summaries = {
        key: forgetting.erase_from_dataset(path, order.rewritten(key), labels)
        for key, path in rest.datasets.items()
    }
    for key, path in rest.attributes.items():
        summaries[key] = forgetting.erase_from_attributes(path, order.rewritten(key), labels, modes)
    return Erasures(
        cells=len(parent.observations.values) - len(without_labels(parent.observations, labels).values),
        files=files,
        copies=copies,
        datasets={
            key: to_jsonable_python(summary) for key, summary in summaries.items() if summary is not None
        },
    )
