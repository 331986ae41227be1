"""What any release has stored must open in this one."""

import json
import shutil

import pytest

from tests.e2e.keep_release import RELEASES
from tests.support.client import body
from tests.support.processes import eventually
from tests.support.samples import CELL
from tests.support.stack import assert_consistent
from tests.support.tuckerbox import serve


@pytest.mark.parametrize("backup", sorted(RELEASES.glob("*.zip")), ids=lambda path: path.stem)
def test_a_restored_data_folder_answers_as_before_and_finishes_its_job(tmp_path, backup):
    shutil.unpack_archive(backup, tmp_path / "data")
    with serve(tmp_path) as server:
        api = server.client
        for alias, before in json.loads((tmp_path / "data/answers.json").read_text()).items():
            now = api.ask(alias, "impute", cells=[CELL])
            assert now["model"] == before["model"]
            for field in ("mean", "lower", "upper"):
                assert now["results"][0][field] == pytest.approx(before["results"][0][field], rel=1e-5)
        assert api.ended(api.everything("jobs")[0]["id"])["attempt"] == 2
        for alias in api.everything("aliases"):
            if alias["appended"]:
                path = f"/v1/models/{alias['name']}"
                eventually(lambda path=path: body(api.get(path))["modes"][0]["size"] == 7)
        assert_consistent(api, server.files)
