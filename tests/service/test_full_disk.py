"""SQLite on a disk that is really full: the service says so, and its remedy works."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.client import body, problem
from tests.support.processes import Process, eventually, program, small_disk
from tests.support.samples import CELL, ENDLESS, ratings_csv
from tests.support.tuckerbox import COMMAND, IMPATIENT, serve


@pytest.fixture
def disk(tmp_path):
    """A small disk that outlives the service, as a path that any process can use."""
    script = [*small_disk(tmp_path / "disk"), "sh", "-c", "echo mounted; exec sleep 3600"]
    with Process(script, tmp_path / "disk.log") as holder:
        eventually(lambda: "mounted" in holder.output())
        enter = [
            program("nsenter"),
            "--target",
            holder.popen.pid,
            "--user",
            "--mount",
            "--preserve-credentials",
        ]
        yield Disk(Path(f"/proc/{holder.popen.pid}/root{tmp_path}/disk"), enter, tmp_path)


class Disk:
    def __init__(self, path, enter, folder):
        self.path, self._enter, self._folder = path, enter, folder

    def serve(self, **settings):
        command, data_dir = [*self._enter, *COMMAND], self._folder / "disk"
        return serve(self._folder, command=command, data_dir=data_dir, **IMPATIENT | settings)

    def fill(self):
        with (self.path / "filler").open("ab") as filler, pytest.raises(OSError, match="No space"):
            filler.write(bytes(20 * 2**20))


def large_csv():
    """Its dataset and its model take about a megabyte each."""
    values = np.random.default_rng(0).random((50, 40, 25))
    return ratings_csv({(f"u{u:02}", f"i{i:02}", d): v for (u, i, d), v in np.ndenumerate(values)})


def test_deleting_a_model_makes_room_and_readiness_follows(disk):
    with disk.serve() as server:
        api = server.client
        dataset = api.upload(large_csv())
        small, large = api.fit(), api.fit(dataset, alias="live")
        api.ask(large, "impute", cells=[CELL])  # a mapped file keeps its room
        job = api.sweeping(api.submit(dataset, ENDLESS))
        disk.fill()

        assert "disk is full" in problem(api.get("/readyz"), 503)
        assert "delete" in problem(api.post("/v1/datasets", content=ratings_csv()), 507)
        assert api.post(f"/v1/jobs/{job}/cancel").status_code in (200, 409)  # it may have failed
        assert api.delete(f"/v1/jobs/{job}").status_code == 204
        assert body(api.put("/v1/aliases/live", json={"model": small}))["previous"] == large
        assert api.delete("/v1/aliases/live").status_code == 204
        assert api.delete(f"/v1/models/{large}").status_code == 204
        assert api.get("/readyz").is_success
        assert api.delete(f"/v1/datasets/{dataset}").status_code == 204
        assert api.fit()


def test_the_service_starts_on_a_full_disk_and_any_number_of_deletions_go_through(disk):
    with disk.serve() as server:
        datasets = [server.client.upload() for _ in range(30)]
        assert server.stop() == 0
        disk.fill()
        api = server.start().client
        assert "disk is full" in problem(api.get("/readyz"), 503)
        for dataset in datasets:
            assert api.delete(f"/v1/datasets/{dataset}").status_code == 204
        assert list((disk.path / "files").iterdir()) == []


def test_retention_empties_a_full_disk(disk):
    with disk.serve() as server:
        server.client.upload(large_csv())
        server.stop()
    disk.fill()
    with disk.serve(dataset_retention_days=1e-9) as server:
        eventually(lambda: server.client.get("/readyz").is_success)
        assert server.client.everything("datasets") == []


def test_a_model_loads_and_exports_when_no_folder_can_be_made(disk):
    def use_up_the_inodes():
        for number in range(1000):
            (disk.path / str(number)).touch()

    with disk.serve() as server:
        api = server.client
        model = api.fit()
        eventually(lambda: not list(disk.path.glob("scratch/*/tmp*")))
        with pytest.raises(OSError, match="No space"):
            use_up_the_inodes()
        assert api.ask(model, "impute", cells=[CELL])["model"] == model
        assert api.get(f"/v1/models/{model}/export").is_success
