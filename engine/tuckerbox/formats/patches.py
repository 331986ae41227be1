"""A model's file as a patch on its parent's: the header, and of each array only the rows that differ.

A new label renumbers the later ones in every cell. So positions are compared, and read back, through the edit
of their mode's labels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox import spill
from tuckerbox.arrays import Ints
from tuckerbox.formats import edits
from tuckerbox.formats.container import flattened, unflattened
from tuckerbox.formats.edits import NO_EDIT, Edit
from tuckerbox.formats.upgrades import Tree

_POSITIONS = ("index", "gaps", "events/index", "averaged/index")


def patch_between(old: Tree, new: Tree) -> Tree | None:
    """None unless the new labels are the old ones and perhaps more."""
    if old["modes"] != new["modes"] or old["report"]["spec"]["roles"] != new["report"]["spec"]["roles"]:
        return None
    before, (header, after) = _in_parts(old)[1], _in_parts(new)
    added = {f"labels/{mode}": _added(old["labels"][mode], labels) for mode, labels in new["labels"].items()}
    if None in added.values():
        return None
    changes, numbering = [], _numbering(header, added)
    for name, array in after.items():
        edit = added.get(name) or _edit(_renumbered(before.get(name), numbering.get(name)), array)
        if edit is None or (8 * sum(map(len, edit)) > array.nbytes and name not in added):
            changes.append({"name": name, "whole": array})
        elif any(map(len, edit)):
            changes.append({"name": name, "rows": _taken(array, edit.placed)} | edit._asdict())
        else:
            changes.append({"name": name})
    return {"header": header, "changes": changes}


def patched(tree: Tree, patches: Sequence[Tree]) -> Tree:
    """The patches are joined first, the latest first, so that each array is copied once."""
    changes = [{change["name"]: change for change in patch["changes"]} for patch in patches]
    arrays, base = {name: _Joined() for name in changes[-1]}, _in_parts(tree)[1]
    header = patches[-1]["header"]
    for earlier in reversed(changes):
        numbering = _numbering(header, {name: joined.edit for name, joined in arrays.items()})
        for name, joined in arrays.items():
            if joined.start is None:
                joined.follow(earlier[name], numbering.get(name))
    numbering = _numbering(header, {name: joined.edit for name, joined in arrays.items()})
    for name, joined in arrays.items():
        if joined.start is None:
            joined.start = _renumbered(base[name], numbering.get(name))
    return _from_parts(header, {name: joined.result() for name, joined in arrays.items()})


def own_arrays(patch: Tree) -> dict[str, Any]:
    """By name, the rows that the patch itself holds."""
    changes = (change for change in patch["changes"] if len(change) > 1)
    return {change["name"]: change.get("whole", change.get("rows")) for change in changes}


@dataclass
class _Joined:
    """One array's way from an earlier state to the last."""

    start: Any = None
    edit: Edit = NO_EDIT
    sources: Ints = field(default_factory=lambda: NO_EDIT.placed)
    """For each placed row, its place among all the `rows`."""
    rows: list[Any] = field(default_factory=list)

    def follow(self, earlier: Tree, labels: Edit | None) -> None:
        if "whole" in earlier:
            self.start = _renumbered(earlier["whole"], labels)
        elif "rows" in earlier:
            own = sum(map(len, self.rows)) + np.arange(len(earlier["rows"]))
            self.edit, which = Edit(earlier["dropped"], earlier["placed"]).then(self.edit)
            self.sources = np.r_[own, self.sources][which]
            self.rows.append(_renumbered(earlier["rows"], labels))

    def result(self) -> Any:
        (dropped, placed), start = self.edit, self.start
        if not self.rows:
            return start
        length = len(start) - len(dropped) + len(placed)
        if isinstance(start, pa.Array):
            order = _Joined(np.arange(len(start)), self.edit, self.sources, [len(start) + np.arange(length)])
            return pa.concat_arrays([start, *self.rows]).take(order.result())
        result = _aligned((length, *start.shape[1:]), start.dtype)
        for was, goes in self.edit.runs(len(start)):
            result[goes] = start[was]
        result[placed] = np.concatenate(self.rows)[self.sources]
        return result


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Starting on a cache line, as the arrays of a file do."""
    size = math.prod(shape) * dtype.itemsize
    spare = spill.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _added(old: pa.Array, new: pa.Array) -> Edit | None:
    if old.type != new.type or len(old) >= len(new):
        return NO_EDIT if old.equals(new) else None
    kept = pc.is_in(new, old)
    return Edit(NO_EDIT.dropped, np.flatnonzero(pc.invert(kept))) if new.filter(kept).equals(old) else None


def _edit(old: Any, new: Any) -> Edit | None:
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray)):
        return (
            NO_EDIT if isinstance(old, pa.Array) and isinstance(new, pa.Array) and old.equals(new) else None
        )
    alike = old.dtype == new.dtype and old.ndim == new.ndim > 0 and old.shape[1:] == new.shape[1:]
    return edits.between(old, new) if alike else None


def _taken(array: Any, places: Ints) -> Any:
    if not isinstance(array, np.ndarray):
        return array.take(places)
    return spill.computed(array.take, places) if array.ndim == 1 else array[places]


def _numbering(header: Tree, edits: dict[str, Edit | None]) -> dict[str, Edit | None]:
    """For each array of positions, the edit of their labels."""
    modes = {f"{name}/{mode}": mode for name in _POSITIONS for mode in range(len(header["modes"]))}
    if roles := header["report"]["spec"]["roles"]:
        modes["item_tables/neighbours"] = header["modes"].index(roles["item"])
    return {name: edits[f"labels/{mode}"] for name, mode in modes.items()}


def _renumbered(positions: Any, labels: Edit | None) -> Any:
    if positions is None or labels is None or not len(labels.placed):
        return positions
    if labels.placed[0] > (last := positions.max(initial=-1)):
        return positions
    return spill.computed(labels.forward(np.arange(last + 1)).astype(positions.dtype).take, positions)


def _in_parts(tree: Tree) -> tuple[Tree, dict[str, Any]]:
    """With each mode's positions on their own, and running numbers as steps, which an insertion leaves be."""
    header, arrays = flattened(tree)
    for name, array in list(arrays.items()):
        if name in _POSITIONS:
            arrays |= {f"{name}/{mode}": positions for mode, positions in enumerate(arrays.pop(name))}
        elif name.endswith("/slots"):
            arrays[name] = np.diff(array, prepend=array.dtype.type(0))
    return header, arrays


def _from_parts(header: Tree, arrays: dict[str, Any]) -> Tree:
    for name in _POSITIONS:
        if f"{name}/0" in arrays:
            rows = [arrays.pop(f"{name}/{mode}") for mode in range(len(header["modes"]))]
            arrays[name] = np.stack(rows, out=spill.empty((len(rows), *rows[0].shape), rows[0].dtype))
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            arrays[name] = array.cumsum(dtype=array.dtype) if name.endswith("/slots") else array.view()
            arrays[name].flags.writeable = False  # as when mapped from a file
    return unflattened(header, arrays)
