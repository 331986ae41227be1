"""Keeps a data folder as this release writes it: `python -m tests.e2e.keep_release`, once per release.

It is taken as docs/operations.md takes a backup: from a running service, here in the middle of a job, and
with appended rows pending.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tests.support.client import body
from tests.support.samples import CELL, OBSERVED, lasting, ratings_csv
from tests.support.tuckerbox import serve

RELEASES = Path(__file__).with_name("releases")
SPECS = {
    "cp": {"kind": "cp", "rank": 2},
    "tucker": {"kind": "tucker", "rank": 2},
    "draws": {"kind": "bayesian_cp", "rank": 2, "members": 2},
    "chains": {"kind": "bayesian_cp", "rank": 2, "members": 2, "chains": 2, "likelihood": "student_t"},
}
LARGE = ratings_csv(
    {
        (f"u{u:02}", f"i{i:02}", day): (1 + u % 3) * (1 + i % 2)
        for u in range(150)
        for i in range(100)
        for day in range(1, 5)
    }
)
"""Enough for its updates to be stored as patches."""


def write_backup(server, backup):
    api = server.client
    dataset = api.upload(ratings_csv({cell: value for cell, value in OBSERVED.items() if cell[0] < "u06"}))
    for alias, spec in SPECS.items():
        api.fit(dataset, spec, alias=alias)
    api.fit(api.upload(LARGE, modes="user,item,day"), alias="patched")
    for user in "u00", "u00b":  # the second is a new label among the old
        api.fit(
            api.upload(ratings_csv({(user, "i00", 1): 2.0}), modes="user,item,day"),
            None,
            update="patched",
            alias="patched",
        )
    api.fit(dataset, alias="streaming")
    body(
        api.post("/v1/aliases/streaming/observations", json={"cells": [CELL | {"user": "new", "value": 2}]}),
        202,
    )
    answers = {alias: api.ask(alias, "impute", cells=[CELL]) for alias in [*SPECS, "patched"]}
    api.submit(dataset, lasting(1))
    api.sweeping(api.everything("jobs")[0]["id"])
    with closing(sqlite3.connect(server.data_dir / "catalog.sqlite")) as database:
        database.execute("VACUUM INTO ?", [str(backup / "catalog.sqlite")])
    shutil.copytree(server.data_dir / "files", backup / "files")
    (backup / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as backup:
        with serve(Path(work), lease_seconds=3, batch_seconds=5) as server:
            write_backup(server, Path(backup))
        shutil.make_archive(str(RELEASES / version("tuckerbox")), "zip", backup)
