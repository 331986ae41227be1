"""The backup commands of docs/operations.md, beside a running fit."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import eventually
from tests.support.samples import CELL, ENDLESS
from tests.support.stack import assert_consistent
from tests.support.tuckerbox import IMPATIENT, serve


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="sqlite3 is not installed")
def test_a_backup_answers_alike_and_takes_up_its_jobs(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    script = re.search(r"## Backup.*?```sh\n(.*?)```", manual, re.DOTALL)[1]
    with serve(tmp_path, data_dir="tuckerbox-data", **IMPATIENT) as server:
        server.client.fit(alias="live")
        before = server.client.ask("live", "impute", cells=[CELL])
        running, waiting = server.client.submit(spec=ENDLESS), server.client.submit()
        eventually(lambda: "checkpoint kept" in server.output())
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)

    (tmp_path / "backup").rename(tmp_path / "data")
    with serve(tmp_path, **IMPATIENT) as server:
        api = server.client
        assert api.ask("live", "impute", cells=[CELL]) == before
        api.post(f"/v1/jobs/{api.sweeping(running, attempt=2)}/cancel")
        api.ended(waiting)
        assert_consistent(api, server.files)
