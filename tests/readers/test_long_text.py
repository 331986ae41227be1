"""Long JSON and coordinate files, which Arrow parses where it can."""

import json

import pytest

from tests.readers.files import cells, labels, load, refusal
from tuckerbox.errors import TooLarge
from tuckerbox.readers import isolation, read, upload
from tuckerbox.readers.options import ReadLimits, ReadOptions

RECORDS = [{"a": f"00{n % 300}", "b": n // 300, "value": n + 0.5} for n in range(20_000)]
NUMBERS = [(n % 300 + 1, n // 300 + 1, n + 0.5) for n in range(80_000)]

SPELLINGS = {
    "compact": lambda records: (json.dumps(records, separators=",:"), "json"),
    "indented": lambda records: ("\ufeff" + json.dumps(records, indent=2) + "\r\n", "json"),
    "lines": lambda records: ("".join(json.dumps(record) + "\r\n" for record in records), "jsonl"),
}


@pytest.fixture
def read_text(tmp_path, monkeypatch):
    """Gives the cells, and whether a process was started for them."""
    monkeypatch.setattr(upload, "MAX_SLOW_BYTES", 1 << 19)
    started, start = [], isolation._read_in_subprocess
    monkeypatch.setattr(isolation, "_read_in_subprocess", lambda sent: started.append(sent) or start(sent))

    def run(text, format):
        (path := tmp_path / "upload").write_bytes(text.encode())
        reading = read(path, ReadOptions(format=format, absent="missing"))
        return sorted(cells(reading)), bool(started)

    return run


def rows(records):
    return sorted(tuple(record.values()) for record in records if record["value"] is not None)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_uniform_records_need_no_other_process(read_text, spelling):
    records = [*RECORDS, {"a": "é\n", "b": 1, "value": 2}, {"a": "null", "b": 1, "value": None}]
    assert read_text(*SPELLINGS[spelling](records)) == (rows(records), False)


def test_a_document_that_would_fill_the_memory_ends_only_the_subprocess(tmp_path):
    (path := tmp_path / "upload").write_text("[" + "{}," * 30_000_000 + "{}]")
    with pytest.raises(TooLarge, match="memory_bytes"):
        read(path, ReadOptions(), limits=ReadLimits(memory_bytes=1 << 30))


@pytest.mark.parametrize("spelling", ["compact", "lines"])
def test_deep_nesting_far_down_is_past_the_limit(spelling):
    text, format = SPELLINGS[spelling]([*RECORDS, RECORDS[0] | {"b": "deep"}])
    assert "(json_depth)" in refusal(text.replace('"deep"', "[0," * 1000), TooLarge, format=format)


def test_brackets_in_the_labels_of_a_cut_file_are_no_nesting():
    text = json.dumps([record | {"a": '"[0, 10)'} for record in RECORDS])
    assert "not valid JSON" in refusal(text[:-30])


@pytest.mark.parametrize("spelling", ["compact", "lines"])
def test_a_label_of_another_type_far_down(read_text, spelling):
    records = [*RECORDS, {"a": "x", "b": "y", "value": 1}]
    expected = rows(record | {"b": str(record["b"])} for record in records)
    assert read_text(*SPELLINGS[spelling](records)) == (expected, True)


def test_labels_that_look_like_the_end_of_a_record():
    records = [record | {"a": "},{" * 20 + record["a"]} for record in RECORDS]
    assert sorted(cells(load(json.dumps(records)))) == rows(records)


@pytest.mark.parametrize("spelling", ["compact", "lines"])
def test_a_long_id_among_fractions_stays_exact(spelling):
    records = [*(record | {"b": record["b"] + 0.5} for record in RECORDS), RECORDS[0] | {"b": 2**60 + 1}]
    text, format = SPELLINGS[spelling](records)
    assert str(2**60 + 1) in {b for _, b, _ in cells(load(text, format=format))}


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [(0.5, 2, [0.5, 2]), (2, 0.5, [0.5, 2]), (0.5, 2**60 + 1, ["0.5", str(2**60 + 1)])],
)
def test_whole_numbers_and_fractions_in_different_pieces(first, last, expected):
    lines = (json.dumps({"a": a, "b": "x" * 1000, "value": 1}) + "\n" for a in (first, last))
    assert labels(load("".join(line * 9000 for line in lines), format="jsonl")) == expected


@pytest.mark.parametrize("spelling", ["compact", "lines"])
def test_a_null_far_down_is_named(spelling):
    text, format = SPELLINGS[spelling]([*RECORDS, None, RECORDS[0]])
    assert "row 20001 is None" in refusal(text, format=format)


@pytest.mark.parametrize("ending", ["", ",]", "]]", '],"rows":[]', "]}{]"])
def test_a_long_list_must_end_as_json_does(ending):
    assert "not valid JSON" in refusal(json.dumps(RECORDS)[:-1] + ending)


def test_empty_records_below_wide_ones_are_not_made_into_a_table():
    wide = json.dumps({"a": 1, "b": 1, "value": 1} | {f"c{n}": "x" * 100 for n in range(1000)}) + "\n"
    text = wide * 40 + "{}\n" * 200_000
    assert "fields in the table" in refusal(text, TooLarge, format="jsonl", modes="a,b")


@pytest.mark.parametrize(
    ("between", "footer", "apart"),
    [(" ", "", False), ("\t", "\n", False), ("  ", "", True), (" ", "# end", True)],
)
def test_coordinates_however_they_are_spaced(read_text, between, footer, apart):
    text = "# cells\r\n\r\n" + "".join(between.join(map(str, row)) + "\r\n" for row in NUMBERS) + footer
    assert read_text(text, "tns") == (sorted(NUMBERS), apart)
