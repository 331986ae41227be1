import os
import subprocess
import sys

import pytest

from tests.support.processes import small_disk
from tuckerbox_store.blobs import open_blobs
from tuckerbox_store.errors import Unavailable
from tuckerbox_store.scratch import Scratch
from tuckerbox_store.settings import Settings


@pytest.fixture
def s3_variables(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path):
    if request.param == "folder":
        return open_blobs(Settings(storage_url=(tmp_path / "my files").as_uri()))
    request.getfixturevalue("s3_variables")
    return open_blobs(Settings(storage_url=request.getfixturevalue("s3").new_bucket()))


@pytest.mark.parametrize("size", [10, 17 * 2**20])
def test_a_file_comes_back_as_it_was_until_it_is_deleted(blobs, tmp_path, size):
    contents = os.urandom(size)
    (tmp_path / "source").write_bytes(contents)
    blobs.check()
    blobs.put("key", tmp_path / "source")
    assert blobs.fetch("key", tmp_path).read_bytes() == contents
    blobs.delete("key")
    blobs.delete("key")
    with pytest.raises(FileNotFoundError):
        blobs.fetch("key", tmp_path)


@pytest.mark.usefixtures("s3_variables")
def test_a_missing_bucket_is_an_outage(tmp_path):
    blobs = open_blobs(Settings(storage_url="s3://never-made"))
    (tmp_path / "source").write_bytes(b"contents")
    with pytest.raises(Unavailable):
        blobs.check()
    with pytest.raises(Unavailable):
        blobs.put("key", tmp_path / "source")


def test_scratch_folders_without_a_living_owner_are_removed(tmp_path):
    living = Scratch(tmp_path)
    (tmp_path / "dead").mkdir()
    (tmp_path / "dead" / "half-an-upload").touch()
    newcomer = Scratch(tmp_path)
    assert set(tmp_path.glob("*/")) == {living.own, newcomer.own}
    living.close()
    newcomer.close()
    assert list(tmp_path.iterdir()) == []


def test_abandoned_files_make_room_for_a_new_one(tmp_path):
    fill = "mkdir -p data/scratch/dead && touch data/scratch/dead.lock && cd data/scratch/dead && "
    fill += 'seq 999 | xargs touch; cd - && exec "$@"'
    start = "import pathlib, tuckerbox_store.scratch as s; s.Scratch(pathlib.Path('data/scratch'))"
    command = [*small_disk(tmp_path / "data"), "sh", "-c", fill, "sh", sys.executable, "-c", start]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ("No space" in shown.stderr, shown.returncode) == (True, 0), shown.stderr[-500:]
