"""Ordinary tables with no options, the questions about the others, and later files of the same table."""

import json
import re
from collections import Counter
from datetime import date, datetime, timedelta
from urllib.parse import parse_qsl

import pytest

from tests.readers.files import cells, load, refusal, table_file
from tuckerbox.data.conforming import conformed
from tuckerbox.data.merge import merge
from tuckerbox.errors import InvalidInput
from tuckerbox.forgetting import erase_from_dataset
from tuckerbox.formats.dataset_file import dataset_tree, load_observations, observations_from
from tuckerbox.readers.table.column_kinds import SAMPLE_ROWS

START = 1_700_000_000


def day(n):
    return date(2024, 1, 1) + timedelta(n)


def hour(n):
    return datetime(2024, 1, 1) + timedelta(hours=n)


def csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def named(data):
    """The stored cells, whatever the order of the modes. Times are spelled one way."""
    return Counter(
        (*sorted((name, str(label).replace("T", " ")) for name, label in data.cell(n).items()), value)
        for n, value in enumerate(data.values.tolist())
    )


def offers(content, **options):
    return [dict(parse_qsl(query)) for query in re.findall(r"`\?(.*?)`", refusal(content, **options))]


# By header: a row, and the options that say what a person means by it.
RATINGS = {"modes": "user,item", "value": "rating"}
LOG = {"modes": "user,item", "count": True, "timestamp": "ts"}
TABLES = {
    "user,item,rating": (lambda n: (n % 7, n % 11, n % 5 + 1), RATINGS),
    "user,item,rating,price": (lambda n: (n % 7, n % 11, n % 5 + 1, n % 4 / 2), RATINGS),
    "userId,movieId,rating,timestamp": (
        lambda n: (n % 7, n % 11, n % 5 + 1, START + n**3),
        {"modes": "userId,movieId", "value": "rating", "timestamp": "timestamp"},
    ),
    "user,item,ts,value": (
        lambda n: (n % 7, n % 11, START + n**3, n / 2),
        {"modes": "user,item", "timestamp": "ts"},
    ),
    "user,item,ts": (lambda n: (n % 7, n % 11, START + n * 1.25), LOG),
    "ts,user,item,price": (lambda n: (hour(n // 9), f"u{n % 7}", n % 11, n % 4 / 2), LOG),
    "user,item,hour,value": (lambda n: (n % 7, n % 11, hour(n // 3), n), {"modes": "user,item,hour"}),
    "sensor,ts,count": (lambda n: (n % 2, hour(n // 2), n % 9), {"modes": "sensor,ts", "value": "count"}),
    "series,time,value": (lambda n: ("only", hour(n), n / 2), {"modes": "series,time"}),
    "id,date,value": (lambda n: (n % 30, day(n // 30), n / 2), {"modes": "id,date"}),
    "ds,y": (lambda n: (day(n), n % 9), {"modes": "ds", "value": "y"}),
    "year,births": (lambda n: (1900 + n, n % 9), {"modes": "year", "value": "births"}),
    "date,sales,store": (lambda n: (day(n // 3), n, n % 3), {"modes": "date,store", "value": "sales"}),
    "time,north,south": (lambda n: (hour(n), n % 7, n % 5), {"modes": "time", "values": "*"}),
    "day,gusts,wind": (lambda n: (day(n), n // 2 * 3 + n % 3, n + 0.5), {"modes": "day", "values": "*"}),
    "date,well,depth": (lambda n: (day(n // 3), n % 3, n + 0.5), {"modes": "date,well", "value": "depth"}),
    "date,rain,temp": (lambda n: (day(n), n % 4, n + 0.5), {"modes": "date", "values": "*"}),
    "date,id,arm,y": (
        lambda n: (day(n // 30), n % 30, "ab"[n % 2], n),
        {"modes": "date,id,arm", "value": "y"},
    ),
    "household,plug,ts,kwh": (
        lambda n: (f"h{n % 2}", "ab"[n // 2 % 2], hour(n), n + 0.5),
        {"modes": "household,plug,ts", "value": "kwh"},
    ),
    "shop,Q1,Q2,Q3": (lambda n: (f"s{n}", n % 3, n % 5, n + 0.5), {"modes": "shop", "values": "*"}),
    "x,y,height": (lambda n: (n % 9, n // 9, n + 0.5), {"modes": "x,y", "value": "height"}),
    "land,2022,2023": (lambda n: (f"l{n}", n, n / 2), {"modes": "land", "values": "*"}),
    "country,code,unit,year,value": (
        lambda n: (f"land {n % 6}", f"L{5 - n % 6}", "kg", 2000 + n // 6, n),
        {"modes": "country,year"},
    ),
    "store,brand,region,date,sales": (
        lambda n: (n % 3, n % 2, "ns"[n // 6 % 2], day(n // 30), n),
        {"modes": "store,brand,region,date", "value": "sales"},
    ),
}


def table(header, numbers=range(90)):
    return csv(header, map(TABLES[header][0], numbers))


@pytest.mark.parametrize("header", TABLES)
def test_an_ordinary_table_is_read_as_a_person_means_it(header):
    row, options = TABLES[header]
    meant = load(table(header), **options)
    typed = table_file(
        dict(zip(header.split(","), zip(*map(row, range(90)), strict=True), strict=True)), "parquet"
    )
    for reading in (load(table(header)), load(typed)):
        assert named(reading.observations) == named(meant.observations)
        assert (reading.summary.absent, reading.summary.timestamp) == (
            meant.summary.absent,
            meant.summary.timestamp,
        )


LATER = {
    "one row": [91],
    "a few": [90, 97, 110],
    "one day": range(90, 120),
    "one series": range(90, 90 + 42 * 25, 42),
    "two series": range(90, 90 + 3 * 40, 3),
    "scattered": range(92, 92 + 37 * 25, 37),
}


@pytest.mark.parametrize("header", TABLES)
def test_a_later_file_joins_the_first(header):
    first = observations_from(dataset_tree(load(table(header)).observations))  # as a model stores it
    for kind, numbers in LATER.items():
        both = load(table(header, [*range(90), *numbers]), **TABLES[header][1]).observations
        # Wells that take turns, a day each, look like a second series to a reader that has no model.
        for like in [first] if (header, kind) == ("date,well,depth", "scattered") else [first, None]:
            merged = merge(first, load(table(header, numbers), like=like).observations).observations
            assert named(merged) == named(both), kind
            assert not both.events or merged.events.times.tolist() == both.events.times.tolist(), kind
            assert merged.left_out == first.left_out


def test_a_later_file_does_not_bring_another_column_as_the_values():
    header = "user,item,rating,price"
    prices = load(table(header), value="price", modes="user,item").observations
    with pytest.raises(InvalidInput, match="those of 'rating', and the model's those of 'price'"):
        merge(prices, load(table(header)).observations)
    assert merge(prices, load(table(header, [91]), **RATINGS).observations).new.sum() == 1


def test_json_lines_need_no_format():
    lines = "".join(json.dumps({"user": user, "item": 7, "rating": 4}) + "\n" for user in "ab")
    assert cells(load(lines)) == [("a", 7, 4), ("b", 7, 4)]
    assert "format=jsonl" in refusal(lines, format="json")


def test_columns_that_repeat_by_chance_come_back_from_the_stored_file(tmp_path):
    first = load(csv("a,b,c,d,value", ((n % 2, n % 3, n % 5, n % 7, n) for n in range(40)))).observations
    later = csv("a,b,c,d,value", ((n % 4, 3 - n % 4, 9, n, n) for n in range(8) for _ in range(3)))
    (reading := load(later)).save(tmp_path / "later")
    assert reading.summary.ignored_columns == ["b", "c"]
    assert named(conformed(load_observations(tmp_path / "later"), first)) == named(
        load(later, modes="a,b,c,d").observations
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["x,X,lb,2030,1"], "'unit' held only 'kg'"),
        (["x,X,kg,2030,1", "x,Y,kg,2030,2"], "'code' repeated 'country'"),
    ],
)
def test_a_left_out_column_that_starts_to_matter_is_not_passed_over(rows, cause):
    header = "country,code,unit,year,value"
    first, later = load(table(header)).observations, "\n".join([header, *rows])
    with pytest.raises(InvalidInput, match=cause):
        merge(first, load(later).observations)
    assert merge(first, load(later, modes="country,year").observations).new.sum() == len(rows)


def test_left_out_columns_are_announced_and_can_be_asked_for():
    content = table("country,code,unit,year,value")
    summary = load(content).summary
    assert summary.ignored_columns == ["code", "unit"]
    assert "'code' repeats 'country'" in summary.notes[0]
    assert load(content, modes="country,code,unit,year").observations.shape == (6, 6, 1, 15)
    assert load(content, names="a,b,c,d").observations.shape == (6, 6, 1, 15)


def test_erasing_a_label_erases_its_twin(tmp_path):
    labels = {"country": ["land 0"]}
    load(table("country,code,unit,year,value")).save(tmp_path / "before")
    shown = str(erase_from_dataset(tmp_path / "before", tmp_path / "after", labels)).encode()
    for left in (shown, (tmp_path / "after").read_bytes()):
        assert (b"land 1" in left, b"land 0" in left, b"L5" in left) == (True, False, False)


def test_a_left_out_label_can_be_erased(tmp_path):
    load(table("country,code,unit,year,value")).save(tmp_path / "before")
    assert erase_from_dataset(tmp_path / "before", tmp_path / "after", {"unit": ["kg"]}) == {}


def test_the_reply_names_the_value_and_shows_cells():
    summary = load("user,item,stars\nann,tea,4\nbob,jam,2\n").summary
    assert summary.read_as["value"] == "stars"
    assert summary.cells == [
        {"user": "ann", "item": "tea", "value": 4},
        {"user": "bob", "item": "jam", "value": 2},
    ]
    assert load(table("time,north,south")).summary.read_as["values"] == "north,south"


@pytest.mark.parametrize(
    ("header", "row", "meant"),
    [
        ("user,item", lambda n: (n % 7, n % 11), {"count": "true", "absent": "implicit"}),
        ("user,item,quantity,ts", lambda n: (n % 7, n % 11, n % 3 + 1, START + n**3), {"duplicates": "sum"}),
        ("sensor,ts,temp,rain", lambda n: (n % 3, hour(n // 3), n / 2, n % 4), {"values": "temp,rain"}),
        ("shop,date,units,price", lambda n: (n % 3, day(n // 3), n % 8, n / 2), {"value": "units"}),
        ("unique_id,ds,y,price", lambda n: (n % 3, day(n // 3), n % 8, n / 2), {"value": "y"}),
        ("user,item,date,price", lambda n: (n % 3, n % 5, day(n // 9), n / 2), {"value": "price"}),
        ("item_id,timestamp,target", lambda n: (f"i{n % 3}", hour(n // 3), n % 7), {"value": "target"}),
        ("lat,lon,day,temp", lambda n: (n % 2 / 2, n % 3 / 2, day(n // 6), n / 2), {"modes": "lat,lon,day"}),
        ("state,people,deaths", lambda n: (f"s{n}", 9 * n, n % 7), {"values": "people,deaths"}),
        ("name,tea,jam,units", lambda n: (f"s{n}", n % 17, n % 13, n % 7), {"values": "tea,jam,units"}),
        ("user,item,rating,ts", lambda n: (n % 7, f'"1,00{n % 9}"', 4, START + n**3), {"modes": "user,item"}),
        ("page,ts", lambda n: (f"p{n % 3}", START + n**3), {"bucket": "ts:hour", "date_format": "unix"}),
        ("host,ts,load", lambda n: (n % 5, START + n**3, n / 2), {"bucket": "ts:hour", "value": "load"}),
        (",a,b,value", lambda n: (n, f"a{n % 7}", f"b{n % 11}", n), {"modes": "a,b"}),
        ("ts,src,dst", lambda n: (START + n**3, n % 7, n % 11), {"timestamp": "ts"}),
        ("a,b,c", lambda n: (n % 7, n % 11, START + n / 4), {"timestamp": "c"}),
        ("date,North Store,South", lambda n: (day(n), n % 7, n), {"values": "North Store,South"}),
        ("a,b,c,d", lambda n: (n % 7, n % 11, n % 5, START + n**3), {"value": "c", "timestamp": "d"}),
        ("shop,tea,jam,Total", lambda n: (f"s{n}", n, n % 3, 2 * n), {"value": "Total"}),
        ("a,b,c", lambda n: (n % 7, n % 11, n), {"modes": "a,b", "value": "c"}),
        ("land,year,people,gdp", lambda n: ("ab"[n % 2], n // 2, n**2, n / 2), {"values": "people,gdp"}),
        ("shop,date,stock,sales", lambda n: (n % 4, day(n // 4), n % 17, n), {"modes": "shop,date"}),
        ("dose,mass,arm", lambda n: (n % 4 / 2, n**2, "ab"[n % 2]), {"value": "mass"}),
        ("east,west,Date", lambda n: (n**2, 3 * n, 95 + n / 12), {"values": "east,west", "modes": "Date"}),
        ("date,Line,Plant", lambda n: (day(n), n**2, n % 7), {"values": "Line,Plant"}),
        ("ts,probe,temp", lambda n: (START + n**3, n % 3, n / 2), {"modes": "ts,probe"}),
        (
            "day,mote,temp,light",
            lambda n: (day(n // 4), n % 4, n / 2, n / 4),
            {"values": "temp,light", "modes": "day,mote"},
        ),
        ("arm,oral,math", lambda n: ("ab"[n % 2], n % 17, n % 7 * 1.0 or ""), {"values": "oral,math"}),
        ("shop,Q4", lambda n: (f"s{n}", n % 7), {"values": "Q4", "modes": "shop"}),
        (
            "user;isbn;rating",
            lambda n: [f"{n};{'9,78292E+12' if n == 3 else f'0{n}X'};5"],
            {"value": "rating"},
        ),
    ],
)
def test_a_doubtful_table_is_offered_readings_that_keep_its_rows(header, row, meant):
    content = csv(header, map(row, range(40)))
    found = offers(content)
    assert any(meant.items() <= query.items() for query in found), found
    for query in found:
        reading = load(content, **query)
        kept = reading.observations.values.sum() if "count" in query else len(cells(reading))
        kept += reading.summary.missing + ("duplicates" in query) * reading.summary.repeated
        assert kept % 40 == 0, query
        assert not [skipped for skipped in reading.summary.skipped if skipped.reason != "above the header"]


@pytest.mark.parametrize("options", [{}, {"values": "1/22/20..1/23/20"}])
def test_the_advice_for_blank_labels_keeps_every_value(options):
    content = "Province,Country,1/22/20,1/23/20\n,Albania,0,2\n,,,\nOntario,Canada,4,5\nQuebec,Canada,6,7\n"
    [query] = offers(content, **options)
    assert [(province, value) for province, _, _, value in cells(load(content, **query))] == [
        *(("(blank)", 0), ("(blank)", 2), ("Ontario", 4), ("Ontario", 5), ("Quebec", 6), ("Quebec", 7))
    ]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_readings_that_repeat_are_not_offered_as_modes(format):
    rows = [(day(n // 24), n % 24, n % 7 / 2, n % 5, n / 2) for n in range(96)]
    columns = dict(zip(("date", "hour", "co", "no2", "rain"), zip(*rows, strict=True), strict=True))
    found = offers(table_file(columns, format))
    assert found[0] == {"values": "co,no2,rain", "modes": "date,hour"}
    assert {query["modes"] for query in found} == {"date,hour"}


def test_a_long_table_sorted_by_its_series_is_not_taken_for_a_wide_one():
    rows = ((START + 60 * n, well, n % 9) for well in (1, 2) for n in range(SAMPLE_ROWS))
    assert {"value": "depth", "modes": "ts,well"} in offers(csv("ts,well,depth", rows))


def test_whole_numbers_that_group_a_modes_labels_stay_a_mode():
    rows = ((day(n // 30), f"s{n % 30}", n % 30 // 2, n + 0.5) for n in range(90))
    assert load(csv("date,shop,area,sales", rows)).observations.shape == (3, 30, 15)


def test_one_year_of_a_wide_table_is_told_its_option():
    assert "`values`" in refusal("land,2024\nx,1\ny,2\n")
    assert cells(load("land,2024\nx,1\ny,2\n", values="2024")) == [("x", 2024, 1), ("y", 2024, 2)]


def test_years_beside_their_total_are_no_modes():
    assert "totals=skip" in refusal("shop,2023,2024,Total\nn,1,2,3\ns,3,5,8\n")


def test_a_reading_that_loses_rows_says_so():
    message = refusal("shop,date,value\nx,2024-01-01,1\ny,,2\n")
    assert "losing the rows that lack" in message
    assert "unlabelled=keep" not in message
