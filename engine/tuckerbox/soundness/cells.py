"""What `Observations`, and its modes and events, promise of themselves."""

from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Ints
from tuckerbox.cell_rules import ABSENCES, Duplicates
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.joining import TYPE_NAMES
from tuckerbox.data.labels import is_text
from tuckerbox.data.modes import RESERVED_NAMES, Mode
from tuckerbox.data.observations import Observations, fibres
from tuckerbox.data.sorting import places_in
from tuckerbox.readers.options import ReadOptions
from tuckerbox.soundness.rules import FINITE, require

_LABEL_TYPES = "integer floating boolean date timestamp time duration decimal string large_string"


def check_cells(cells: Observations) -> None:
    names = [mode.name for mode in cells.modes]
    require(len(set(names) - RESERVED_NAMES) == len(names), "the modes must have names of their own")
    for mode in cells.modes:
        _check_mode(mode, f"the mode {mode.name!r}")
    require(cells.absent in ABSENCES, f"absent must be one of {[*ABSENCES]}")
    require(cells.duplicates in get_args(Duplicates), f"duplicates must be one of {get_args(Duplicates)}")
    require(len(cells.values) or not cells.absence.unknown, "it has no cells")
    require(FINITE.holds(cells.values), "the values must be finite")
    require(_in_order(cells.index), "the cells must be in order")
    seen = all(cells.seen(cells.index[:, piece]).all() for piece in spill.pieces(len(cells.values)))
    require(seen, "a label with cells is marked as having none")
    _check_gaps(cells)
    if tally := cells.averaged:
        laid_out = tally.index.dtype == np.int32 and tally.index.shape == (
            len(cells.modes),
            *tally.counts.shape,
        )
        require(
            laid_out and tally.counts.dtype == np.float64 and _in_order(tally.index),
            "averaged must be a list of cells",
        )
        require(_within(tally.index, cells.shape), "averaged must be cells of the tensor")
        counted = tally.counts.min(initial=2) > 1 and tally.counts.max(initial=2) < 2**53
        require(counted, "averaged must count more than one value")
    if events := cells.events:
        for name, numbers in ("values", events.values), ("times", events.times):
            finite = numbers.dtype == np.float64 and np.all(FINITE.holds(numbers))
            require(finite, f"the events' {name} must be finite float64")
        require(_in_order(events.times[None]), "the events must be in the order of their times")
        require(
            np.abs(np.r_[events.times[:1], events.times[-1:]]) < 1e19,
            "the events' times must be Unix seconds",
        )


def _check_gaps(cells: Observations) -> None:
    gaps = cells.gaps
    laid_out = isinstance(gaps, np.ndarray) and gaps.dtype == np.int32 and gaps.ndim == 2
    require(laid_out and len(gaps) == len(cells.modes), "gaps must be a list of cells")
    if gaps.size:
        require(not cells.absence.unknown, "under absent=missing there are no gaps to list")
        require(_within(gaps, cells.shape), "gaps must be cells of the tensor")
        distinct = len(np.unique(fibres(gaps, cells.shape, -1))) == gaps.shape[1]
        unlisted = (places_in(cells.index, gaps) == UNKNOWN).all()
        require(distinct and unlisted, "gaps must be distinct, and have no value")


def _within(index: Ints, shape: tuple[int, ...]) -> bool:
    return bool(index.min(initial=0) >= 0 and (index.max(axis=1, initial=-1) < shape).all())


def _in_order(index: Ints) -> bool:
    for piece in spill.pieces(index.shape[1] - 1):
        tied = np.ones(piece.stop - piece.start, bool)
        for this, following in zip(index[:, piece], index[:, 1:][:, piece], strict=True):
            if (tied & (following < this)).any():
                return False
            tied &= following == this
    return True


def _check_mode(mode: Mode, where: str) -> None:
    labels = mode.labels
    require(isinstance(mode.name, str) and isinstance(labels, pa.Array), f"{where} needs a name and labels")
    typed = any(getattr(pa.types, f"is_{kind}")(labels.type) for kind in _LABEL_TYPES.split())
    require(typed and not pc.any(labels.is_null(nan_is_null=True)).as_py(), f"{where} has what is no label")
    require(is_text(labels) or not mode.mixed, f"{where} is marked as mixed, and has no text")
    labels[:1].to_pylist(), labels[-1:].to_pylist()  # a date may be past those that Python has
    require(pc.count_distinct(labels).as_py() == len(labels), f"the labels of {where} must be distinct")
    if not is_text(labels):  # whose order has differed between releases
        require(np.diff(pc.sort_indices(labels).to_numpy()) == 1, f"the labels of {where} must be sorted")
    require(isinstance(mode.date_format, str | None), f"the date format of {where} must be text")
    if mode.bucket:
        ReadOptions.model_validate({"bucket": f"time:{mode.bucket.unit}", "timezone": mode.bucket.timezone})
    if mode.attributes:
        _check_attributes(mode.attributes, f"the attributes of {where}")
    require(mode.seen.any() or not len(mode), f"{where} has no label with cells")


def _check_attributes(table: AttributeTable, where: str) -> None:
    _check_mode(table.keys, where)
    names = table.columns.column_names
    require(len(set(names)) == len(names), f"{where} must have names of their own")
    require([kind in TYPE_NAMES for kind in table.columns.schema.types], f"{where} have an unknown type")
