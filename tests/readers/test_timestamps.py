"""`timestamp`: a log's rows keep their times, however these are written."""

import re
from datetime import UTC, date, datetime, timedelta
from urllib.parse import parse_qsl

import pytest

from tests.readers.files import cells, load, npy, refusal, table_file

NOON = datetime(2024, 3, 31, 12, tzinfo=UTC).timestamp()
LOG = {"user": ["bob", "ann", "ann", "ann"], "item": [7, 9, 7, 9], "event": ["buy", "view", "view", "view"]}
HOURS = [2, 3, 0, 1]


def events(reading):
    data = reading.observations
    labels = (mode.labels_at(row) for mode, row in zip(data.modes, data.events.index, strict=True))
    return list(zip(*labels, data.events.values.tolist(), data.events.times.tolist(), strict=True))


def log_with(times):
    return "user,item,ts\n" + "".join(f"u{n},i{n},{time}\n" for n, time in enumerate(times))


@pytest.mark.parametrize("format", ["csv", "parquet", "arrow", "json", "jsonl", "xlsx"])
@pytest.mark.parametrize("as_dates", [False, True])
def test_a_raw_log_needs_only_its_time_column(format, as_dates):
    times = [datetime(2024, 3, 31, 12 + hour) if as_dates else int(NOON) + 3600 * hour for hour in HOURS]
    reading = load(table_file(LOG | {"ts": times}, format), format=format, timestamp="TS")
    assert cells(reading) == [("ann", 7, "view", 1), ("ann", 9, "view", 2), ("bob", 7, "buy", 1)]
    assert events(reading) == [
        ("ann", 7, "view", 1, NOON),
        ("ann", 9, "view", 1, NOON + 3600),
        ("bob", 7, "buy", 1, NOON + 7200),
        ("ann", 9, "view", 1, NOON + 10800),
    ]
    summary = reading.summary
    assert (summary.absent, summary.notes, summary.ignored_columns) == ("implicit", [], [])
    assert dict(summary.timestamp) == {
        "column": "ts",
        "first": "2024-03-31T12:00:00Z",
        "last": "2024-03-31T15:00:00Z",
    }


@pytest.mark.parametrize(
    ("text", "seconds", "options"),
    [
        ("2024-03-31T14:00:00+02:00", NOON, {}),
        ("2024-03-31 12:00:00.250 UTC", NOON + 0.25, {}),
        ("31/03/2024 12:00", NOON, {}),
        ("2024-03-31", NOON - 43200, {}),
        ("20240331", NOON - 43200, {}),
        ("20240331120000", NOON, {}),
        ("31032024", NOON - 43200, {"date_format": "%d%m%Y"}),
        (" 1711886400.5", NOON + 0.5, {}),
        ("1711886400000", NOON, {}),
        ("1711886400000000000", NOON, {}),
        ("5000", 5, {"date_format": "unix_ms"}),
        ("27", 27, {}),
    ],
)
def test_times_as_they_are_written(text, seconds, options):
    assert events(load(log_with([text]), timestamp="ts", **options))[0][-1] == seconds


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([1711886400, 1711886401, 1711886400000], "row 4, column 'ts' looks like unix_ms"),
        ([1711886400, 1711886401, "soon"], "row 4, column 'ts': 'soon'"),
        (["2024-03-31", "2024-04-01", "soon"], "row 4, column 'ts': 'soon'"),
        (["01/02/2024", "02/03/2024"], "ambiguous"),
        (["2024-03-31", ""], "row 3, column 'ts' has no time"),
        (["", "NA"], "row 2, column 'ts' has no time"),
    ],
)
def test_times_that_cannot_be_read_are_named(times, cause):
    assert cause in refusal(log_with(times), timestamp="ts")


def test_options_that_contradict_the_timestamp_are_named():
    log = log_with([1711886400000])
    assert "years 1 to 9999" in refusal(log, timestamp="ts", date_format="unix")
    assert "cannot also be" in refusal(log, timestamp="ts", modes="user,ts")
    assert "no column 'when'" in refusal(log, timestamp="when")
    assert "timestamp: the file holds an array" in refusal(npy([[1, 2], [3, 4]]), timestamp="ts")


def test_a_row_without_a_time_may_be_skipped():
    reading = load(log_with([3, "NULL", 1]) + ",,\n", timestamp="ts", unlabelled="skip")
    assert events(reading) == [("u2", "i2", 1, 1), ("u0", "i0", 1, 3)]
    assert {(each.reason, each.first_row) for each in reading.summary.skipped} == {
        ("no time", 3),
        ("blank", 5),
    }
    assert (reading.summary.timestamp.first, reading.observations.shape) == (1, (2, 2))


def test_ratings_keep_every_row_while_their_cells_are_settled():
    table = "user,item,rating,ts\nann,tea,2,10\nann,tea,5,20\nbob,tea,,30\nbob,jam,4,5\n"
    reading = load(table, timestamp="ts", duplicates="mean")
    assert cells(reading) == cells(load(table, modes="user,item", value="rating", duplicates="mean"))
    assert events(reading) == [("bob", "jam", 4, 5), ("ann", "tea", 2, 10), ("ann", "tea", 5, 20)]
    assert (reading.summary.absent, reading.summary.read_as["value"]) == ("missing", "rating")


def test_wide_tables_and_buckets_of_the_same_column():
    table = "user,ts,tea,jam\nann,2024-03-31,1,\nbob,2024-03-30,2,3\n"
    options = {"modes": "user,ts", "values": "*", "bucket": "ts:day_of_week"}
    assert events(load(table, timestamp="ts", **options)) == [
        ("bob", 6, "jam", 3, NOON - 129600),
        ("bob", 6, "tea", 2, NOON - 129600),
        ("ann", 7, "tea", 1, NOON - 43200),
    ]


def test_visitors_who_come_once_are_no_row_ids():
    table = "visitor,item,event,ts\n" + "".join(f"v{n % 5000},i{n % 50},view,{n}\n" for n in range(6000))
    assert load(table, timestamp="ts").observations.shape == (5000, 50, 1)


@pytest.mark.parametrize("options", [{}, {"count": True}])
@pytest.mark.parametrize(
    ("header", "row", "modes", "rated"),
    [
        ("user,item,ts,event", "{u},{i},{unix},view", "user item event", False),
        ("Created At;user;item", "{day} 10:30;{u};{i}", "user item", False),
        ("id,user,item,time,basket", "{n},{u},{i},{day},", "user item", False),
        ("user,item,rating,timestamp", "{u},{i},{stars},{unix}", "user item", True),
        ("user,item,grade,t", "{u},{i},{stars}.5,{unix}000", "user item", True),
    ],
)
def test_a_log_is_read_at_once_or_by_the_query_that_its_refusal_offers(header, row, modes, rated, options):
    rows = (
        row.format(
            n=n, u=n % 7, i=n % 5, stars=n % 3 + 1, unix=int(NOON) + n, day=date(2024, 1, 1) + timedelta(n)
        )
        for n in range(40)
    )
    table = "\n".join([header, *rows])
    if options or header.startswith("id"):
        options = options | dict(parse_qsl(re.findall(r"`\?(.*?)`", refusal(table, **options))[0]))
    summary = load(table, **options).summary
    assert [mode.name for mode in summary.modes] == modes.split()
    assert summary.absent == ("missing" if rated and "count" not in options else "implicit")
    assert summary.timestamp.first.startswith("2024")


def test_a_log_that_was_read_with_its_days_as_a_mode_is_told_of_the_option():
    reading = load(log_with(["2024-03-30", "2024-03-31"]), count=True, absent="implicit")
    assert (len(reading.observations.modes), reading.observations.events) == (3, None)
    assert "`timestamp=ts`" in reading.summary.notes[0]
