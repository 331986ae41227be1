"""Columns that tell no rows apart: those that hold one label, and those that repeat another."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tuckerbox import spill
from tuckerbox.arrays import Ints
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import LeftOut
from tuckerbox.data.timeline import is_dated
from tuckerbox.readers.messages import shown
from tuckerbox.readers.table.column_kinds import ENOUGH_ROWS, SAMPLE_ROWS, word_of, words_of

_DESCRIBING = {"code", "name", "iso", "label", "description", "unit", "units", "currency", "source"}


def repeats(modes: Sequence[Mode], index: Ints, cells: int, fewest: int) -> tuple[LeftOut, ...]:
    """Of two alike the first stays, and so do `fewest` modes in all. In a few cells it takes a name too."""
    if len({mode.name for mode in modes}) < len(modes):
        return ()
    found: list[LeftOut] = []
    staying = sorted(range(len(modes)), key=lambda number: not _grows(modes[number]))
    for number in staying[::-1]:
        mode = modes[number]
        if len(staying) <= fewest or mode.bucket or is_dated(mode) or pa.types.is_temporal(mode.labels.type):
            continue
        if len(mode) == 1 and not _grows(mode) and (cells >= ENOUGH_ROWS or _describes(mode)):
            found.append(LeftOut(mode.name, label=mode.labels[0].as_py()))
            staying.remove(number)
        for other in staying[: staying.index(number)] if len(mode) > 1 else ():
            twin = modes[other]
            # Any two columns that never repeat go together one for one.
            sure = (
                (cells >= ENOUGH_ROWS and 3 * len(mode) <= 2 * index.shape[1])
                or _describes(mode)
                or _describes(twin)
            )
            apart = _grows(mode) and word_of(mode.name) != word_of(twin.name)
            if not sure or apart or len(twin) != len(mode) or _has_twin(found, mode):
                continue
            if (places := _paired(index[other], index[number], len(mode))) is not None:
                found.append(
                    LeftOut(mode.name, twin=twin.name, pairs=(twin.labels, mode.labels.take(places)))
                )
                staying.remove(number)
                break
    return tuple(found[::-1])


def note_on(column: LeftOut) -> str:
    why = f"repeats {shown(column.twin)}" if column.twin else f"holds only {shown(column.label)}"
    return f"column {shown(column.name)} {why}, so it is no mode; to make it one, list it in `modes`"


def _grows(mode: Mode) -> bool:
    """The next file brings another day, user, item or kind of event."""
    return word_of(mode.name) in ("time", "user", "item", "event") or is_dated(mode)


def _describes(mode: Mode) -> bool:
    return not _DESCRIBING.isdisjoint(words_of(mode.name))


def _has_twin(found: list[LeftOut], mode: Mode) -> bool:
    return any(column.twin == mode.name for column in found)


def _paired(keys: Ints, positions: Ints, size: int) -> Ints | None:
    """The one position that goes with each key, if no key has two. The first rows settle most columns."""
    places = np.zeros(size, np.int32)
    for spans in ([slice(SAMPLE_ROWS)], [*spill.pieces(len(keys))]):
        for rows in spans:
            places[keys[rows]] = positions[rows]
        if any((places[keys[rows]] != positions[rows]).any() for rows in spans):
            return None
    return places
