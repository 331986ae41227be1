"""The labels of appended rows, as those of a mode that can join the model's."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tuckerbox.arrays import UNKNOWN, Ints
from tuckerbox.data.calendar import Calendar
from tuckerbox.data.labels import is_text, meaning
from tuckerbox.data.modes import Mode
from tuckerbox.data.stamps import DateLabels, Stamps, seconds_of
from tuckerbox.data.unix_times import EPOCH_SECONDS, in_seconds
from tuckerbox.errors import InvalidInput
from tuckerbox.readers.table.buckets import CYCLES, bucketed, every_period
from tuckerbox.readers.table.label_types import sorted_mode


@dataclass(frozen=True)
class Labeller:
    own: Mode
    calendar: Calendar | None
    """If it is the time mode."""
    zeros: bool
    """Whether a period without rows has zeros."""

    @property
    def dated(self) -> bool:
        return self.calendar.dated if self.calendar else self._typed_as_dates

    def seconds(self, label: Any, field: str) -> float | None:
        """Since 1970, give or take a zone, if the labels are dates. Refuses a label that must be a time."""
        if self.own.bucket:
            if self._is_in_cycle(label):
                return None
            if not 0 < (seconds := seconds_of(label, field)) < 2.5e11:
                raise InvalidInput(f"{field}: {label!r} does not lie in the years 1970 to 9999")
            return seconds
        if self.dated:
            if not (stamps := self.stamps([label])).valid[0]:
                raise InvalidInput(
                    f"{field}: {label!r:.60} is no time; write it like {str(self.own.labels[-1])!r}"
                )
            return float(stamps.moments[0] / 1e6)
        if self.calendar and not isinstance(meaning(label), int | float):
            raise InvalidInput(f"{field}: the times of this model are numbers, and {label!r:.60} is none")
        return None

    def ends(self) -> tuple[float, float]:
        """The `seconds` of its first label and its last, if they are dates."""
        first, last = Stamps.of(self.own.labels.take([0, len(self.own) - 1]), self._spelling).moments / 1e6
        return float(first), float(last)

    def mode_of(self, sent: list[Any]) -> tuple[Mode, Ints]:
        """Spellings of one label become one, of the type that the model's labels have if they can."""
        by_spelling: dict[tuple[type, Any], int] = {}
        codes = [by_spelling.setdefault((type(label), label), len(by_spelling)) for label in sent]
        by_meaning: dict[Any, Any] = {}
        distinct = [by_meaning.setdefault(meaning(label), label) for _, label in by_spelling]
        labels = self._gathered if self.own.bucket else self._dates if self.dated else self._typed
        mode, positions = sorted_mode(self.own.name, labels(distinct))
        return mode, positions[codes]

    @property
    def _spelling(self) -> str | None:
        return self.calendar.spelling if self.calendar else None

    @property
    def _typed_as_dates(self) -> bool:
        return bool(pa.types.is_date(self.own.labels.type) or pa.types.is_timestamp(self.own.labels.type))

    def stamps(self, labels: list[Any]) -> Stamps:
        return Stamps.of([self._readable(label) for label in labels], self._spelling)

    def _readable(self, label: Any) -> Any:
        """A Unix time, or a date as the uploaded file wrote it, becomes a datetime."""
        number, (earliest, latest) = meaning(label), EPOCH_SECONDS
        is_unix = isinstance(number, int | float) and earliest < in_seconds(number) < latest
        if is_unix and not Stamps.of([label], self._spelling).valid[0]:
            return datetime.fromtimestamp(seconds_of(label, ""), UTC)
        return self.own.with_date_read(label)

    def _dates(self, labels: list[Any]) -> pa.Array:
        """In the mode's own spelling, which a calendar needs to be the same for all its labels."""
        own = DateLabels(self.own.labels, self.own.timezone, self._spelling)
        if self._spelling or (is_text(own.labels) and len(own.labels[-1].as_py()) == len("2024-01")):
            stamps = self.stamps(labels)
            return own.written(stamps.instants(own.clock(stamps.moments)))
        adopted = own.adopted(pa.array([str(self._readable(label)) for label in labels]))
        if self._typed_as_dates:
            return pa.array(Stamps.of(adopted).moments, pa.timestamp("us")) if is_text(adopted) else adopted
        return self._typed(adopted.to_pylist())

    def _typed(self, labels: list[Any]) -> pa.Array:
        own = self.own
        numbers = [meaning(label) for label in labels]
        exact = (isinstance(n, float) or (isinstance(n, int) and abs(n) < 2**63) for n in numbers)
        if not is_text(own.labels) and all(exact):
            return pa.array(numbers, None if all(isinstance(n, int) for n in numbers) else pa.float64())
        known = np.array([own.position(label) for label in labels])
        found = own.labels.take(pa.array(known, mask=known == UNKNOWN)).cast(pa.large_string()).to_pylist()
        texts = (label if isinstance(label, str) else str(meaning(label)) for label in labels)
        return pa.array(
            [text if old is None else old for old, text in zip(found, texts, strict=True)], pa.large_string()
        )

    def _is_in_cycle(self, label: object) -> bool:
        """Whether it is an hour, a weekday or a month already, and no time."""
        number, bucket = meaning(label), self.own.bucket
        return bool(bucket and bucket.unit in CYCLES and isinstance(number, int) and 0 <= number < 24)

    def _gathered(self, labels: list[Any]) -> pa.Array:
        """Each time's bucket, and after them any periods without rows."""
        assert self.own.bucket
        (unit, zone), own_zone = self.own.bucket, getattr(self.own.labels.type, "tz", None)
        clock = DateLabels(pa.array([datetime.now(UTC)], pa.timestamp("us", zone or own_zone or "UTC")))
        # A Unix time is an instant, and a time without a zone is on the bucket's clock.
        stamps = Stamps.of(
            [
                label if Stamps.of([label]).valid[0] else datetime.fromtimestamp(seconds_of(label, ""), UTC)
                for label in labels
            ]
        )
        starts = bucketed(clock.written(stamps.instants(clock.clock(stamps.moments))), unit, None)
        if unit in CYCLES:
            pairs = zip(labels, starts.to_pylist(), strict=True)
            return pa.array([meaning(label) if self._is_in_cycle(label) else place for label, place in pairs])
        if pa.types.is_timestamp(starts.type) and not own_zone:
            starts = pc.local_timestamp(starts)
        return pa.concat_arrays([starts, *self._quiet_periods(starts, unit)]) if self.zeros else starts

    def _quiet_periods(self, starts: pa.Array, unit: str) -> list[pa.Array]:
        """A silence longer than all the model's history is a pause in the stream, and no run of zeros."""
        known = pa.concat_arrays([starts, self.own.labels[-1:].cast(starts.type)]).unique().sort()
        first, last = self.ends()
        breaks = np.flatnonzero(np.diff(Stamps.of(known).moments / 1e6) > last - first) + 1
        runs = np.split(np.arange(len(known)), breaks)
        return [every_period(known.take(run), unit, self.own.name).cast(starts.type) for run in runs]
