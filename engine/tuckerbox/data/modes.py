"""A mode of a tensor, and the way from a caller's label to its position."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import UNKNOWN, Ints, Mask
from tuckerbox.data.labels import MIXED, WHOLE, all_match, is_text, meaning, python_labels
from tuckerbox.errors import InvalidInput

if TYPE_CHECKING:
    from tuckerbox.data.attribute_table import AttributeTable

Label: TypeAlias = str | int | float | bool | date | time


RESERVED_NAMES = frozenset(
    {"value", "observed", "mean", "sd", "lower", "upper", "unknown", "expected", "p_value", "score"}
)
"""The fields that queries put beside a cell's labels, which no mode may be called."""

# Text that may have other spellings: fractions, times, truth values, outer spaces, and accents.
_RESPELLABLE = r"^-?\d+(\.\d|e-)|^\d{4}-\d\d-\d\d|^\d\d:\d\d|^(?i:true|false)$|^ | $|[^ -~]"
_LONGEST_SPELLING = 64
_FEW_OF_MANY = 64  # Arrow hashes all of a mode's labels for each search, which a few labels do not repay


class Bucket(NamedTuple):
    """The upload options of these names."""

    unit: str
    timezone: str | None


@dataclass(frozen=True, eq=False)
class Mode:
    """One axis. `labels` are distinct, not null, and sorted by value (see `labels.label_values`)."""

    name: str
    labels: pa.Array
    date_format: str | None = None
    """How the file wrote these dates, if not as ISO 8601, so that its spelling finds them too."""
    mixed: bool = False
    """The labels were numbers until an update brought text. All are now held as text."""

    timezone: str | None = None
    """That of a model's `spec.time`: the zone of the times, among its labels or a query's, that name none."""

    attributes: "AttributeTable | None" = None
    """Under keys of their own, since those of future times are no labels."""
    unseen: Mask | None = None
    """The labels that only the attributes brought. Whatever `absent` is, their cells are unknown."""
    bucket: Bucket | None = None
    """How the upload gathered times into these labels, so that appended rows are gathered alike."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def seen(self) -> Mask:
        return np.ones(len(self), bool) if self.unseen is None else ~self.unseen

    def position(self, label: object) -> int:
        """The position of one label, or UNKNOWN. 7, 7.0 and "7" find the same label; "007" does not."""
        if type(label) is str or type(label) is int:
            found = self._exact.get(label)
            if found is not None:
                return found
            if type(label) is str:
                return self._remembered(label)
        return self._respelled(label.item() if isinstance(label, np.generic) else label)

    def positions(self, labels: pa.Array | pa.ChunkedArray) -> Ints:
        """`position` for a whole column, as int32."""
        if isinstance(labels, pa.ChunkedArray):
            labels = labels.combine_chunks()
        if pa.types.is_dictionary(labels.type):
            known = np.append(self.positions(labels.dictionary), np.int32(UNKNOWN))
            return np.asarray(known.take(labels.indices.cast(pa.int32()).fill_null(-1).to_numpy()))
        few = len(labels) * _FEW_OF_MANY < len(self)
        found = np.full(len(labels), UNKNOWN, np.int32) if few else self._exact_positions(labels)
        missed = np.flatnonzero(found == UNKNOWN)
        if len(missed) and not pa.types.is_nested(labels.type):
            distinct, codes = coded(plain(labels).take(missed))
            found[missed] = np.array([self.position(label) for label in distinct], np.int32).take(codes)
        return found

    def with_date_read(self, label: object) -> object:
        """The label, or its datetime if it is spelled as the uploaded file spelled dates."""
        if self.date_format and isinstance(label, str):
            with suppress(ValueError):
                return datetime.strptime(label.strip(), self.date_format)
        return label

    def labels_at(self, positions: Ints) -> list[Label]:
        return python_labels(self.labels.take(positions), self.field)

    @cached_property
    def field(self) -> pa.Field:
        """For a table's column of these labels."""
        return pa.field(self.name, self.labels.type, metadata=MIXED if self.mixed else None)

    def _exact_positions(self, labels: pa.Array) -> Ints:
        both_text = is_text(labels) and is_text(self.labels)
        whole = pa.types.is_integer(labels.type) or (is_text(labels) and all_match(plain(labels), WHOLE))
        if labels.type == self.labels.type or both_text or (whole and pa.types.is_integer(self.labels.type)):
            with suppress(pa.ArrowInvalid):  # a number that the mode's type cannot hold
                found = pc.index_in(labels.cast(self.labels.type), self.labels)
                return np.array(found.fill_null(UNKNOWN), np.int32)
        return np.full(len(labels), UNKNOWN, np.int32)

    def _remembered(self, text: str) -> int:
        """JSON has no dates, so the same few spellings come again and again."""
        found = self._spellings.get(text)
        if found is None:
            found = self._respelled(text)
            if found != UNKNOWN and len(text) <= _LONGEST_SPELLING and len(self._spellings) < len(self):
                self._spellings[text] = found
        return found

    def _respelled(self, label: object) -> int:
        label = self.with_date_read(label)
        key = meaning(label)
        found = self._exact.get(str(key)) if isinstance(key, int | float) else None
        if found is None:
            found = self._exact.get(key)
        return self._meanings.get(key, UNKNOWN) if found is None else found

    @cached_property
    def _spellings(self) -> dict[str, int]:
        return {}

    @cached_property
    def _exact(self) -> dict[Hashable, int]:
        if pa.types.is_boolean(self.labels.type):
            return {}
        return dict(zip(self.labels.to_pylist(), range(len(self)), strict=True))

    @cached_property
    def _meanings(self) -> dict[Hashable, int]:
        if pa.types.is_integer(self.labels.type) or pa.types.is_floating(self.labels.type):
            return {}
        places = np.arange(len(self))
        if is_text(self.labels):
            places = places[np.asarray(pc.match_substring_regex(self.labels, _RESPELLABLE))]
        pairs = list(zip(self.labels_at(places), places.tolist(), strict=True))[::-1]  # the first one wins
        keyed = [(meaning(label), label, place) for label, place in pairs]
        across = {
            _across_zones(key, label, self.timezone): place
            for key, label, place in keyed
            if isinstance(key, datetime)
        }
        return across | {key: place for key, _, place in keyed}


def _across_zones(key: datetime, label: Label, zone: str | None) -> Hashable:
    """A time with a zone is also found by its wall time, and one without by that in `zone`, or UTC."""
    with suppress(OverflowError):  # in the years 1 and 9999
        if key.tzinfo is None:
            return key.replace(tzinfo=ZoneInfo(zone) if zone else UTC).astimezone(UTC)
        wall = key.astimezone(ZoneInfo(zone)) if zone else datetime.fromisoformat(str(label).strip())
        return wall.replace(tzinfo=None)
    return key


def coded(labels: pa.Array) -> tuple[list[Any], Ints]:
    """The distinct labels as Python's values, or times as ISO 8601, and which of them each label is."""
    encoded = labels.dictionary_encode(null_encoding="encode")
    distinct = plain(encoded.dictionary)
    if pa.types.is_temporal(distinct.type):
        distinct = distinct.cast(pa.string())  # Python's own types hold neither nanoseconds nor year 0
    return distinct.to_pylist(), encoded.indices.to_numpy()


def plain(labels: pa.Array) -> pa.Array:
    """Labels in types that Arrow's kernels take, with a float32's 0.1 as the 0.1 that was meant."""
    if isinstance(labels.type, pa.BaseExtensionType):
        is_uuid = labels.type == pa.uuid()
        return (
            pa.array([u and str(u) for u in labels.to_pylist()], pa.string()) if is_uuid else labels.storage
        )
    if labels.type in (pa.float16(), pa.float32()):
        return labels.cast(pa.string()).cast(pa.float64())
    return labels.cast(pa.large_string()) if labels.type == pa.string_view() else labels


def mode_number(modes: Sequence[Mode], name: str, field: str) -> int:
    """Which of the modes the request's `field` names."""
    names = [mode.name for mode in modes]
    if name not in names:
        raise InvalidInput(f"{field}: there is no mode {name!r}; the modes are {names}")
    return names.index(name)
