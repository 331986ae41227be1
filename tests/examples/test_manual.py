"""The manual's commands, run as written. What they find is checked against what the data was made with."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from examples.make_data import FAULTS, FIRST_HOUR, MENU
from tests.support.processes import program
from tuckerbox.spec import AnySpec, FamilyName

ROOT = Path(__file__).parents[2]
SPICY = {*MENU["spicy"], "phaal"}
PLANTED = {(room, FIRST_HOUR + pd.Timedelta(hours=hour)) for room, hour in FAULTS}


class Reader:
    """Follows a page in an empty folder, with the test's server in place of the default one."""

    def __init__(self, url):
        self.url = url

    def blocks(self, text, language):
        return re.findall(
            rf"```{language}\n(.*?)```", text.replace("http://127.0.0.1:8000", self.url), re.DOTALL
        )

    def shell(self, blocks):
        program("jq")
        strict = f'set -euo pipefail; curl() {{ {program("curl")} --fail-with-body "$@"; }}\n'
        variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        command = ["bash", "-c", strict + "\n".join(blocks)]
        shown = subprocess.run(
            command, env=variables | {"TUCKERBOX_URL": self.url}, capture_output=True, text=True
        )
        assert shown.returncode == 0, shown.stdout + shown.stderr
        return shown.stdout

    def python(self, blocks):
        exec("\n".join(blocks), names := {})
        return names

    def guide(self, name):
        """Python's variables after that guide."""
        return self.python(self.blocks((ROOT / f"docs/guides/{name}.md").read_text(), "python"))

    def example(self, title):
        """Python's variables and the shell's lines, after the page's start and the section `title`."""
        start, *sections = (ROOT / "docs/examples.md").read_text().split("\n## ")
        [text] = [start + section for section in sections if section.startswith(title)]
        shown = self.shell(self.blocks(text, "sh"))
        assert shown.count("succeeded") == text.count("jq -r .state")
        os.chdir("examples")
        return self.python(self.blocks(text, "python")), shown.splitlines()


def saved(name):
    return json.loads(Path(name).read_text())


@pytest.fixture
def reader(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/make_data.py", tmp_path / "examples")
    return Reader(server.url)


def test_the_readme_commands(reader):
    blocks = reader.blocks((ROOT / "README.md").read_text(), "sh")
    calls = [block for block in blocks if "curl " in block and reader.url in block]
    shown = reader.shell(calls)
    assert shown.count('"mean"') == 2
    assert '"start": "2013-02-09' in shown


def test_the_spec_page_names_every_field_kind_and_family():
    kinds = [kind.model_fields for kind in get_args(AnySpec)]
    names = {*get_args(FamilyName), *(fields["kind"].default for fields in kinds)}.union(*kinds)
    page = (ROOT / "docs/spec.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_client_page(reader):
    page = (ROOT / "docs/client.md").read_text()
    assert "snacks" in reader.shell(reader.blocks(page, "sh"))
    names = reader.python(reader.blocks(page, "python"))
    assert np.nanmean(np.abs(names["fitted"] - names["tensor"])) < 0.05


def test_the_recommender(reader):
    _, lines = reader.example("A recommender")
    names = reader.guide("recommending")
    assert lines[-1].rsplit(maxsplit=1)[0] in SPICY
    seen = set(pd.read_csv("events.csv").query("user == 'u001'")["dish"])
    picks = saved("picks.json")["items"]
    assert {item["label"] for item in picks} <= SPICY - seen - {"rendang"}
    assert set(names["picks"]["label"]) <= SPICY - seen
    assert {picks[0]["because"][0]["label"], names["picks"]["because"][0][0]["label"]} <= seen
    assert (
        len(pd.read_csv("lists.csv")) == len(pd.read_parquet("lists.parquet")) == len(names["lists"]) == 400
    )
    assert {"phaal", "vindaloo", "rendang"} & set(names["lists"]["dish"]) == {"phaal"}
    assert {*names["alike"]["label"], *names["welcome"]["label"]} <= SPICY - {"laksa"}
    assert names["ranking"]["ndcg"] > 2 * names["ranking"]["baseline_ndcg"]


def test_the_sensors(reader):
    _, lines = reader.example("Sensor")
    for room, hour in PLANTED:
        assert [room, hour.isoformat()] in [line.split()[:2] for line in lines]
    cells = [item["cell"] for item in saved("faults.json")["items"][:3]]
    assert {(cell["room"], pd.Timestamp(cell["hour"])) for cell in cells} == PLANTED
    assert pd.read_csv("gaps.csv")["hour"].str.startswith("2025-03-12").sum() == 24

    names = reader.guide("gaps-and-forecasts")
    assert 12 <= names["filled"]["mean"].argmax() <= 16  # the north side is warmest at 14:00
    assert names["filled"]["mean"].agg(["min", "max"]).tolist() == pytest.approx([17.5, 22], abs=0.4)
    assert len(names["gaps"]) + len(names["readings"]) == 12 * 14 * 24
    assert len(names["tomorrow"]) == len(names["totals"]) == 24
    assert list(names["errors"].index) == ["lone", "outage", "ahead"]
    assert (names["errors"]["rmse"] < names["errors"]["series_baseline_rmse"]).all()

    names = reader.guide("alerts")
    assert set(names["faults"][["room", "hour"]][:3].itertuples(index=False, name=None)) == PLANTED
    assert list(names["alerts"]["room"]) == ["east-1"]
    spikes = names["incidents"].query("kind == 'spike'")
    assert set(spikes[["room", "start"]].itertuples(index=False, name=None)) == PLANTED


def test_the_guide_to_decomposing(reader):
    names = reader.guide("decomposing")
    assert sorted(names["found"].idxmax()) == [10, 18, 28]
    assert names["diagnostics"]["effective_rank"] == [3, 3, 3]
    assert names["diagnostics"]["core_consistency"] > 95


def test_the_live_loop(reader):
    names, _ = reader.example("A live loop")
    readings, alerts, incidents = names["readings"], pd.concat(names["alerts"]), names["incidents"]
    faulty = readings.query("room == 'east-2' and hour >= '2025-03-16 12:00'")
    assert set(alerts["room"]) == {"east-2"}
    assert len(alerts) >= 0.8 * len(faulty)
    assert incidents[["room", "kind"]].to_numpy().tolist() == [["east-2", "shift"]]
    assert pd.Timestamp(incidents["start"][0]) == faulty["hour"].min()
    assert names["erased"]["cells"] == (readings["room"] == "east-2").sum()
    kept = readings.query("room != 'east-2' and hour >= '2025-03-10'")
    assert names["refitted"].describe()["observed"] == len(kept)


def test_the_indicators(reader):
    names, lines = reader.example("Mixed")
    assert {line.split()[2] for line in lines[-4:]} == set(names["indicators"])
    errors = saved("errors.json")
    assert set(errors) == set(names["indicators"])
    assert all(error["rmse"] < 0.9 * error["baseline_rmse"] for error in errors.values())
    estimates = names["estimates"].set_index("indicator")["mean"]
    last_reported = pd.read_csv("indicators.csv").query("region == 'R07'")["income"].dropna().iloc[-1]
    assert estimates["income"] == pytest.approx(last_reported, rel=0.15)
    assert 0 < estimates["surplus"] < 1
    assert names["table"].notna().to_numpy().sum() == 40 * 12 * 4
