"""Headers, comments, totals, footers, flags and delimiters: no row is lost, and none counts twice."""

import re
from datetime import date, datetime

import pytest

from tests.readers.files import cells, labels, load, refusal, table_file, workbook

LONG = "shop,item,value\nnorth,tea,1.5\nnorth,rye,2\nsouth,tea,4\n"
CELLS = [("north", "rye", 2), ("north", "tea", 1.5), ("south", "tea", 4)]
WIDE = {"modes": "shop", "values": "*"}
WIDE_CELLS = [("north", 2023, 1), ("north", 2024, 2), ("south", 2023, 3), ("south", 2024, 5)]


def advised(content, option, **options):
    """The reading after doing what the refusal says about this option."""
    setting = re.search(f"`{option}=([^`]+)`", refusal(content, **options))[1]
    return load(content, **options, **{option: setting})


def skipped(reading):
    return [(entry.reason, entry.rows, entry.first_row) for entry in reading.summary.skipped]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1\t10\t4\n1\t11\t3\n2\t10\t5\n", {}),
        ("1\t10\t4\n1\t11\t3\n2\t10\t5\n", {"value": "4"}),
        ("ann,tea,4\nbob,rye,3\n", {"value": "4"}),
        ("u1,i7\nu2,i9\nu3,i12\n", {"count": True}),
        ("ann,tea\nann,rye\nbob,oat\n", {"count": True}),
        ("2024-01-01,5,7\n2024-01-02,6,8\n", {"values": "5,7"}),
        ("ann,2019,4\nbob,2020,3\n", {}),
        ("1,,4\n1,11,3\n2,10,5\n", {"value": "3"}),
    ],
)
def test_a_first_row_of_data_is_not_taken_for_the_header(content, options):
    assert "`header=false`" in refusal(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "observed"),
    [
        ("0,1,2\n5,6,7\n8,9,1\n", {"value": "2"}, 2),
        ("shop,item,2019\nx,a,4\ny,b,3\n", {"value": "2019"}, 2),
        ("shop,1,2\nx,3,4\ny,5,6\n", {"values": "1..2"}, 4),
        ("1,10,4\n1,11,3\n2,10,5\n", {"value": "4", "skip_rows": 0}, 2),
    ],
)
def test_numbers_may_name_columns(content, options, observed):
    assert load(content, **options).summary.observed == observed


@pytest.mark.parametrize("options", [{}, {"value": "qty"}])
@pytest.mark.parametrize(
    "above", ["# sales\n", "# by shop, item, and year\n# in units, or kg, each\n", "#a;b;c\n" * 300]
)
def test_comments_are_no_rows(above, options):
    content = above + LONG.replace("value", "qty").replace("south", "# checked, twice\nsouth") + "#end\n"
    reading = load(content, **options)
    assert cells(reading) == CELLS
    assert ("comment", 2, above.count("\n") + 4) in skipped(reading)


@pytest.mark.parametrize(
    ("above", "line"), [("", "#north,oat,9"), ("", "# south,oat,9"), ("# sales\n", "# one, two, three")]
)
def test_a_comment_as_wide_as_the_table_is_asked_about(above, line):
    content = above + LONG.replace("south", f" \n{line}\nsouth")
    row = 5 + bool(above)
    assert f"row {row} begins with #" in refusal(content)
    reading = advised(content, "comments")
    assert (cells(reading), ("comment", 1, row) in skipped(reading)) == (CELLS, True)
    assert f"row {row + 2}, column 'value'" in refusal(content + "west,tea,few\n", comments="skip")


def test_a_hash_may_begin_a_header_or_a_label():
    assert cells(load("# made today\n# " + LONG)) == CELLS
    tags = "#tea,x,1\n#rye,y,2\noat,y,3\n"
    assert labels(load("#tag,b,value\n" + tags)) == ["#rye", "#tea", "oat"]
    assert labels(load("# note\n" + tags, header=False, value="column3")) == ["#rye", "#tea", "oat"]
    assert "row 5 has 2 fields" in refusal("tag,b,value\n" + tags + "#fig,4\n")


@pytest.mark.parametrize("padding", ["", ",,"])
def test_notes_below_a_blank_row_are_no_labels(padding):
    notes = "".join(f"Note {n}{padding}\n" for n in range(40))
    reading = load(f"shop,2023,2024\nnorth,1,2\nsouth,3,5\n{padding}\n{notes}", **WIDE)
    assert (cells(reading), labels(reading)) == (WIDE_CELLS, ["north", "south"])
    assert ("footer", 40, 5) in skipped(reading)


def test_a_footer_longer_than_the_table_hides_neither_header_nor_delimiter():
    sheet = [["Sales"], ["shop", "item", "qty"], *CELLS, [], *[["A note"]] * 60]
    assert cells(load(workbook({"s": sheet}))) == CELLS
    assert cells(load(LONG.replace(",", ";") + "A note, and more\n" * 60, skip_footer=60)) == CELLS


def test_a_date_that_lost_its_format_among_others():
    sheet = [["when", "shop", "value"], [date(2024, 1, 1), "x", 2], [45293, "y", 4]]
    assert labels(load(workbook({"s": sheet}))) == [date(2024, 1, 1), date(2024, 1, 2)]


def test_a_footer_may_have_rows_of_any_width():
    content = LONG + "Total,,7.5\nSource: the till, 2024\n\nRounded, so that, at times, sums differ\n"
    assert cells(load(content, skip_footer=3)) == CELLS
    assert "row 6 has 2 fields" in refusal(content, skip_footer=1)
    assert cells(advised(content, "skip_footer")) == CELLS


@pytest.mark.parametrize("rows", [3, 6000])
def test_a_broken_row_among_data_is_no_footer(rows):
    message = refusal(LONG + "west,1\n" + "east,tea,1\n" * rows)
    assert "row 5 has 2 fields" in message
    assert "skip_footer" not in message


@pytest.mark.parametrize(
    "content",
    [
        "shop,2023,2024,Total\nnorth,1,2,3\nsouth,3,5,8\n",
        "shop,2023,2024,Sum,Average\nnorth,1,2,3,1.5\nsouth,3,5,8,4\n",
        "shop,2023,2024\nAll shops,4,7\nnorth,1,2\nsouth,3,5\n",
        "shop,2023,2024,All\nnorth,1,2,3\nsouth,3,5,8\nAll,4,7,11\n",
        "shop,2023,2024,Total\nnorth,1,2,3\nsouth,3,5,8\nTotal,4,7,11\n\nSource: the till\n",
    ],
)
def test_totals_do_not_count_twice(content):
    reading = advised(content, "totals", **WIDE)
    assert cells(reading) == WIDE_CELLS
    assert "totals are left out" in reading.summary.notes[0]
    assert load(content, totals="keep", **WIDE).summary.observed > 4


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_subtotals_in_a_long_table(format):
    rows = [*CELLS[:2], ("north", "Total", 3.5), CELLS[2], ("south", "Total", 4), ("Both", "Total", 7.5)]
    content = table_file(dict(zip(("shop", "item", "value"), zip(*rows, strict=True), strict=True)), format)
    reading = advised(content, "totals")
    assert (cells(reading), labels(reading)) == (CELLS, ["north", "south"])


def test_a_label_that_only_sounds_like_a_total_stays():
    assert "Total Recall" in labels(load(LONG + "south,Total Recall,5\nwest,tea,1\n"), 1)
    content = "shop,a,b,Total\nnorth,1,2,3\nsouth,3,5,8\n"
    assert labels(load(content, values="a,b,Total"), 1) == ["Total", "a", "b"]


def test_flags_are_dropped_when_named():
    content = "unit,geo\\time\t2019 \t2020 \t2021 \nPC,AT\t126 \t125 b\t124* \nPC,AL\t: c\t22 bp\t23 (p)\n"
    reading = advised(content, "flags", values="2019..2021")
    assert [cell[-1] for cell in cells(reading)] == [22, 23, 126, 125, 124]
    assert reading.summary.missing == 1


def test_a_multiple_is_no_flag():
    assert "flags" not in refusal(LONG + "west,tea,12 k\n")


@pytest.mark.parametrize(("name", "text"), [(None, "::"), ("||", "||"), ("§", "§"), ("whitespace", " \t  ")])
def test_delimiters_of_several_characters(name, text):
    content = LONG.replace(",", text).replace("south", f'"so{text.strip() or " "}uth"')
    expected = [*CELLS[:2], (f"so{text.strip() or ' '}uth", "tea", 4)]
    assert cells(load(content.encode("utf-16"), delimiter=name)) == expected


def test_ratings_between_double_colons():
    content = "1::0111161::10::1373234211\n1::0068646::7::1373415231\n2::0111161::8::1373500000\n"
    reading = advised(content, "header", delimiter="::", value="column3", timestamp="column4")
    assert cells(reading) == [(1, "0068646", 7), (1, "0111161", 10), (2, "0111161", 8)]


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_a_spreadsheets_serial_days_are_dates(format):
    def table(name, days):
        return table_file({name: days, "shop": [7, 8], "item": ["a", "b"], "value": [1, 2]}, format)

    days = [date(2024, 3, 1), date(2024, 3, 14)]
    reading = load(table("Order date", [45352, 45365]))
    assert (labels(reading), reading.summary.read_as["date_format"]) == (days, "excel")
    assert labels(load(table("date", [45352.25, 45365]))) == [datetime(2024, 3, 1, 6), datetime(2024, 3, 14)]
    assert labels(load(table("date", [45352, 45365]), bucket="date:month")) == days[:1]
    assert load(table("date", [45352, 45365]), timestamp="date").summary.timestamp.first.startswith(
        "2024-03-01"
    )
    assert labels(load(table("date", [45352, 45365]), date_format="text")) == [45352, 45365]
    assert labels(load(table("zip", [45352, 45365]))) == [45352, 45365]
    assert cells(load(table("when", [45352, 45365]), date_format="excel"))[0] == (days[0], 7, "a", 1)
