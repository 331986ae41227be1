"""Appended rows become the cells that an upload of all the rows would have given."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.readers.files import load
from tests.readers.test_shapes import TABLES, named
from tests.readers.test_shapes import table as csv_of
from tuckerbox import fitting, local
from tuckerbox.appending import check_rows, completed_rows, observations_of, rows_of_table
from tuckerbox.archive import load_model, save_model
from tuckerbox.data.merge import merge
from tuckerbox.errors import InvalidInput
from tuckerbox.readers import read_appended
from tuckerbox.refitting import refit_of
from tuckerbox.soundness import check_model

SPEC = {"kind": "cp", "rank": 1, "max_sweeps": 2}
HOURS = pd.date_range("2024-03-30", periods=60, freq="h")
SPELLINGS = {
    "naive": HOURS,
    "zoned": HOURS.tz_localize("UTC").tz_convert("Europe/Oslo"),
    "text": HOURS.strftime("%Y-%m-%dT%H:%M:%S"),
    "day first": HOURS.strftime("%d/%m/%Y %H:%M"),
    "days": pd.date_range("2024-01-01", periods=60).date,
    "numbers": np.arange(60),
    "fractions": np.arange(60) / 2,
}


def panel(times):
    table = pd.DataFrame({"site": np.tile([7, 8], len(times)), "at": pd.Series(times).repeat(2).array})
    return table.assign(value=np.random.default_rng(0).integers(1, 9, len(table)) + 0.5)


def assert_as_uploaded(table, cut, **options):
    model, whole = local.fit(table[:cut], SPEC, **options), local.fit(table, SPEC, **options).observations
    rows = completed_rows(model, rows_of_table(pa.Table.from_pandas(table[cut:], preserve_index=False)), 0)
    check_rows(model, rows, 100)
    merged = merge(model.observations, observations_of(model, rows)).observations
    for mode, expected in zip(merged.modes, whole.modes, strict=True):
        assert mode.labels.equals(expected.labels)
    merged, whole = (cells.only(cells.values != 0) for cells in (merged, whole))
    assert np.array_equal(merged.index, whole.index)
    assert np.array_equal(merged.values, whole.values)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_new_times_keep_their_modes_type(spelling):
    assert_as_uploaded(panel(SPELLINGS[spelling]), 41, modes="site,at")


@pytest.mark.parametrize("spelling", ["naive", "zoned", "text"])
@pytest.mark.parametrize("unit", ["6hour", "day", "hour_of_day"])
def test_times_are_gathered_into_the_uploads_buckets(spelling, unit):
    log = panel(SPELLINGS[spelling]).drop(columns="value")
    assert_as_uploaded(
        log.drop(index=range(50, 62)), 49, bucket=f"at:{unit}", count=True, timezone="Asia/Tokyo"
    )


def test_spellings_of_one_label_are_one_label():
    model = local.fit(panel(SPELLINGS["days"]), SPEC)
    rows = [{"site": site, "at": "2024-03-01", "value": 1} for site in (7, "7", 7.0, 9, "9")]
    merged = merge(model.observations, observations_of(model, rows)).observations
    assert merged.modes[0].labels.to_pylist() == [7, 8, 9]
    with pytest.raises(InvalidInput, match="'soon' is no time"):
        check_rows(model, [rows[0] | {"at": "soon"}], 100)


@pytest.mark.parametrize("spelling", ["naive", "zoned", "text", "day first"])
def test_a_window_starts_on_the_labels_own_clock(spelling):
    model = local.fit(table := panel(SPELLINGS[spelling]), SPEC)
    cells, _ = refit_of(model, None, "2024-04-01", {}, None)
    assert sorted(cells.values) == sorted(table.value[-28 if spelling == "zoned" else -24 :])


def test_update_refit_and_forget_in_process():
    table = panel(SPELLINGS["days"])
    model = local.update(local.fit(table[:80], SPEC, modes="site,at"), table[80:], modes="site,at")
    assert model.report.observed == 120
    assert local.refit(model, since=SPELLINGS["days"][50]).report.observed == 20
    left = local.forget(model, {"site": 7}).observations
    assert left.values.tolist() == table.value[table.site == 8].tolist()


def appended(model, rows, now=0):
    check_rows(model, rows := completed_rows(model, rows, now), 100, now)
    return fitting.update(model, observations_of(model, rows))


def test_a_mean_is_of_all_its_values_however_they_were_batched(tmp_path):
    table = panel(SPELLINGS["naive"])
    model = local.fit(table[:60], SPEC, bucket="at:day", duplicates="mean")
    for start in range(60, 120, 7):
        save_model(model, path := tmp_path / str(start))
        model = appended(load_model(path), rows_of_table(pa.Table.from_pandas(table[start : start + 7])), 2e9)
    model = appended(
        local.forget(model, {"site": 7}),
        [{"site": site, "at": "2024-03-30", "value": 50} for site in (1, 8)],
        2e9,
    )
    table.loc[120] = 8, HOURS[0], 50
    means = table[table.site == 8].groupby(table["at"].dt.date).value.mean()
    assert model.observations.values == pytest.approx([50, *means])
    check_model(model)


@pytest.mark.parametrize(
    ("times", "sent", "held"),
    [
        ([f"{2010 + n // 4}Q{n % 4 + 1}" for n in range(12)], "2013-01-01", "2013Q1"),
        ([20240101 + n for n in range(12)], "2024-01-13", 20240113),
        ([f"2023-{n + 1:02}" for n in range(12)], "2024-01-01", "2024-01"),
        (HOURS[:12].tz_localize("UTC"), 1711800000, pd.Timestamp("2024-03-30 12:00Z")),
    ],
)
def test_a_time_in_another_spelling_takes_the_modes_own(times, sent, held):
    model = local.fit(panel(times), SPEC | {"time": {"mode": "at"}}, modes="site,at")
    child = appended(model, [{"site": 7, "at": sent, "value": 2}], 2e9)
    assert child.modes[1].labels.to_pylist() == [*model.modes[1].labels.to_pylist(), held]


def test_a_wrong_clock_is_refused_and_a_long_pause_is_no_run_of_zeros():
    model = local.fit(panel(HOURS).drop(columns="value"), SPEC, bucket="at:hour", count=True)
    late = [{"site": 7, "at": "2025-04-01T10:30"}]
    with pytest.raises(InvalidInput, match="in the future"):
        appended(model, late, HOURS[-1].timestamp())
    assert len(appended(model, late, 2e9).modes[1]) == 61
    stray = appended(model, [{"site": 7, "at": "2024-04-02T11:30"}], 2e9)
    assert len(stray.modes[1]) == 84
    assert len(local.forget(stray, {"at": "2024-04-02T11:00"}).modes[1]) == 60


def test_a_logs_times_are_read_as_an_uploads_are():
    model = local.fit(
        panel(HOURS).assign(value=1, item=np.arange(120) % 5), SPEC, timestamp="at", modes="site,item"
    )
    row = {"site": 7, "item": 1, "value": 1}
    assert appended(model, [row | {"timestamp": 20240402}], 2e9).observations.events.times[-1] == 1712016000
    with pytest.raises(InvalidInput, match="no Unix time"):
        appended(model, [row | {"timestamp": 12}], 2e9)


def rows_in(content, model, folder, format="csv"):
    (folder / "rows").write_text(content)
    return completed_rows(
        model, rows_of_table(read_appended(folder / "rows", model.observations, format=format)), 0
    )


def stored_model(content, folder, **options):
    (folder / "first.csv").write_text(content)
    save_model(local.fit(folder / "first.csv", SPEC, **options), folder / "model")
    return load_model(folder / "model")


@pytest.mark.parametrize("header", TABLES)
def test_later_rows_of_a_table_need_no_options(header, tmp_path):
    model, later = stored_model(csv_of(header), tmp_path), csv_of(header, [91, 97])
    both = load(csv_of(header, [*range(90), 91, 97]), **TABLES[header][1]).observations
    lines = pd.read_csv(io.StringIO(later)).to_json(orient="records", lines=True)
    for content, format in (later, "csv"), (lines, "jsonl"):
        check_rows(model, rows := rows_in(content, model, tmp_path, format), 100)
        merged = merge(model.observations, observations_of(model, rows)).observations
        assert named(merged) == named(both)
        assert not both.events or merged.events.times.tolist() == both.events.times.tolist()


def test_appended_rows_take_their_values_from_the_column_that_was_chosen(tmp_path):
    model = stored_model(csv_of("user,item,rating,price"), tmp_path, value="price", modes="user,item")
    assert rows_in("user,item,rating,price\n1,2,5,0.5\n", model, tmp_path) == [
        {"user": "1", "item": "2", "value": 0.5}
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("x,X,lb,2030,1", "'unit' held only 'kg'"),
        ("x,X,kg,2030,1\nx,Y,kg,2030,2", "'code' repeated 'country'"),
    ],
)
def test_appended_rows_are_refused_if_a_left_out_column_starts_to_matter(rows, cause, tmp_path):
    model = stored_model(csv_of(header := "country,code,unit,year,value"), tmp_path)
    with pytest.raises(InvalidInput, match=cause):
        rows_in(f"{header}\n{rows}", model, tmp_path)
