"""Incidents and joint scores through HTTP, the client and the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.support.client import body, problem
from tuckerbox_client.cli import app

HOURS = pd.date_range("2024-01-01", periods=241, freq="h")


@pytest.fixture(scope="module")
def readings():
    """Sensor c is off by 3 from noon on the last day. The mode has the name of an incident's field."""
    rng = np.random.default_rng(0)
    values = 20 + rng.standard_normal((len(HOURS), 1)) + rng.normal(0, 0.2, (len(HOURS), 5))
    values[228:, 2] += 3
    table = pd.DataFrame(values, HOURS, [*"abcde"]).rename_axis(index="hour", columns="kind")
    return table.melt(ignore_index=False).reset_index()


@pytest.fixture(scope="module")
def plant(client, readings):
    spec = {"kind": "bayesian_cp", "rank": 1, "max_sweeps": 5, "time": {"mode": "hour"}}
    return client.fit(readings[readings.hour < HOURS[-1]], spec)


def test_incidents_in_every_form(api, server, plant, model):
    path = f"/v1/models/{plant.name}/incidents"
    answer = body(api.get(path))
    [item] = answer["items"]
    assert (item["cell"], item["kind"], item["ongoing"], item["steps"]) == ({"kind": "c"}, "shift", True, 12)
    assert (item["start"], item["end"]) == ("2024-01-10T12:00:00", "2024-01-10T23:00:00")
    assert answer["examined"] == {"cells": 1200, "since": "2024-01-01T00:00:00"}
    assert body(api.get(path, params={"kind": "a"}))["items"] == []
    assert api.get(path, params={"until": "2024-01-09", "format": "csv"}).text.count("\n") == 1

    [row] = plant.incidents(since=HOURS[230], where={"kind": "c"}).to_dict("records")
    assert (row["cell.kind"], row["start"], row["p_value"]) == ("c", HOURS[228], item["p_value"])
    assert set(plant.anomalies(since=HOURS[5], until=HOURS[6]).hour) == {HOURS[5], HOURS[6]}
    command = ["incidents", plant.name, "--since", "2024-01-10", "--json", "--url", server.url]
    assert json.loads(CliRunner().invoke(app, command).stdout)[0]["expected"] == item["expected"]

    assert "no time mode" in problem(api.get(f"/v1/models/{model.name}/incidents"), 422)
    assert "until: 'x'" in problem(api.get(path, params={"until": "x"}), 422)
    assert "fdr" in problem(api.get(path, params={"fdr": 2}), 422)
    ranked = api.get(f"/v1/models/{plant.name}/anomalies", params={"mode": "kind", "since": "2024-01-02"})
    assert "since: this does not go with `mode`" in problem(ranked, 422)


def test_joint_scores_in_every_form(server, plant, readings, tmp_path):
    step = readings[readings.hour == HOURS[-1]]
    scored = plant.score(step, joint=True)
    assert scored.kind[scored.p_value < 1e-4].tolist() == ["c"]
    records = step.to_dict("records")
    assert [each["p_value"] for each in plant.score(records, joint=True)] == scored.p_value.tolist()
    assert plant.score(records[2], joint=True, history=records[3:])["p_value"] < 1e-4

    step.to_csv(tmp_path / "step.csv", index=False)
    command = ["score", plant.name, "--file", str(tmp_path / "step.csv"), "--joint", "--json"]
    rows = json.loads(CliRunner().invoke(app, [*command, "--url", server.url]).stdout)
    assert [row["score"] for row in rows] == pytest.approx(scored.score.tolist())
