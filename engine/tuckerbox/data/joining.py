"""Two modes as one: their labels, and their labels' attributes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import UNKNOWN, Ints
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.labels import is_text, sort_order
from tuckerbox.data.modes import Mode
from tuckerbox.data.stamps import DateLabels
from tuckerbox.errors import InvalidInput

TAGS = pa.large_list(pa.large_string())
TYPE_NAMES = {pa.float64(): "numbers", pa.bool_(): "flags", pa.large_string(): "categories", TAGS: "tags"}


def joined(old: Mode, new: Mode) -> tuple[Mode, Ints, Ints]:
    """The mode of all the labels, and where the old and the new ones stand in it."""
    mode, from_old, from_new = _joined_labels(old, new)
    if not (old.attributes or new.attributes):
        return mode, from_old, from_new
    unseen = np.ones(len(mode), bool)
    unseen[from_old[old.seen]] = unseen[from_new[new.seen]] = False
    table = old.attributes or new.attributes
    if old.attributes and new.attributes:
        table = _overlaid(old.attributes, new.attributes, old.name)
    return replace(mode, attributes=table, unseen=unseen if unseen.any() else None), from_old, from_new


def _overlaid(old: AttributeTable, new: AttributeTable, mode: str) -> AttributeTable:
    """The new table's keys get its columns, gaps included, and keep their other ones."""
    keys, *places = _joined_labels(old.keys, new.keys)
    columns = {}
    for name in dict.fromkeys([*old.columns.column_names, *new.columns.column_names]):
        parts, source = list[pa.Array](), np.full(len(keys), UNKNOWN)
        for table, at in zip((old, new), places, strict=True):
            if name in table.columns.column_names:
                source[at] = sum(len(part) for part in parts) + np.arange(len(at))
                parts.append(table.columns[name].combine_chunks())
        both = pa.concat_arrays(_of_one_type(parts, f"features.{mode}: {name!r}"))
        columns[name] = both.take(pa.array(source, mask=source == UNKNOWN))
    return AttributeTable(keys, pa.table(columns))


def _of_one_type(parts: list[pa.Array], field: str) -> list[pa.Array]:
    """A file cannot show the type of an empty column, or that lone words are tags."""
    if len(parts) == 1:
        return parts
    old, new = parts
    if new.null_count == len(new):
        return [old, pa.nulls(len(new), old.type)]
    if old.null_count == len(old):
        return [pa.nulls(len(old), new.type), new]
    if TAGS in (old.type, new.type):
        parts = [_as_tags(part) if is_text(part) else part for part in parts]
    if parts[0].type != parts[1].type:
        remedy = "; name it in that upload's `categories`" if is_text(old) or old.type == TAGS else ""
        raise InvalidInput(
            f"{field} holds {TYPE_NAMES[old.type]} in the model, and {TYPE_NAMES[new.type]} in the new "
            f"table{remedy}"
        )
    return parts


def _as_tags(words: pa.Array) -> pa.Array:
    offsets = np.r_[0, np.cumsum(words.is_valid())]
    return pa.LargeListArray.from_arrays(offsets, words.drop_null(), mask=words.is_null())


def _joined_labels(old: Mode, new: Mode) -> tuple[Mode, Ints, Ints]:
    theirs = DateLabels(old.labels, old.timezone).adopted(new.labels)
    found = old.positions(theirs)
    if not (unknown := found == UNKNOWN).any():
        return old, np.arange(len(old), dtype=np.int32), found
    added = theirs.filter(unknown).dictionary_encode()  # on another clock, two times may be one
    labels = _concatenated(old.labels, added.dictionary)
    order = sort_order(labels).to_numpy()
    places = np.argsort(order).astype(np.int32)
    found[unknown] = len(old) + added.indices.to_numpy()
    were_numbers = pa.types.is_integer(old.labels.type) or pa.types.is_floating(old.labels.type)
    mixed = old.mixed or (were_numbers and is_text(labels))
    return (
        Mode(old.name, labels.take(order), old.date_format or new.date_format, mixed, bucket=old.bucket),
        places[: len(old)],
        places[found],
    )


def _concatenated(old: pa.Array, new: pa.Array) -> pa.Array:
    """In the old type if that keeps the new labels as they are, else in the new type, else as text."""
    for kind in (old.type, new.type):
        try:
            parts = [part.cast(kind) for part in (old, new)]
            if all(
                part.cast(source.type).equals(source) for part, source in zip(parts, (old, new), strict=True)
            ):
                return pa.concat_arrays(parts)
        except pa.ArrowException:
            continue
    return pa.concat_arrays([part.cast(pa.large_string()) for part in (old, new)])
