"""Whole numbers under a name that says nothing: ids, measurements, or a question."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from tests.readers.files import cells, load, table_file
from tests.readers.test_shapes import offers

ROWS = 300
TIMES = [datetime(2026, 1, 1) + timedelta(seconds=61 * n) for n in range(ROWS)]
TEMPS = [20.25 + n % 37 / 2 for n in range(ROWS)]
TURNS = np.arange(ROWS)


def drawn(seed=0):
    return np.random.default_rng(seed)


def popular(labels, rows, seed):
    """Ids of which a few have most of the rows."""
    shares = 1 / drawn(seed).permutation(np.arange(1, labels + 1))
    return drawn(seed).choice(labels, rows, p=shares / shares.sum()) + 1


def ranked(labels, seed):
    """Ids that were given out by popularity."""
    shares = 1 / np.arange(1, labels + 1)
    return drawn(seed).choice(labels, ROWS, p=shares / shares.sum())


def stored(reading):
    return sorted(tuple(str(part).replace("T", " ") for part in cell) for cell in cells(reading))


def expected(*columns):
    *labels, values = columns
    return sorted(tuple(map(str, row)) for row in zip(*labels, map(float, values), strict=True))


PROBES = {
    "in turn": TURNS % 3 + 1,
    "two, from 0": TURNS % 2,
    "at random": drawn().integers(101, 105, ROWS),
    "uneven": drawn().choice([1, 2, 3], ROWS, p=[0.7, 0.2, 0.1]),
    "many": TURNS % 30 + 500,
    "many and uneven": popular(20, ROWS, 1),
}


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("probes", "header", "readings"),
    [
        *((kind, "ts,probe,temp", TEMPS) for kind in PROBES),
        ("in turn", "ts,temp,probe", TEMPS),
        ("in turn", "ts,probe,lux", TURNS * 7 % 101),
    ],
)
def test_codes_beside_evenly_spaced_times_may_be_ids_or_a_series(probes, header, readings, format):
    [value] = {*header.split(",")} - {"ts", "probe"}
    columns = {"ts": TIMES, "probe": PROBES[probes], value: readings}
    content = table_file({name: columns[name] for name in header.split(",")}, format)
    found = offers(content)
    assert {"value": value, "modes": "ts,probe"} in found
    assert {"values": header.removeprefix("ts,"), "modes": "ts"} in found
    assert stored(load(content, value=value, modes="ts,probe")) == expected(*columns.values())


@pytest.mark.parametrize(
    "series",
    [
        {"faults": drawn().poisson(1, ROWS), "temp": TEMPS},
        {"rh": drawn().normal(60, 9, ROWS).astype(int), "temp": TEMPS},
        {"house": drawn().poisson(6, ROWS), "mill": drawn().poisson(90, ROWS)},
        {"sales": TEMPS, "promo": TURNS % 2},
        {"north": TURNS % 7, "south": TURNS % 5},
    ],
    ids=",".join,
)
def test_whole_readings_stay_series_of_a_wide_table(series):
    rows = [row for name in series for row in expected(TIMES, [name] * ROWS, series[name])]
    assert stored(load(table_file({"ts": TIMES} | series, "csv"))) == sorted(rows)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("iq", drawn().normal(100, 15, ROWS).astype(int)),
        ("age", drawn().gamma(9, 4, ROWS).astype(int)),
        ("calls", drawn().geometric(0.1, ROWS)),
        ("income", drawn().lognormal(10, 1, ROWS).astype(int)),
    ],
)
def test_what_is_known_about_each_record_is_not_taken_for_ids(name, numbers):
    arms, sexes = drawn(1).choice(list("abc"), ROWS), drawn(2).choice(list("fm"), ROWS)
    content = table_file({"arm": arms, "sex": sexes, name: numbers, "mass": TEMPS}, "csv")
    assert {"value": "mass", "modes": "arm,sex"} in offers(content)
    assert stored(load(content, value="mass", modes="arm,sex")) == expected(arms, sexes, TEMPS)


def test_durations_are_not_taken_for_times():
    columns = {"arm": drawn().choice(list("abc"), ROWS), "time": drawn().integers(9, 9000, ROWS)}
    assert offers(table_file(columns | {"mass": TEMPS}, "csv"))


def test_tallies_at_the_cells_of_a_panel_are_a_second_measurement():
    columns = {"shop": TURNS % 10, "week": TURNS // 10, "faults": drawn().poisson(1, ROWS), "temp": TEMPS}
    assert {"values": "faults,temp", "modes": "shop,week"} in offers(table_file(columns, "csv"))


def test_scattered_ids_are_offered_as_modes():
    columns = {name: drawn(seed).integers(0, 10**6, ROWS) for seed, name in enumerate("abc")}
    assert {"value": "w", "modes": "a,b,c"} in offers(table_file(columns | {"w": TEMPS}, "csv"))


@pytest.mark.parametrize(
    "ids",
    [
        {"a": drawn(1).integers(0, 40, ROWS), "b": drawn(2).integers(1000, 1040, ROWS)},
        {"a": popular(40, ROWS, 3), "b": popular(40, ROWS, 4)},
        {"u": ranked(40, 1), "i": ranked(60, 2)},
        {"src": ranked(40, 1) + 1000, "dst": ranked(60, 2) ** 2},
        {"outlet": (SOLD := np.r_[0:40:20, 100:396, 400:440:20]) % 20, "upc": (SOLD // 20 - 10) ** 3 + 5000},
        {"age": TURNS // 2, "sex": ["f", "m"] * (ROWS // 2)},
        {"tree": TURNS // 5, "time": np.tile([152, 174, 201, 227, 258], ROWS // 5)},
        {"x": drawn(1).integers(0, 900, ROWS), "y": drawn(2).integers(0, 900, ROWS)},
    ],
    ids=",".join,
)
def test_ids_need_no_options(ids):
    assert stored(load(table_file(ids | {"w": TEMPS}, "csv"))) == expected(*ids.values(), TEMPS)
