"""Erasing labels: from a model, from a dataset's file, and finding the files that hold them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuckerbox import fitting
from tuckerbox.arrays import UNKNOWN
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.conforming import restored
from tuckerbox.data.modes import Mode
from tuckerbox.data.subsets import Labels, among, what_is_left, without_keys, without_labels
from tuckerbox.formats import container
from tuckerbox.formats.attribute_file import load_attribute_table, save_attribute_table
from tuckerbox.formats.dataset_file import load_observations, save_observations
from tuckerbox.formats.patches import own_arrays
from tuckerbox.model import Model
from tuckerbox.progress import OnProgress
from tuckerbox.readers.finish import describe_cells
from tuckerbox.readers.table.to_attributes import describe_table


def forget(
    model: Model, labels: Labels, on_progress: OnProgress | None = None, threads: int | None = None
) -> Model:
    """A model of the other cells alone. The same one, if it has none of the labels."""
    if not (labels and holds(model.modes, labels)):
        return model
    cells = what_is_left(replace(model.observations, modes=model.modes), labels)
    return fitting.relearn(model, cells, on_progress, threads)


def holds(modes: tuple[Mode, ...], labels: Labels) -> bool:
    return any(
        among(keyed, labels.get(mode.name, ())).any()
        for mode in modes
        for keyed in ([mode, mode.attributes.keys] if mode.attributes else [mode])
    )


def file_holds(path: Path, labels: Labels) -> bool:
    """For a model's file, or a patch, which holds only the labels that it adds."""
    tree, kind, _ = container.read_as_stored(path, "model", "patch")
    header, arrays = (tree["header"], own_arrays(tree)) if kind == "patch" else container.flattened(tree)
    zone = (header["report"]["spec"].get("time") or {}).get("timezone")
    return any(
        among(Mode(name, arrays[key], header["date_formats"][number], timezone=zone), labels[name]).any()
        for number, name in enumerate(header["modes"])
        for key in (f"labels/{number}", f"attributes/{number}/keys")
        if name in labels and key in arrays
    )


def erase_from_dataset(source: Path, target: Path, labels: Labels) -> dict[str, Any] | None:
    """The fields of its summary that change. None if it holds none of them, and empty if nothing is left."""
    cells = restored(load_observations(source), labels)
    if not holds(cells.modes, labels):
        return None
    if not len((left := without_labels(cells, labels)).values):
        return {}
    save_observations(left, target)
    return describe_cells(left)


def erase_from_attributes(
    source: Path, target: Path, labels: Labels, modes: Sequence[Mode]
) -> dict[str, Any] | None:
    """The same for a table of attributes, which was given for some of these modes."""
    table = load_attribute_table(source)
    given = [mode for mode in modes if mode.attributes and _has_all_of(mode.attributes, table)]
    named = [mode for mode in given if mode.attributes and mode.attributes.keys.name == table.keys.name]
    keys = [label for mode in named or given for label in labels.get(mode.name, ())]
    if not among(table.keys, keys).any():
        return None
    if not (left := without_keys(table, keys)):
        return {}
    save_attribute_table(left, target)
    return describe_table(left)


def _has_all_of(held: AttributeTable, table: AttributeTable) -> bool:
    columns = {*table.columns.column_names} <= {*held.columns.column_names}
    return columns and bool((held.keys.positions(table.keys.labels) != UNKNOWN).all())
