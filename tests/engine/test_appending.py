"""Appended rows become the cells that an upload of all the rows would have given."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tuckerbox import local
from tuckerbox.appending import check_rows, completed_rows, observations_of, rows_of_table
from tuckerbox.data.merge import merge
from tuckerbox.errors import InvalidInput
from tuckerbox.refitting import cells_to_refit
from tuckerbox.spec import AutoSpec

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
        log.drop(index=range(50, 100)), 41, bucket=f"at:{unit}", count=True, timezone="Asia/Tokyo"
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
    cells = cells_to_refit(model, None, "2024-04-01", {}, AutoSpec())
    assert sorted(cells.values) == sorted(table.value[-28 if spelling == "zoned" else -24 :])


def test_update_refit_and_forget_in_process():
    table = panel(SPELLINGS["days"])
    model = local.update(local.fit(table[:80], SPEC, modes="site,at"), table[80:], modes="site,at")
    assert model.report.observed == 120
    assert local.refit(model, since=SPELLINGS["days"][50]).report.observed == 20
    left = local.forget(model, {"site": 7}).observations
    assert left.values.tolist() == table.value[table.site == 8].tolist()
