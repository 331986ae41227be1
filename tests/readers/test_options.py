from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse

from tests.readers.files import cells, json_file, labels, load, npy, refusal, saved, table_file, workbook
from tuckerbox.errors import InvalidInput
from tuckerbox.readers import read
from tuckerbox.readers.detection import format_of
from tuckerbox.readers.options import ReadOptions


def names(reading):
    return [mode.name for mode in reading.summary.modes]


def test_the_value_is_the_only_column_with_fractions():
    assert cells(load("user,item,rating\n1,2,3.5\n")) == [(1, 2, 3.5)]
    assert "'a', 'b', 'c'" in refusal("a,b,c\n1,2,3\n")
    assert "set `value`" in refusal("user,dose,rating\n1,2.5,3.5\n")
    assert "set `value`" in refusal("user,dose,rating\n" + "1,2,3.5\n" * 20_000 + "1,2.5,3.5\n")
    assert cells(load("rating,user,item\n3,1,2\n", value="Rating")) == [(1, 2, 3)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,value,time\n1,2,3,4\n", "both sides"),
        ("id,a,b,value\n" + "".join(f"{n},1,2,3\n" for n in range(30)), "'id' differs in most rows"),
        (",a,b,value\n0,1,2,3\n", "row number"),
    ],
)
def test_doubtful_modes_are_asked_about(content, cause):
    assert cause in refusal(content)
    assert cells(load(content, modes="b, a"))[0] == (2, 1, 3)


@pytest.mark.parametrize(
    ("name", "label", "rows"),
    [
        ("when", lambda n: f"2024-01-01 10:{n:02}:{n * n % 60:02}", 20),
        ("when", lambda n: 1_700_000_000 + n**3, 20),
        ("when", lambda n: 1_700_000_000_000 + n**3, 20),
        ("Row ID", lambda n: f"r{n}", 20),
        ("line", lambda n: n + 1, 20),
        ("receipt", lambda n: f"r{n}", 100),
        ("basket", lambda n: f"b{n * 2 // 3}", 6000),
    ],
)
def test_timestamps_and_row_ids_are_asked_about(name, label, rows):
    content = f"{name},a,b,value\n" + "".join(f"{label(n)},u{n % 3},i{n % 4},1\n" for n in range(rows))
    assert f"'{name}' differs in most rows" in refusal(content)


@pytest.mark.parametrize(
    ("row", "rows"),
    [
        (lambda n: f"u{n % 3},i{n},d{n % 2}", 20),
        (lambda n: f"{n % 3},{n},{n % 2}", 20),
        (lambda n: f"new,{n},d{n % 2}", 300),
        (lambda n: f"u{n % 30},i{n % 800},d{n % 2}", 1000),
    ],
)
def test_the_items_of_a_small_batch_need_not_repeat(row, rows):
    content = "user,item_id,daytime,value\n" + "".join(f"{row(n)},1\n" for n in range(rows))
    assert names(load(content)) == ["user", "item_id", "daytime"]


def test_the_index_that_pandas_adds_is_no_mode():
    assert names(
        load(table_file({"a": [1], "b": [2], "value": [3], "__index_level_0__": [9]}, "parquet"))
    ) == ["a", "b"]


def test_a_column_name_may_hold_a_comma():
    assert names(load('"city, state",b,value\nx,y,1\n', modes=['"city, state"', "b"])) == ["city, state", "b"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"modes": "a,c"}, "no column 'c'; the columns are 'a', 'b', 'value'"),
        ({"modes": "a,a"}, "its own name"),
        ({"modes": "a,value"}, "both a mode and the value"),
        ({"value": "b", "count": True}, "set only one"),
        ({"count": True}, "cannot be called 'value'"),
        ({"names": "user,score"}, "cannot be called 'score'"),
        ({"names": "user"}, "1 were given for the 2 modes"),
        ({"modes": "a,b", "count": True, "duplicates": "mean"}, "adds up"),
        ({"bucket": "a:fortnight"}, "column:unit"),
        ({"bucket": "a:day"}, "row 2, column 'a'"),
        ({"encoding": "zlib"}, "is not known"),
        ({"skip_rows": 5}, "only 2 rows"),
        ({"skip_footer": 5}, "skip_footer"),
        ({"missing": "3"}, "no values"),
    ],
)
def test_options_that_cannot_hold(options, cause):
    assert cause in refusal("a,b,value\n1,2,3\n", **options)


REPEATS = "a,b,value\nx,y,5\nx,z,1\nx,y,1\nx,y,3\nx,y,\nw,y,\n"


@pytest.mark.parametrize(("rule", "kept"), [(None, [1, 3, 5]), ("sum", [9]), ("mean", [3]), ("last", [3])])
def test_duplicates(rule, kept):
    reading = load(REPEATS, duplicates=rule, absent="zero")
    assert cells(reading) == [*(("x", "y", value) for value in kept), ("x", "z", 1)]
    assert reading.observations.gaps.T.tolist() == [[0, 0]]
    assert (reading.summary.repeated, reading.summary.missing) == (2, 2)


def test_an_event_log_is_counted():
    reading = load("user,page\nann,home\nbob,home\n\nann,home\n", count=True)
    assert (cells(reading), reading.observations.absent) == ([("ann", "home", 2), ("bob", "home", 1)], "zero")


@pytest.mark.parametrize(
    "options", [{"values": "2010,2009"}, {"values": "2010..2009"}, {"values": "*", "modes": "land"}]
)
@pytest.mark.parametrize(
    "content",
    [
        "land;2010;2009;\nno;1,234;;\nse;3;4,5;\n",
        workbook({"s": [["land", 2010, 2009], ["no", 1.234], ["se", 3, 4.5]]}),
    ],
    ids=["csv", "xlsx"],
)
def test_a_wide_table(content, options):
    reading = load(content, names="land,year", **options)
    assert cells(reading) == [("no", 2010, 1.234), ("se", 2009, 4.5), ("se", 2010, 3)]
    assert names(reading) == ["land", "year"]


def test_a_fault_in_a_wide_table_names_its_own_column():
    assert "row 3, column 'q'" in refusal("a,p,q\nx,1,2\ny,3,oops\n", values="p,q")


@pytest.mark.parametrize("format", ["csv", "parquet", "json"])
def test_a_row_without_a_label_is_refused_or_counted(format):
    content = table_file({"a": ["x", None, "y"], "b": [1, 2, 1], "value": [1, 2, 3]}, format)
    row = 3 if format == "csv" else 2
    assert f"row {row}, column 'a' has no label" in refusal(content)
    reading = load(content, unlabelled="skip")
    assert labels(reading, 1) == [1]
    assert [entry.model_dump() for entry in reading.summary.skipped] == [
        {"reason": "no label", "rows": 1, "first_row": row}
    ]


MOMENTS = [datetime(2024, 1, 31, 23, 30, tzinfo=UTC), datetime(2024, 2, 4, 8, 10, tzinfo=UTC)]
TIME_COLUMNS = {
    "timestamps": (pa.array(MOMENTS, pa.timestamp("ns", "UTC")), None),
    "iso": (["2024-02-01T00:30:00+01:00", "2024-02-04T08:10:00Z"], None),
    "database": (["2024-01-31 23:30:00.123456789 UTC", "2024-02-04 08:10:00 UTC"], None),
    "unix": ([int(moment.timestamp()) for moment in MOMENTS], "unix"),
    "unix_ms": ([int(moment.timestamp()) * 1000 for moment in MOMENTS], "unix_ms"),
    "day first": (["31/01/2024 23:30", "04/02/2024 08:10"], None),
}


@pytest.mark.parametrize("kind", TIME_COLUMNS)
@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("hour", ["2024-01-31 23:00", "2024-02-04 08:00"]),
        ("day", ["2024-01-31", "2024-02-04"]),
        ("week", ["2024-01-29"]),
        ("month", ["2024-01-01", "2024-02-01"]),
        ("year", ["2024-01-01"]),
        ("hour_of_day", ["8", "23"]),
        ("day_of_week", ["3", "7"]),
    ],
)
def test_buckets(kind, unit, expected):
    column, date_format = TIME_COLUMNS[kind]
    content = table_file({"at": column, "b": [1, 1], "value": [1, 2]}, "parquet")
    assert [
        str(label)[:16] for label in labels(load(content, bucket=f"at:{unit}", date_format=date_format))
    ] == expected


def test_buckets_follow_the_clock_of_a_zone():
    content = "at,b\n2024-10-26T22:30Z,x\n2024-10-27T00:30Z,x\n2024-10-27T01:30Z,x\n"
    oslo = {"count": True, "timezone": "Europe/Oslo"}
    assert cells(load(content, bucket="at:day", **oslo)) == [(date(2024, 10, 27), "x", 3)]
    hours = [label.isoformat()[11:] for label in labels(load(content, bucket="at:hour", **oslo))]
    assert hours == ["00:00:00+02:00", "01:00:00+02:00", "02:00:00+02:00", "02:00:00+01:00"]
    assert "not a zone" in refusal(content, bucket="at:day", count=True, timezone="Mars/Base")


@pytest.mark.parametrize(
    ("unit", "start"),
    [
        ("30s", "2024-08-15 10:44:30"),
        ("15min", "2024-08-15 10:30:00"),
        ("6 hours", "2024-08-15 06:00:00"),
        ("quarter", "2024-07-01"),
        ("6months", "2024-07-01"),
        ("10years", "2020-01-01"),
    ],
)
def test_a_bucket_is_any_multiple_of_a_unit(unit, start):
    assert [*map(str, labels(load("at,b\n2024-08-15 10:44:59,x\n", bucket=f"at:{unit}", count=True)))] == [
        start
    ]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("hours", [2, 6])
def test_buckets_of_several_hours_stay_on_the_wall_clock(day, hours):
    content = "at,b\n" + "".join(f"{day}T{hour:02}:30Z,x\n" for hour in (0, 1, 2, 20))
    reading = load(content, bucket=f"at:{hours}h", count=True, timezone="Europe/Oslo")
    starts = [hour + (hour == 2 and "03-31" in day) for hour in range(0, 24, hours)]  # 02:00 is skipped
    found = [label.hour for label in labels(reading)]
    assert len(found) > 3
    assert found in [starts[first : first + len(found)] for first in (0, 1)]
    assert reading.observations.values.sum() == 4


@pytest.mark.parametrize(
    ("unit", "size"), [("day", 92), ("week", 14), ("month", 4), ("quarter", 2), ("year", 2), ("12h", 183)]
)
def test_periods_without_events_are_labels_too(unit, size):
    reading = load("at,b\n2023-12-01,x\n2024-03-01,x\n", bucket=f"at:{unit}", count=True)
    assert reading.observations.index[0].tolist() == [0, size - 1]


def test_one_column_in_two_buckets():
    reading = load("at,value\n2024-03-01 10:15,4\n", bucket="at:day,at:hour_of_day")
    assert (names(reading), cells(reading)) == (["day", "hour_of_day"], [(date(2024, 3, 1), 10, 4)])


def test_arrays_take_names_sentinels_and_implicit_zeros():
    content = npy(np.array([[0, 2], [-99.9, 0]], np.float32))
    reading = load(content, modes="user,item", missing="-99.9", absent="implicit")
    assert (names(reading), cells(reading)) == (["user", "item"], [(0, 1, 2)])
    assert reading.observations.gaps.T.tolist() == [[1, 0]]
    assert "3 names" in refusal(content, modes="a,b,c")
    assert "holds an array" in refusal(content, value="v")


def test_a_record_array_is_a_table():
    records = np.array([("x", 7, 0.5)], [("a", "U3"), ("b", "i4"), ("value", "f8")])
    assert cells(load(npy(records))) == [("x", 7, 0.5)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n", [(1, 2, 1), (2, 1, 1), (3, 3, 1)]),
        ("coordinate real skew-symmetric\n2 2 1\n2 1 4\n", [(1, 2, -4), (2, 1, 4)]),
        ("coordinate integer general\n% note\n2 2 2\n1 2 3\n1 2 4\n", [(1, 2, 7)]),
        ("array real symmetric\n2 2\n1\n2\n3\n", [(1, 1, 1), (1, 2, 2), (2, 1, 2), (2, 2, 3)]),
        ("array real skew-symmetric\n2 2\n5\n", [(1, 2, -5), (2, 1, 5)]),
        ("array real general\n2 2\n1\n2\n3\n4\n", [(1, 1, 1), (1, 2, 3), (2, 1, 2), (2, 2, 4)]),
    ],
)
def test_matrix_market(content, expected):
    assert cells(load(f"%%MatrixMarket matrix {content}")) == expected


def test_frostt_counts_from_one_and_must_say_what_is_absent():
    assert "set `absent`" in refusal("1 3 2 0.5\n", format="tns")
    reading = load("1 3 2 0.5\n", format="tns", absent="zero")
    assert (reading.observations.shape, cells(reading)) == ((1, 3, 2), [(1, 3, 2, 0.5)])
    assert "row 2, column 1" in refusal("1 1 5\n0 1 5\n", format="tns", absent="zero")


def test_a_sparse_array_of_three_axes():
    array = scipy.sparse.coo_array(([5], ([1], [2], [3])), (2, 3, 9))
    assert cells(load(saved(scipy.sparse.save_npz, array))) == [(1, 2, 3, 5)]


@pytest.mark.parametrize(
    "save", [scipy.io.savemat, lambda file, arrays: np.savez(file, **arrays)], ids=["mat", "npz"]
)
def test_several_variables_are_listed(save, tmp_path):
    path = tmp_path / "upload"
    path.write_bytes(saved(save, {"X": np.ones((2, 3, 4)), "y": np.ones((2, 5))}))
    with pytest.raises(InvalidInput, match=r"`variable` to one of X \(2, 3, 4\), y \(2, 5\)"):
        read(path, ReadOptions())
    reading = read(path, ReadOptions(variable="y"))
    assert (reading.observations.shape, reading.summary.read_as) == ((2, 5), {"variable": "y"})


def test_an_option_of_another_format_is_refused(tmp_path):
    (tmp_path / "upload").write_bytes(json_file([[1, 2]]))
    with pytest.raises(InvalidInput, match="skip_rows: it is for csv and xlsx"):
        read(tmp_path / "upload", ReadOptions(skip_rows=1))


@pytest.mark.parametrize(
    ("content_type", "filename", "expected"),
    [
        ("text/csv; charset=utf-8", None, "csv"),
        ("application/vnd.ms-excel", "Sales.CSV", "csv"),
        ("application/gzip", "events.ndjson.gz", "jsonl"),
        ("application/x-npy", None, "npy"),
        ("application/vnd.apache.arrow.stream", "blob", "arrow"),
        ("application/octet-stream", None, None),
    ],
)
def test_format_of(content_type, filename, expected):
    assert format_of(content_type, filename) == expected


def test_the_summary_tells_how_the_file_was_read():
    content = "Report\n\nday;shop;note;value\n31.01.2024;7;;1,5\n\n01.02.2024;7;late;-3\n01.02.2024;8;;NA\n"
    assert load(content, modes="day,shop").summary.model_dump() == {
        "timestamp": None,
        "format": "csv",
        "rows_read": 4,
        "skipped": [
            {"reason": "above the header", "rows": 2, "first_row": 1},
            {"reason": "blank", "rows": 1, "first_row": 5},
        ],
        "ignored_columns": ["note"],
        "read_as": {
            "encoding": "utf-8",
            "delimiter": ";",
            "skip_rows": "2",
            "value": "value",
            "decimal": ",",
            "date_format": "%d.%m.%Y",
        },
        "notes": [],
        "modes": [
            {"name": "day", "size": 2, "type": "date", "sample": ["2024-01-31", "2024-02-01"]},
            {"name": "shop", "size": 2, "type": "integer", "sample": [7, 8]},
        ],
        "observed": 2,
        "missing": 1,
        "repeated": 0,
        "density": 0.5,
        "absent": "missing",
        "duplicates": "keep",
        "values": {"type": "real", "min": -3, "max": 1.5, "mean": -0.75},
        "cells": [
            {"day": "2024-01-31", "shop": 7, "value": 1.5},
            {"day": "2024-02-01", "shop": 7, "value": -3},
        ],
    }


def test_parquet_columns_of_lists_are_left_unread():
    reading = load(table_file({"a": [1], "tags": [["x"]], "b.c": ["y"], "value": [3]}, "parquet"))
    assert (cells(reading), reading.summary.ignored_columns) == ([(1, "y", 3)], ["tags"])


def test_a_workbook_is_read_apart_with_the_options_of_a_route(tmp_path):
    class RouteOptions(ReadOptions):
        dry_run: bool = False

    (tmp_path / "upload").write_bytes(
        workbook({"s": [["at", "b", "value"], [datetime(2024, 3, 1, 9), 7, 0.5]]})
    )
    reading = read(tmp_path / "upload", RouteOptions(bucket="at:day"), filename="Book.xlsx")
    assert cells(reading) == [(date(2024, 3, 1), 7, 0.5)]


def test_a_long_first_of_january_does_not_settle_the_order_of_day_and_month():
    content = "at,b\n" + "01/01/2024 10:00,x\n" * 500_000 + "01/02/2024 10:00,x\n"
    assert "ambiguous" in refusal(content, count=True, bucket="at:day")
    assert len(labels(load(content + "01/13/2024 10:00,x\n", count=True, bucket="at:day"))) == 13


def test_a_stray_time_does_not_make_millions_of_empty_periods():
    assert "from 0204-03-01" in refusal("at,b\n0204-03-01,x\n2024-03-01,x\n", bucket="at:hour", count=True)
