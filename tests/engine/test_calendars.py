"""The calendar that labels show, against those of pandas and dateutil."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dateutil import rrule

from tuckerbox.data.calendar import Calendar
from tuckerbox.data.labels import sort_order
from tuckerbox.data.modes import Mode
from tuckerbox.data.timeline import Timeline, is_dated
from tuckerbox.errors import InvalidInput
from tuckerbox.formats.stored import from_tree
from tuckerbox.formats.upgrades import _calendar_5
from tuckerbox.spec import Time, parse_spec

WORKING = [rrule.MO, rrule.TU, rrule.WE, rrule.TH, rrule.FR]


def line_of(labels, **time):
    return Timeline.of(Mode("t", pa.array(labels)), Time(mode="t", **time))


def every(frequency, count, start=datetime(2022, 1, 1), **rule):
    return list(rrule.rrule(frequency, start, count=count, **rule))


def ranged(start, count, frequency, zone=None):
    return pd.date_range(start, periods=count, freq=frequency, tz=zone, unit="us")


def local(times, zone):
    return times.tz_localize(zone)


HOURS = ranged("2024-01-01", 24 * 70, "h")
SHOP = HOURS[
    (HOURS.hour >= 9) & (HOURS.hour < np.array([17, 17, 17, 21, 17, 13, 0])[HOURS.day_of_week.to_numpy()])
]
CALENDARS = {
    "working days": ranged("2024-01-01", 45, "B"),
    "three days a week": every(rrule.WEEKLY, 45, byweekday=[rrule.MO, rrule.WE, rrule.FR]),
    "opening hours": every(rrule.DAILY, 70, byhour=range(9, 17)),
    "a night shift": every(rrule.DAILY, 70, byhour=[22, 23, 0, 1, 2, 3]),
    "office hours": ranged("2024-01-01 09:00", 200, "bh"),
    "a shop with a late day and a short one": SHOP,
    "a timetable": [t for t in ranged("2024-01-01", 999, "30min") if f"{t:%H%M}" in ("0800", "1230", "1900")],
    "weeks": ranged("2024-01-02", 150, "W-TUE"),
    "four weeks": ranged("2024-01-02", 45, "28D"),
    "ninety minutes": ranged("2024-01-02", 45, "90min"),
    "milliseconds": ranged("2024-01-02", 45, "20ms"),
    "the 30th": [pd.Timestamp("2022-01-30") + pd.DateOffset(months=n) for n in range(45)],
    "the last but two": every(rrule.MONTHLY, 45, bymonthday=-3),
    "the second Tuesday": ranged("2022-01-01", 45, "WOM-2TUE"),
    "the last Friday": every(rrule.MONTHLY, 45, byweekday=rrule.FR(-1)),
    "the first working day": ranged("2022-01-01", 45, "BMS"),
    "the third working day": every(rrule.MONTHLY, 45, byweekday=WORKING, bysetpos=3),
    "the last working day": ranged("2022-01-01 17:30", 45, "BME"),
    "pay day": every(rrule.MONTHLY, 60, byweekday=WORKING, bymonthday=[23, 24, 25], bysetpos=-1),
    "the 15th and the last": ranged("2022-01-01", 45, "SME"),
    "dekads": every(rrule.MONTHLY, 45, bymonthday=[1, 11, 21]),
    "the first and third Monday": every(rrule.MONTHLY, 60, byweekday=[rrule.MO(1), rrule.MO(3)]),
    "quarters' last working days": ranged("2015-01-01", 45, "BQE"),
    "school months": every(rrule.MONTHLY, 65, bymonth=[1, 2, 3, 4, 5, 6, 9, 10, 11, 12]),
    "years": ranged("1980-01-01", 45, "YE"),
    "midnights, into summer time": ranged("2024-02-18", 40, "D", "America/New_York"),
    "midnights, out of it": ranged("2024-10-20", 40, "D", "America/New_York"),
    "months in a zone": ranged("2022-01-01", 45, "MS", "Australia/Melbourne"),
    "six hours on the wall": local(ranged("2024-03-20", 60, "6h"), "Europe/Oslo"),
    "six hours in UTC": ranged("2024-03-20", 950, "6h", "UTC").tz_convert("Europe/Oslo"),
    "opening hours in a zone": local(SHOP[:300] + pd.Timedelta(weeks=8), "Europe/Oslo"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_calendar_is_counted_in_its_own_steps_and_goes_on(name):
    labels = pa.array(CALENDARS[name])
    line, following = line_of(labels[:-25]), labels[-25:].to_pylist()
    np.testing.assert_allclose(line.times, np.arange(len(labels) - 25), atol=1e-9)
    assert line.labels_after(25).to_pylist() == following
    np.testing.assert_allclose(line.times_of(following), np.arange(len(labels))[-25:])


@pytest.mark.parametrize("name", ["working days", "office hours", "the second Tuesday", "dekads", "weeks"])
def test_missing_steps_are_gaps_and_leave_the_calendar_as_it_is(name):
    labels = pa.array(CALENDARS[name])
    kept = np.delete(np.arange(len(labels) - 5), [3, 11, 12, 24])
    line = line_of(labels.take(kept))
    np.testing.assert_allclose(line.times, kept)
    assert line.labels_after(5).to_pylist() == labels[-5:].to_pylist()


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
@pytest.mark.parametrize(("frequency", "count"), [("D", 40), ("D", 400), ("h", 100), ("h", 600), ("MS", 60)])
def test_no_closure_is_made_up_from_chance_gaps_or_an_outage(frequency, count, share):
    labels = pa.array(ranged("2024-01-01", count + 9, frequency))
    for seed in range(3):
        kept = np.random.default_rng(seed).random(count) < share
        kept[count // 3 : count // 2], kept[-2:] = False, True
        assert line_of(labels[:count].filter(kept)).labels_after(9).equals(labels[count:])


def test_a_stray_label_lies_between_the_steps():
    days = [*ranged("2024-01-01", 60, "B"), pd.Timestamp("2024-01-13"), pd.Timestamp("2024-02-01 12:00")]
    line = line_of(sorted(days))
    assert line.times[[9, 10, 11, -1]] == pytest.approx([9, 9 + 1 / 3, 10, 59])
    assert line.labels_after(1).to_pylist() == [datetime(2024, 3, 25)]


def test_a_holiday_may_move_a_day_of_the_month():
    days = ranged(
        "2021-01-01", 40, pd.offsets.CustomBusinessMonthBegin(holidays=["2021-01-01", "2023-05-01"])
    )
    line = line_of(days[:36])
    assert np.rint(line.times).tolist() == list(range(36))
    assert line.labels_after(4).to_pylist() == list(days[36:])


def test_a_time_of_a_kind_never_seen_is_no_time():
    asked = [
        "2024-02-02 16:30",
        "2024-02-02 17:00",
        "2024-02-05 04:00",
        "2024-02-10 10:00",
        "2023-12-29 16:00",
    ]
    times = line_of(CALENDARS["office hours"]).times_of(asked)
    assert np.isnan(times).tolist() == [False, True, True, True, False]
    assert times[-1] == -1


def test_any_date_stands_for_its_month():
    line = line_of(ranged("2023-01-01", 12, "ME"))
    assert line.times_of(["2024-01-02", "2024-01", "2024-02-28"]).tolist() == [12, 12, 13]


@pytest.mark.parametrize("step", ["h", "30min", "min"])
@pytest.mark.parametrize("change", ["2024-03-31 01:00Z", "2024-10-27 01:00Z"])
def test_a_change_of_clocks_loses_no_time_and_moves_no_season(change, step):
    times = ranged(pd.Timestamp(change) - pd.Timedelta("5h"), 400, step).tz_convert("Europe/Oslo")
    labels, size = pa.array(times), times[1] - times[0]
    walls = times.tz_localize(None)
    line = line_of(labels)
    assert (np.diff(line.times) > 0).all()
    assert line.times[-1] == (walls[-1] - walls[0]) / size
    for last in times.searchsorted(pd.Timestamp(change)) + np.arange(-3, 3):
        assert line_of(labels[:last]).labels_after(5).equals(labels[last : last + 5])


def test_offsets_in_text_are_a_wall_clock_and_a_zone_gives_their_future():
    texts = [time.isoformat() for time in ranged("2024-03-20 09:00", 240, "D", "Europe/Oslo")]
    assert line_of(texts[:20]).times.tolist() == list(range(20))
    assert line_of(texts[:20]).labels_after(2).to_pylist() == texts[20:22]
    assert line_of(texts[:5], timezone="Europe/Oslo").labels_after(235).to_pylist() == texts[5:]
    hours = [time.isoformat() for time in ranged("2024-10-26", 60, "h", "Europe/Oslo")]
    assert line_of(hours).times[[25, 26, 27, 28, 59]].tolist() == [25, 26, 26.5, 27, 58]


def test_a_zone_in_the_spec_is_the_wall_clock_of_utc_and_of_times_without_one():
    noons = ranged("2024-03-20 12:00", 20, "D", "Europe/Oslo")
    texts = [f"{time:%Y-%m-%dT%H:%MZ}" for time in noons.tz_convert("UTC")]
    assert line_of(texts[:8], timezone="Europe/Oslo").labels_after(12).to_pylist() == texts[8:]
    line = line_of(["2024-03-31 00:00", "2024-03-31 01:00"], timezone="Europe/Oslo")
    assert line.labels_after(2).to_pylist() == ["2024-03-31 03:00", "2024-03-31 04:00"]
    assert line.times_of(["2024-03-31T10:00Z", "2024-03-31 12:00"]).tolist() == [12, 12]


@pytest.mark.parametrize("seconds", [[0, 3, 7], [-2, 0, 2], None], ids=["late", "around", "jitter"])
def test_loggers_some_seconds_apart_share_their_steps(seconds):
    ticks, rng = ranged("2024-01-01", 103, "5min"), np.random.default_rng(0)
    shifts = np.tile(seconds, (100, 1)) if seconds else rng.integers(-4, 5, (100, 3))
    stamps = {tick + timedelta(seconds=int(s)): n for n, tick in enumerate(ticks[:100]) for s in shifts[n]}
    line = line_of(sorted(stamps))
    assert np.rint(line.times).tolist() == sorted(stamps.values())
    assert line.labels_after(3).to_pylist() == list(ticks[100:])


@pytest.mark.parametrize(
    "labels",
    [
        ["2023Q2", "2023Q3", "2023Q4", "2024Q1", "2024Q2"],
        ["Q3 2023", "Q4 2023", "Q1 2024", "Q2 2024", "Q3 2024"],
        ["2023-Q4", "2024-Q1", "2024-Q2"],
        ["2022 H2", "2023 H1", "2023 H2", "2024 H1"],
        ["2019 Sep", "2019 Oct", "2019 Nov", "2019 Dec", "2020 Jan"],
        ["May-2019", "June-2019", "July-2019", "August-2019"],
        ["2023M11", "2023M12", "2024M01", "2024M02"],
        ["11/2023", "12/2023", "01/2024", "02/2024", "03/2024"],
        ["2020-W51", "2020-W52", "2020-W53", "2021-W01"],
        ["2024 W51", "2024 W52", "2025 W01", "2025 W02"],
        [202311, 202312, 202401, 202402],
        [202351, 202352, 202401, 202402],
        [2024013122, 2024013123, 2024020100, 2024020101],
        [202399, 202400, 202401, 202402],
    ],
    ids=str,
)
def test_periods_as_people_write_them(labels):
    assert sort_order(pa.array(labels[::-1])).to_pylist() == list(range(len(labels)))[::-1]
    line = line_of(labels[:-2])
    assert line.labels_after(2).to_pylist() == labels[-2:]
    assert line.times_of(labels).tolist() == list(range(len(labels)))
    assert is_dated(line.mode) == isinstance(labels[0], str)  # digits may be ids


@pytest.mark.parametrize(
    ("labels", "step", "following"),
    [
        (["2024-01-01 10:00", "2024-01-01 11:00"], "15min", ["2024-01-01 11:15", "2024-01-01 11:30"]),
        ([date(2024, 1, 1), date(2024, 7, 1)], "quarter", [date(2024, 10, 1), date(2025, 1, 1)]),
        ([date(2024, 1, 31)], "month", [date(2024, 2, 29), date(2024, 3, 31)]),
        (ranged("2024-01-01", 20, "B").date, "1d", [date(2024, 1, 29), date(2024, 1, 30)]),
        ([10, 20], 5, [25, 30]),
        ([202311, 202312], 1, [202313, 202314]),
    ],
)
def test_a_given_step(labels, step, following):
    assert line_of(labels, step=step).labels_after(2).to_pylist() == following


@pytest.mark.parametrize(
    ("name", "seasons", "periods"),
    [
        ("working days", ["week", "year"], [5, 261]),
        ("working days", [7, 14], [5, 10]),
        ("working days", [5], [5]),
        ("opening hours", ["day", "week"], [8, 56]),
        ("office hours", ["day", "week"], [8, 40]),
        ("office hours", [24, 168], [8, 40]),
        ("a shop with a late day and a short one", ["day"], [48]),
        ("weeks", ["year"], [52]),
        ("the 15th and the last", ["year"], [24]),
        ("school months", ["year"], [10]),
    ],
)
def test_seasons_leave_out_what_is_closed(name, seasons, periods):
    line = line_of(CALENDARS[name])
    assert line.periods(seasons) == periods
    assert line.periods([line.calendar.season(period) for period in periods]) == periods


@pytest.mark.parametrize(
    ("labels", "time", "cause"),
    [
        (["2024-01-01", "2024-01-02"], {"timezone": "Mars/Base"}, "timezone: 'Mars/Base' is not a zone"),
        (["2024-01-01", "2024-01-02"], {"step": "5m"}, "step: '5m' is not a unit"),
        (["2024-01-01", "2024-01-02"], {"step": 2}, "step: 2.0 is not a unit"),
        (["2024-01-01", "2024-01-02"], {"step": -1}, "step: .* a number above 0"),
        ([date(2024, 1, 1), date(2024, 1, 2)], {"step": "6h"}, "finer than labels"),
        (["2024Q1", "2024Q2"], {"step": "month"}, "finer than labels"),
        (["2024-01-01", "2024-01-02"], {"seasons": ["day"]}, "has 1 in a day"),
        (["2024-01-01", "2024-01-02"], {"seasons": ["month"]}, "seasons.0: .*'month' is not \"day\""),
        ([1, 2], {"seasons": ["week"]}, "plain numbers"),
        ([1, 2], {"step": "1h"}, "plain numbers"),
        ([1, 2], {"timezone": "UTC"}, "plain numbers"),
        (["2024-01-01", "2024-01-01 00:00"], {}, "two labels"),
        (["2019 Oct", "2019 Sep"], {}, "upload the file again"),
    ],
)
def test_a_spec_that_does_not_suit_the_labels_is_told_why(labels, time, cause):
    def periods():
        asked = parse_spec({"time": {"mode": "t"} | time}).time
        return Timeline.of(Mode("t", pa.array(labels)), asked).periods(asked.seasons)

    with pytest.raises(InvalidInput, match=cause):
        periods()


@pytest.mark.parametrize("name", ["years", "weeks", "quarters' last working days"])
def test_steps_end_with_the_year_9999(name):
    with pytest.raises(InvalidInput, match="pass the last time"):
        line_of(CALENDARS[name]).labels_after(500_000)


@pytest.mark.parametrize(
    ("labels", "step", "following", "asked", "time"),
    [
        (ranged("2024-01-01", 20, "B"), 864e8, "2024-01-27 00:00:00", "2024-01-06", 5),
        (
            ranged("2024-03-29", 3, "D", "Europe/Oslo"),
            864e8,
            "2024-04-01 01:00:00+02:00",
            "2024-04-01T23:00Z",
            4,
        ),
        (ranged("2023-01-01", 4, "QE").date, 3, "2024-03-31", "2024-01-10", 10 / 3),
        ([202311, 202312], 1, "202313", 202401, 90),
        ([20240130, 20240131], 864e8, "20240201", 20240202, 3),
    ],
)
def test_a_model_from_before_calendars_keeps_its_even_steps(labels, step, following, asked, time):
    mode = Mode("t", pa.array(labels))
    line = Timeline.on(mode, from_tree(Calendar, _calendar_5(mode.labels, step)))
    assert str(line.labels_after(1)[0]) == following
    assert line.times_of([asked]) == pytest.approx([time])
