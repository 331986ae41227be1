"""How the fit process reads a parent and writes a model."""

from dataclasses import replace
from pathlib import Path

from tuckerbox import archive
from tuckerbox.model import Model
from tuckerbox_store.outline import outline_of
from tuckerbox_worker.messages import Order, Parent, Written

held: dict[str, Model] = {}
"""By id, the models that it has written as patches. A stream's next update then reads nothing."""


def load_parent(parent: Parent) -> Model:
    if parent.held:
        return archive.patched_model(held[parent.held], parent.files)
    return archive.load_model(*parent.files)


def save(model: Model, order: Order, parent: Model | None = None) -> Written:
    model = replace(model, report=model.report.model_copy(update={"datasets": order.datasets}))
    current = order.parent and (order.parent.held or archive.is_current(order.parent.files[0]))
    if (
        parent
        and current
        and order.patch_bytes
        and archive.save_patch(model, parent, order.output, order.patch_bytes)
    ):
        held[order.model] = model
        return Written(outline=outline_of(model), bytes=archive.size_of(model), is_patch=True)
    return save_whole(model, order.output)


def save_whole(model: Model, path: Path) -> Written:
    archive.save_model(model, path)
    return Written(outline=outline_of(model), bytes=path.stat().st_size)
