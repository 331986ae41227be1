"""A model as one file, or as patches on the file of an ancestor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from pydantic import ValidationError

from tuckerbox.arrays import Ints
from tuckerbox.data.observations import Observations
from tuckerbox.data.roles import users_and_items
from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container
from tuckerbox.formats.dataset_file import dataset_tree, observations_from
from tuckerbox.formats.patches import patch_between, patched
from tuckerbox.formats.stored import from_tree, to_tree
from tuckerbox.formats.upgrades import FORMAT_VERSION, Tree
from tuckerbox.model import Model
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.ranker import ItemTables
from tuckerbox.report import Report


def save_model(model: Model, path: Path) -> None:
    container.write(path, "model", _tree(model))


def size_of(model: Model) -> int:
    """Of its archive, in bytes."""
    return container.size("model", _tree(model))


def save_patch(model: Model, parent: Model, path: Path, most_bytes: int) -> bool:
    """Write what differs from the parent, if it is small enough. The parent's files must be `is_current`."""
    patch = patch_between(_tree(parent), _tree(model))
    if patch is None or container.size("patch", patch) > most_bytes:
        return False
    container.write(path, "patch", patch)
    return True


def is_current(path: Path) -> bool:
    """Whether a file has today's format. A patch is on the tree as it was stored, before any upgrade."""
    return container.version_of(path) == FORMAT_VERSION


def load_model(path: Path, *patches: Path) -> Model:
    """Map the file into memory, so that processes share it. Patches, oldest first, copy what they change."""
    stored = container.read_as_stored(path, "model")
    return _model(stored._replace(tree=_patched(stored.tree, patches)).upgraded())


def patched_model(ancestor: Model, patches: Sequence[Path]) -> Model:
    """For patches that are `is_current`."""
    return _model(_patched(_tree(ancestor), patches)) if patches else ancestor


def _patched(tree: Tree, patches: Sequence[Path]) -> Tree:
    try:
        return (
            patched(tree, [container.read_as_stored(path, "patch").tree for path in patches])
            if patches
            else tree
        )
    except container.MALFORMED as error:
        raise DamagedArchive(f"its files do not fit together: {error}") from error


def _tree(model: Model) -> Tree:
    fitted = {
        "report": model.report.model_dump(mode="json"),
        "set_aside": model.set_aside,
        "predictor": to_tree(model.predictor),
        "without_context": model.without_context and to_tree(model.without_context),
        "likes": model.likes and to_tree(model.likes),
        "item_tables": model.item_tables and to_tree(model.item_tables),
    }
    return dataset_tree(model.observations) | fitted


def _model(tree: Tree) -> Model:
    try:
        cells, set_aside = observations_from(tree), tree["set_aside"]
        report = Report.model_validate(tree["report"])
        _check(_within(cells.index, cells.shape, np.int32))
        _check(_within(set_aside[None], cells.values.shape, np.int64))
        _check(cells.values.dtype == np.float64 and cells.values.shape == cells.index.shape[1:])
        second, likes = (
            _predictor(tree[name], cells) if tree.get(name) else None for name in ("without_context", "likes")
        )
        tables = from_tree(ItemTables, tree["item_tables"]) if tree.get("item_tables") else None
        _check(
            bool(tables) == bool(report.signals)
            and bool(likes) == bool(report.signals and report.signals.likes)
        )
        if tables:
            _check(tables.is_whole(cells.shape[users_and_items(cells, report.spec)[1]]))
        if events := cells.events:
            _check(_within(events.index, cells.shape, np.int32))
            _check(events.values.shape == events.times.shape == events.index.shape[1:])
        return Model(cells, _predictor(tree["predictor"], cells), report, set_aside, second, likes, tables)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        fault = "its parts do not fit together" if isinstance(error, ValidationError) else error
        raise DamagedArchive(f"the file is not a whole Tuckerbox model: {fault}") from error


def _predictor(tree: dict[str, Any], cells: Observations) -> Predictor:
    axes: dict[str, int] = {}
    predictor = from_tree(Predictor, tree, axes)
    _check(predictor.is_whole(cells.shape, axes))
    return predictor


def _within(index: Ints, shape: tuple[int, ...], dtype: DTypeLike) -> bool:
    laid_out = index.ndim == 2 and len(index) == len(shape) and index.dtype == dtype
    return laid_out and bool(index.min(initial=0) >= 0 and (index.max(axis=1, initial=-1) < shape).all())


def _check(whole: bool) -> None:
    """Kernels check no bounds, so a file from elsewhere must be shown to keep within its own arrays."""
    if not whole:
        raise ValueError("its parts do not fit together")
