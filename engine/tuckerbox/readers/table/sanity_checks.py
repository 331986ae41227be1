"""Second looks at a dataset that was read without fault, for signs that it is not what was meant."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.conforming import label_seconds
from tuckerbox.data.labels import is_text, label_values, matches, meaning
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import fibres
from tuckerbox.data.timeline import is_dated
from tuckerbox.data.unix_times import EPOCH_SECONDS, PER_SECOND
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.messages import listing, shown
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.table.column_kinds import (
    ENOUGH_ROWS,
    SAMPLE_ROWS,
    may_name_a_measure,
    names_a_period,
    word_of,
    words_of,
)
from tuckerbox.readers.table.column_roles import Header, Roles, UnclearColumns, folded, no_value_column
from tuckerbox.readers.table.numbers import has_fractions
from tuckerbox.readers.table.row_pieces import whole_rows
from tuckerbox.readers.table.whole_numbers import FEW_CODES, Histogram

_BATCH_ROWS = 5_000  # in fewer, as in an update, the items may differ in most rows
_NEVER_REPEATED = 100
_ID_OR_TIME = re.compile(
    r"(row|record|event|order|transaction)?[ _]?(id|uuid|no|number)?|index|unnamed: 0|ts|.*timestamp.*"
)
_ROUNDED_ID = r"\d[.,]\d+E\+\d\d"
_FEW_LABELS = 20_000  # more are ids, which nobody types


def check_default_modes(modes: Sequence[Mode], index: Ints, roles: Roles, header: Header) -> None:
    """For columns that became modes by default alone, now that all their rows are known."""
    rows = index.shape[1]
    for number, mode in enumerate(modes):
        word, others = word_of(mode.name), [other for other in modes if other is not mode]
        if roles.value_guessed and word != "time" and has_fractions(mode.labels):
            raise no_value_column(header)
        if rows < ENOUGH_ROWS or len(mode) <= rows / 2 or mode.bucket or word in ("user", "item"):
            continue
        times = [other for other in others if is_dated(other) or word_of(other.name) == "time"]
        if is_dated(mode) or word == "time" or _is_timestamp(mode):
            series = roles.values and (_on_a_grid(mode) or not _many_series(index, modes, number))
            doubtful = _is_timestamp(mode) and not series
        elif times and (len(others) == 1 or folded(mode.name) == "id"):
            # An id beside a time names the series, unless it counts the rows of several times.
            counts = is_text(mode.labels) or rows >= _NEVER_REPEATED or (np.diff(index[number]) > 0).all()
            doubtful = len(mode) == rows and len(times[0]) > 1 and counts and _is_row_id(mode, modes, rows)
        else:
            # Most of a shop's visitors come once, and a log cannot do without them.
            needed = roles.time is not None and sum(len(other) > ENOUGH_ROWS for other in modes) <= 2
            doubtful = (rows >= _BATCH_ROWS and not needed) or _is_row_id(mode, modes, rows)
        if doubtful:
            raise UnclearColumns(
                f"modes: column {shown(mode.name)} differs in most rows, like a row id or a timestamp; set "
                f"`modes` to those of {listing([m.name for m in modes])} that are modes, "
                "or `bucket` to gather times"
            )


def check_found_ids(modes: Sequence[Mode], index: Ints) -> None:
    """Beside a guessed value, whole numbers that no name marks as ids may be measurements too."""
    coordinates = {"x", "y"} <= {folded(mode.name) for mode in modes}
    if coordinates or sum(len(mode) > 1 for mode in modes) < 2:
        return
    rows, repeated = index.shape[1], _cells_repeat(index)
    # Only ids keep so many rows apart, or fill so many of their cells with one row each.
    telling = rows >= _BATCH_ROWS or math.prod(map(len, modes)) < 10 * rows
    paired = sum(len(mode) > FEW_CODES for mode in modes) > 1
    for mode, positions in zip(modes, index, strict=True):
        keyed = telling and rows >= 2 * len(mode) and not repeated
        if keyed or not _may_be_measured(mode, positions):
            continue
        found = Histogram(mode.labels.to_numpy().astype(float), spill.totals(positions, len(mode)))
        if paired and found.ranked and not found.scattered:  # as users and items are
            continue
        if (found.heaped and repeated) or ((found.heaped or found.scattered) and not found.numbered):
            raise UnclearColumns(
                f"modes: column {shown(mode.name)} holds whole numbers that may be measurements, not ids; "
                f"set `value`, and `modes` to those of {listing([m.name for m in modes])} that are modes"
            )


def _may_be_measured(mode: Mode, positions: Ints) -> bool:
    if not pa.types.is_integer(mode.labels.type) or mode.bucket or is_dated(mode):
        return False
    if word_of(mode.name) == "time" and "time" in words_of(mode.name) and not _is_timestamp(mode):
        # In no order, these may be durations.
        steps = np.diff(positions[:SAMPLE_ROWS])
        return bool(min((steps > 0).sum(), (steps < 0).sum()) > len(steps) / 4)
    return may_name_a_measure(mode.name)


def _cells_repeat(index: Ints) -> bool:
    """More than by a stray row. Measurements meet by chance."""
    sample = index[:, :SAMPLE_ROWS]
    repeats = ~np.diff(sample[:, np.lexsort(sample)]).any(axis=0)
    return bool(repeats.sum() > sample.shape[1] / 100)


def check_found_wide(modes: Sequence[Mode], values: Floats, first: str, header: Header) -> None:
    """Whole numbers may be the ids of series, and no readings. `first` names the first column of values.

    They are if the times come round again, and often if the times are odd moments.
    """
    if names_a_period(first) or _has_fractions(values[:, :1]):
        return
    if 10 * math.prod(map(len, modes)) <= 9 * len(values):  # an hour repeats in autumn
        raise no_value_column(header)
    odd = any(len(mode) >= ENOUGH_ROWS and _is_timestamp(mode) and not _on_a_grid(mode) for mode in modes)
    if odd and not (_has_fractions(values) and (word_of(first) or len(np.unique(values[:, 0])) > FEW_CODES)):
        raise no_value_column(header)


def _has_fractions(values: Floats) -> bool:
    return any((values[span] > np.floor(values[span])).any() for span in whole_rows(values))


def _on_a_grid(mode: Mode) -> bool:
    """Whether these are the steps of a series, and not the moments at which things happened."""
    steps = np.diff(np.unique(np.rint(label_seconds(mode) * 1000).astype(np.int64)))
    return not len(steps) or bool(np.gcd.reduce(steps) >= min(np.median(steps), 2000))


def _many_series(index: Ints, modes: Sequence[Mode], time: int) -> bool:
    """One or two series cannot but differ in most of their times."""
    return len(np.unique(fibres(index, [len(mode) for mode in modes], time))) > 2


def _is_timestamp(mode: Mode) -> bool:
    ends = [meaning(mode.labels[place].as_py()) for place in (0, -1)]
    earliest, latest = EPOCH_SECONDS
    return all(isinstance(end, date) for end in ends) or any(
        all(isinstance(end, int | float) and earliest < end / unit < latest for end in ends)
        for unit in PER_SECOND.values()
    )


def _is_row_id(mode: Mode, modes: Sequence[Mode], rows: int) -> bool:
    """By its name or, if the others make a tensor without it, by never repeating or by counting in front."""
    if _ID_OR_TIME.fullmatch(folded(mode.name)):
        return True
    if len(mode) < rows or sum(len(other) > 1 for other in modes) < 3:
        return False
    labels = label_values(mode.labels)
    counts = pa.types.is_integer(labels.type) and labels[-1].as_py() - labels[0].as_py() < rows
    return rows >= _NEVER_REPEATED or (counts and mode is modes[0])


def check_header(modes: Sequence[Mode], options: ReadOptions) -> None:
    """An event log has no value column, in which a missing or repeated header would show."""
    if (
        options.count
        and options.header
        and options.skip_rows is None
        and all(map(_named_like_a_label, modes))
    ):
        raise InvalidInput(
            f"the column names {listing([mode.name for mode in modes])} also stand in the data; "
            "remove repeated headers, or set `header=false` if there is none, or `skip_rows` to confirm it"
        )


def _named_like_a_label(mode: Mode) -> bool:
    if is_text(mode.labels):
        return bool(pc.index(mode.labels, mode.name).as_py() >= 0)
    return mode.name[:1].isdigit()


def notes(modes: Sequence[Mode], values: Floats, lowest: float) -> Iterator[str]:
    for mode in modes:
        if alike := _alike(mode.labels):
            yield f"mode {shown(mode.name)} has labels that look alike, and are kept apart: {listing(alike)}"
        if is_text(mode.labels) and (rounded := mode.labels.filter(matches(mode.labels, _ROUNDED_ID))):
            yield (
                f"mode {shown(mode.name)} has labels such as {rounded[0]}, which a spreadsheet makes of "
                "long ids; if so, different ids have become one: export the column as text"
            )
    if lowest <= -9 and lowest.is_integer():
        others = values[values > lowest]
        if (count := len(values) - len(others)) > 2 and len(others) and others.min() > lowest / 10:
            yield (
                f"{lowest:.0f} stands {count:,} times, far below all other values; "
                f"if it marks gaps, upload again with `missing={lowest:.0f}`"
            )


def notes_on_events(modes: Sequence[Mode], values: Floats, value: str, options: ReadOptions) -> Iterator[str]:
    """Who met what is seldom meant as a measurement, which is how it is read unless `absent` is given."""
    if options.count and options.timestamp:
        yield from () if options.modes else _notes_on_amounts(modes)
        return
    if options.count and options.absent != "zero" and not (options.bucket or options.modes):
        yield from _notes_on_times(modes)
    if options.absent or sum(not is_dated(mode) for mode in modes) < 2:
        return
    names = [mode.name for mode in modes]
    remedy = "to recommend from clicks, plays or purchases, upload again with `absent=implicit`"
    if options.count:
        yield f"a cell without a row counts as 0; {remedy}"
    elif len(values) >= ENOUGH_ROWS and values.min() == values.max() == 1:
        yield f"every value is 1; {remedy}"
    elif word_of(value) == "amount" and not value.startswith("val") and "user" in map(word_of, names):
        yield f"{shown(value)} is read as a measurement; {remedy}"


def _notes_on_times(modes: Sequence[Mode]) -> Iterator[str]:
    times = [mode.name for mode in modes if _is_timestamp(mode)]
    if times and len(modes) - len(times) >= 2:
        yield (
            f"column {shown(times[0])} is read as a mode; to recommend from these events, "
            f"upload again with `timestamp={times[0]}`"
        )


def _notes_on_amounts(modes: Sequence[Mode]) -> Iterator[str]:
    """Beside a user and an item, whole numbers may be a kind of event, or a quantity."""
    for mode in sorted(modes, key=len)[:-2]:
        if pa.types.is_integer(mode.labels.type):
            yield (
                f"column {shown(mode.name)} holds numbers and is read as a mode; if it holds amounts or "
                "ratings, name it in `value`, or leave it out with `modes`"
            )


def _alike(labels: pa.Array) -> list[str]:
    """A set of labels that differ only in letter case, width or a full stop."""
    if not is_text(labels) or len(labels) > _FEW_LABELS:
        return []
    texts = labels.to_pylist()
    keys = pa.array([unicodedata.normalize("NFKC", text).casefold().rstrip(".") for text in texts])
    codes = keys.dictionary_encode().indices.to_numpy()
    commonest = np.flatnonzero(codes == np.bincount(codes).argmax())
    return [texts[place] for place in commonest] if len(commonest) > 1 else []
