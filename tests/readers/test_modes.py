from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from tuckerbox.arrays import UNKNOWN
from tuckerbox.data.modes import Mode

OSLO = ZoneInfo("Europe/Oslo")
MODES = {
    "whole": [0, 1, 7, 2**63 - 2, 2**63 - 1],
    "unsigned": pa.array([7, 2**64 - 2, 2**64 - 1], pa.uint64()),
    "real": [0.1, 7.0],
    "text": ["007", "1.1", "1.10", "1e5", "2.50", "7", "NA", "Zo\u00eb", "true"],
    "truth": [False, True],
    "day": [date(2024, 2, 29), date(2024, 3, 1)],
    "moment": [datetime(2024, 3, 1), datetime(2024, 3, 1, 10, 30)],
    "zoned": [datetime(2024, 3, 1, tzinfo=OSLO), datetime(2024, 3, 1, 1, tzinfo=OSLO)],
    "iso text": ["2024-03-01 09:00", "2024-03-01 10:30"],
    "clock": [time(9), time(18)],
}

LOOKUPS = [
    *[("whole", label, 2) for label in (7, 7.0, "7", "7.0", " 7", np.int16(7))],
    *[("whole", label, UNKNOWN) for label in ("007", -1, 5, 7.5, True, "0x7", 2**64 - 1, float(2**63), "")],
    ("whole", 2**63 - 2, 3),
    ("whole", str(2**63 - 1), 4),
    ("unsigned", 2**64 - 2, 1),
    ("unsigned", str(2**64 - 1), 2),
    ("unsigned", -1, UNKNOWN),
    *[("real", label, 1) for label in (7, "7", 7.0)],
    ("real", "0.10", 0),
    ("real", float("nan"), UNKNOWN),
    *[("text", label, 5) for label in (7, 7.0, "7", "7.0")],
    ("text", "007", 0),
    ("text", 1.1, 1),
    ("text", "1.10", 2),
    ("text", 2.5, 4),
    ("text", 100000, UNKNOWN),
    ("text", "NA", 6),
    ("text", "na", UNKNOWN),
    ("text", "Zoe\u0308", 7),
    ("text", True, 8),
    *[("truth", label, 1) for label in (True, "true", "TRUE")],
    *[
        ("day", label, 1)
        for label in (date(2024, 3, 1), "2024-03-01", "2024-03-01T00:00:00", "2024-03-01T00:00Z")
    ],
    *[("day", label, UNKNOWN) for label in ("2024-03-01T00:00:01", "2024-02-30", 19783)],
    ("moment", "2024-03-01", 0),
    *[
        ("moment", f"2024-03-01{clock}", 1)
        for clock in ("T10:30", " 10:30:00", "T10:30:00.000Z", "T11:30+01:00")
    ],
    *[("zoned", label, 0) for label in ("2024-03-01", "2024-02-29T23:00:00Z", "2024-03-01T00:00:00+01:00")],
    ("zoned", datetime(2024, 3, 1, tzinfo=UTC), 1),
    *[("iso text", label, 1) for label in ("2024-03-01T10:30:00", datetime(2024, 3, 1, 10, 30))],
    *[("clock", label, 1) for label in ("18:00", "18:00:00", time(18))],
]


@pytest.mark.parametrize(("kind", "label", "expected"), LOOKUPS)
def test_a_label_is_found_alone_and_in_any_kind_of_column(kind, label, expected):
    mode = Mode("m", pa.array(MODES[kind]))
    column = pa.array([label, None, label], pa.uint64() if label in (2**64 - 1, 2**64 - 2) else None)
    assert mode.position(label) == mode.position(label) == expected  # the second may be remembered
    for form in (column, column.dictionary_encode(), pa.chunked_array([column[:1], column[1:]])):
        found = mode.positions(form)
        assert found.dtype == np.int32
        assert found.tolist() == [expected, UNKNOWN, expected]


@pytest.mark.parametrize("kind", MODES)
def test_what_cannot_be_a_label_is_unknown(kind):
    mode = Mode("m", pa.array(MODES[kind]))
    for odd in ([7], {"a": 7}, None, b"7", float("inf")):
        assert mode.position(odd) == UNKNOWN
        assert mode.positions(pa.array([odd])).tolist() == [UNKNOWN]
    assert mode.positions(pa.array([], pa.string())).tolist() == []


@pytest.mark.parametrize(
    "kind", [pa.int64(), pa.float64(), pa.string(), pa.date32(), pa.timestamp("us", "Europe/Oslo")], ids=str
)
def test_a_few_labels_are_found_among_many(kind):
    hourly = pa.types.is_timestamp(kind)  # through a whole year, and so through both changes of the clock
    numbers = pa.array(np.arange(9000) * 3_600_000_000 + 10**15 if hourly else np.arange(9000, dtype="i4"))
    labels = numbers.cast(kind)
    mode = Mode("m", labels[1:])
    found = np.concatenate([mode.positions(labels[start : start + 50]) for start in range(0, 9000, 50)])
    assert found.tolist() == [UNKNOWN, *range(8999)]


def test_narrow_and_fine_types_find_their_labels():
    assert Mode("m", pa.array(MODES["real"])).positions(pa.array([0.1], pa.float32())).tolist() == [0]
    nanoseconds = pa.array(MODES["moment"], pa.timestamp("ns"))
    assert Mode("m", pa.array(MODES["moment"])).positions(nanoseconds).tolist() == [0, 1]
    assert Mode("m", pa.array(MODES["text"])).positions(pa.array(["NA"], pa.string_view())).tolist() == [6]
