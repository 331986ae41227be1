"""Files as people save them give the clean file's dataset, or a message that names the cause."""

from datetime import date, datetime

import pytest

from tests.readers.files import cells, json_file, labels, load, refusal, workbook
from tuckerbox.errors import InvalidInput

CLEAN = "user,city,value\nZoë,Köln,1234.5\nann,New York,2\nann,Köln,-0.25\n"
CELLS = [("Zoë", "Köln", 1234.5), ("ann", "Köln", -0.25), ("ann", "New York", 2)]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\N{NO-BREAK SPACE}234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "exponents": CLEAN.replace("1234.5", "+1.2345E+03"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "title": "Visits\n\n" + CLEAN,
    "padded title": '"Visits,\nby city",,\n,,\nExported,2024,\n' + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\nann", "\n\n  \n,,\nann") + ",,,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("value,", "value"),
    "trailing separator in the header": CLEAN.replace("value", "value,"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
    "header case": CLEAN.replace("value", " VALUE"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "missing values": CLEAN
    + "".join(f"ann,Köln,{text}\n" for text in ("", "NA", "n/a", "NaN", "null", "#N/A", "..")),
    "workbook": workbook(
        {
            "Read me": [["Visits by city"]],
            "Data": [["Visits"], [], [None, "User", "City ", "Value"], *([None, *row] for row in CELLS), []],
        }
    ),
}


@pytest.mark.parametrize("options", [{}, {"modes": "user,city"}])
@pytest.mark.parametrize("form", SAME)
def test_the_same_dataset(form, options):
    assert cells(load(SAME[form], **options)) == CELLS


def column(*texts, delimiter=";"):
    return "".join(
        delimiter.join(row) + "\n"
        for row in [("a", "b", "value"), *(("x", str(n), t) for n, t in enumerate(texts))]
    )


@pytest.mark.parametrize(
    ("content", "as_point", "as_comma"),
    [
        (column("1,234", "5"), 1234, 1.234),
        (column('"1,234"', "5", delimiter=","), 1234, 1.234),
        (column("1.234", "5"), 1.234, 1234),
        (column("1.234", "987", delimiter="\t"), 1.234, 1234),
    ],
)
def test_an_ambiguous_mark_is_asked_about(content, as_point, as_comma):
    message = refusal(content)
    assert "row 2, column 'value'" in message
    assert "`decimal`" in message
    assert cells(load(content, decimal="point"))[0][-1] == as_point
    assert cells(load(content, decimal=","))[0][-1] == as_comma


@pytest.mark.parametrize(
    ("content", "first"),
    [
        (column("1,234", "0,125"), 1.234),
        (column("1,234", "1,234,567"), 1234),
        (column("1,234", *["7"] * 3000, "2,5"), 1.234),
        (column("1.234", "5", delimiter=","), 1.234),
        (column("12,34,567", "1.5"), 1234567),
        (column("TRUE", "false"), 1),
    ],
)
def test_other_rows_settle_the_mark(content, first):
    assert cells(load(content, modes="a,b"))[0][-1] == first


@pytest.mark.parametrize("text", ["1,5", "about 3", "12%", "$4", "1.2.3", "0x10", "#DIV/0!", "1 2", "1_000"])
def test_what_is_not_a_number_is_named_with_its_row(text):
    assert f"row 6, column 'value': {text!r}" in refusal(
        "Title\n" + column("1.5", "2.5", text).replace("\nx", "\n \nx", 1)
    )


def test_a_number_in_a_sheet_is_not_reread_by_the_mark_of_a_text_cell():
    assert "is not a number" in refusal(workbook({"s": [["a", "b", "value"], [1, 1, 1.234], [1, 2, "2,5"]]}))


def test_a_sentinel_is_pointed_out_and_can_be_dropped():
    content = column("-200", "-200,0", "-200", "3,5", "gone")
    assert "missing=-200" in load(content, missing="gone").summary.notes[0]
    reading = load(content, missing="-200,gone")
    assert (cells(reading), reading.summary.missing, reading.summary.notes) == ([("x", 3, 3.5)], 4, [])


def dated(*days):
    return "day;b;value\n" + "".join(f"{day};x;1\n" for day in days)


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%m/%d/%y"]
)
def test_dates_sort_as_dates_and_are_found_as_written(pattern):
    days = [date(2023, 12, 31), date(2024, 2, 1), date(2024, 10, 2)]
    reading = load(dated(*(day.strftime(pattern) for day in days[::-1])))
    assert labels(reading) == days
    mode = reading.observations.modes[0]
    assert mode.position(days[1].strftime(pattern)) == mode.position("2024-02-01") == 1


def test_an_ambiguous_date_is_asked_about():
    content = dated("03/04/2020", "05/04/2020")
    assert "`date_format` to %d/%m/%Y or %m/%d/%Y" in refusal(content)
    assert labels(load(content, date_format="%d/%m/%Y")) == [date(2020, 4, 3), date(2020, 4, 5)]
    assert labels(load(content, date_format="text")) == ["03/04/2020", "05/04/2020"]


def test_times_of_day_are_kept():
    assert labels(load(dated("3/14/2020 1:05 PM"))) == [datetime(2020, 3, 14, 13, 5)]
    assert labels(load(dated("2020-03-14T13:05Z"))) == ["2020-03-14T13:05Z"]


def test_an_impossible_date_does_not_roll_over():
    assert labels(load(dated("13/02/2024", "31/02/2024"))) == ["13/02/2024", "31/02/2024"]
    assert "row 3, column 'day'" in refusal(dated("13/02/2024", "31/02/2024"), date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    "kept", [["1.1", "1.10"], ["007", "7"], ["1e5", "2"], ["-0", "0"], [str(10**30), str(10**30 + 1)]]
)
def test_labels_that_would_change_as_numbers_stay_text(kept):
    assert labels(load(dated(*kept))) == kept


@pytest.mark.parametrize("odd", ["007", "00", "-0", "0x1F", "0xFFFFF", "seven"])
def test_one_odd_spelling_far_down_a_column_of_numbers_is_kept(odd):
    rows = "".join(f"{n % 40 * 2},{'x' * 400},1\n" for n in range(50_000))  # several pieces
    found = labels(load(f"id,kind,value\n{rows}{odd},x,1\n"))
    assert sorted(found) == sorted([odd, *map(str, range(0, 80, 2))])


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["2024-03-01T10:00:00", "2024-03-01T11:30:00"], "timestamp"),
        (["2024-03-01 10:00:00+01:00", "2024-03-01T11:30:00Z"], "timestamp"),
        (["2024-03-01T10:00:00", "2024-03-01 or so"], "text"),
        (["007", "8"], "text"),
    ],
)
def test_the_summary_knows_times_that_are_kept_as_spelled(texts, kind):
    mode = load(dated(*texts)).summary.modes[0]
    assert (mode.type, sorted(mode.sample)) == (kind, sorted(texts))


def test_labels_follow_the_decimal_comma():
    assert labels(load("a;b;value\n10,5;x;1,5\n9;x;2\n")) == [9, 10.5]


def test_an_uncertain_encoding_is_asked_about():
    content = "a,b,value\nŁódź,x,1\n".encode("cp1250")
    assert "`encoding`" in refusal(content)
    assert labels(load(content, encoding="cp1250")) == ["Łódź"]


@pytest.mark.parametrize("label", ["Zoë", "Tromsø", "España", "Crème", "Straße", "20 °C", "£5"])
def test_one_western_letter_is_never_garbled(label):
    content = ("a,b,value\n" + "".join(f"{label},k{n},{n}.5\n" for n in range(4))).encode("cp1252")
    try:
        outcome = labels(load(content))
    except InvalidInput as error:
        outcome = str(error)
    assert outcome == [label] or "set `encoding`" in outcome


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('"a",b,value\n1,2,3\n', {}),
        ("1,2,3\n", {"header": False, "value": "column3"}),
        ('[{"a": 1, "b": 2, "value": 3}]', {}),
        ('{"a": 1, "b": 2, "value": 3}\n', {"format": "jsonl"}),
        ("1 2 3\n", {"format": "tns", "absent": "missing"}),
    ],
)
def test_a_byte_order_mark_is_no_part_of_the_text(text, options, named, encoding):
    content = f"\N{BYTE ORDER MARK}{text}".encode(encoding)
    assert cells(load(content, encoding=encoding if named else None, **options)) == [(1, 2, 3)]


def test_an_accent_far_down_the_file_is_not_garbled():
    content = "a,b,value\n" + "ann,tea,1\n" * 150_000 + "Zoë,tea,1\n"
    assert labels(load(content)) == ["Zoë", "ann"]
    assert "`encoding`" in refusal(content.encode("cp1252"))


def test_a_row_of_totals_is_asked_about():
    content = "shop,2023,2024\nnorth,1,2\nsouth,3,4\nTotal,4,6\n\n"
    assert "row 4 begins with 'Total'" in refusal(content, values="2023,2024")
    assert labels(load(content, values="2023,2024", skip_footer=1)) == ["north", "south"]
    assert "Total" in labels(load(content, values="2023,2024", skip_footer=0))


def test_a_file_without_a_header_loses_no_row():
    assert "header=false" in refusal("ann,tea,1.5\nbob,tea,2.5\n")
    assert "header=false" in refusal("1,tea\n2,tea\n", count=True)
    reading = load(
        "ann tea 1\nbob tea 2\n", header=False, value="column3", delimiter="space", names="user,item"
    )
    assert cells(reading) == [("ann", "tea", 1), ("bob", "tea", 2)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "bob,Oslo\n", "row 5 has 2 fields"),
        (CLEAN + "bob,Oslo,1,5\n", "row 5 has 4 fields"),
        ("a,b,value\nx,y,1,5\nx,z,2,5\n", "row 2 has 4 fields"),
        ('a,b,value,note\nx,y,1,"open\nx,z,2,shut\n', "row 2: a quote is never closed"),
        ('a,b,value,note\nx,y,1,"open\nx,z,2,shut', "row 2: a quote is never closed"),
        (CLEAN + CLEAN, "row 5, column 'value'"),
        (CLEAN.replace("city", "value"), "2 columns are called 'value'"),
    ],
)
def test_a_broken_row_is_named(content, cause):
    assert cause in refusal(content, modes="a,b" if content[0] == "a" else [])


def test_json_labels_come_back_as_sent_unless_only_spaces_tell_them_apart():
    reading = load(json_file({"a": [" b", "a ", "a", "A"], "b": [1] * 4, "value": [1] * 4}))
    assert labels(reading) == ["A", "a", " b"]
    assert "'A', 'a'" in reading.summary.notes[0]


def test_a_workbook_with_several_tables_says_which():
    content = workbook({year: [["a", "b", "value"], ["x", "y", int(year)]] for year in ("2023", "2024")})
    assert "`sheet` to one of 2023, 2024" in refusal(content)
    assert cells(load(content, sheet="2024")) == [("x", "y", 2024)]


def test_a_merged_label_belongs_to_each_of_its_rows():
    content = workbook({"s": [["a", "b", "value"], ["x", "p", 1], [None, "q", 2]]}, merged=["A2:A3"])
    assert cells(load(content)) == [("x", "p", 1), ("x", "q", 2)]


def test_months_as_headings_sort_as_months():
    reading = load("shop,Jan 2024,Feb 2024\nx,1,2\n", modes="shop", values="*")
    assert cells(reading) == [("x", date(2024, 1, 1), 1), ("x", date(2024, 2, 1), 2)]


def test_ids_that_a_spreadsheet_rounded_are_pointed_out():
    assert "1.23457E+15" in load(dated("1.23457E+15", "42")).summary.notes[0]
