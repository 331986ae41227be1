"""Zones by their older names, which Arrow takes from the system. The image installs them."""

import io
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.client import body, problem
from tests.support.processes import unavailable


def test_a_zone_that_the_machine_lacks_is_named_with_the_remedy(api):
    when = pa.array([0, 1], pa.timestamp("us", "US/Atlantis"))
    pq.write_table(pa.table({"when": when, "shop": list("ab"), "value": [1.5, 2.5]}), file := io.BytesIO())
    detail = problem(api.post("/v1/datasets", content=file.getvalue()), 422)
    assert all(word in detail for word in ("'when'", "US/Atlantis", "tzdata-legacy"))
    assert "damaged" not in detail


def test_days_follow_the_clock_of_a_zone_with_a_legacy_name(api):
    if not Path("/usr/share/zoneinfo/US/Eastern").exists():
        unavailable("tzdata-legacy is not installed")
    # In summer, midnight in New York falls between these two.
    times = [datetime(2024, 7, 1, hour, 30, tzinfo=UTC) for hour in (3, 4)] * 2
    when = pa.array(times, pa.timestamp("us", "US/Eastern"))
    file = io.BytesIO()
    pq.write_table(pa.table({"when": when, "shop": list("aabb"), "value": [1.5, 2.5, 3.5, 4.5]}), file)
    options = {"bucket": "when:day", "dry_run": True}
    read = body(api.post("/v1/datasets", content=file.getvalue(), params=options))
    assert [mode["size"] for mode in read["modes"]] == [2, 2]
