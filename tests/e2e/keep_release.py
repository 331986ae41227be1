"""Keeps a data folder as this release writes it: `python -m tests.e2e.keep_release`, once per release.

It is taken as docs/operations.md takes a backup: from a running service, here in the middle of a job.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tests.support.samples import CELL, OBSERVED, lasting, ratings_csv
from tests.support.tuckerbox import serve

RELEASES = Path(__file__).with_name("releases")
SPECS = {
    "cp": {"kind": "cp", "rank": 2},
    "tucker": {"kind": "tucker", "rank": 2},
    "draws": {"kind": "bayesian_cp", "rank": 2, "members": 2},
    "chains": {"kind": "bayesian_cp", "rank": 2, "members": 2, "chains": 2, "likelihood": "student_t"},
}


def write_backup(server, backup):
    api = server.client
    dataset = api.upload(ratings_csv({cell: value for cell, value in OBSERVED.items() if cell[0] < "u06"}))
    for alias, spec in SPECS.items():
        api.fit(dataset, spec, alias=alias)
    answers = {alias: api.ask(alias, "impute", cells=[CELL]) for alias in SPECS}
    api.submit(dataset, lasting(1))
    api.sweeping(api.everything("jobs")[0]["id"])
    with closing(sqlite3.connect(server.data_dir / "catalog.sqlite")) as database:
        database.execute("VACUUM INTO ?", [str(backup / "catalog.sqlite")])
    shutil.copytree(server.data_dir / "files", backup / "files")
    (backup / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as backup:
        with serve(Path(work), lease_seconds=3) as server:
            write_backup(server, Path(backup))
        shutil.make_archive(str(RELEASES / version("tuckerbox")), "zip", backup)
