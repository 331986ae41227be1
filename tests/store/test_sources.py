"""Which places may be read, which files count, and the transaction that ends a source's job."""

import os

import pytest

from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox.progress import Progress
from tuckerbox_store.errors import Misconfigured, NotFound
from tuckerbox_store.projects import acting_for
from tuckerbox_store.records import new_id
from tuckerbox_store.settings import Settings
from tuckerbox_store.sources.allowed import Sources
from tuckerbox_store.sources.folder import parts_in_folder
from tuckerbox_store.sources.parts import in_order


@pytest.fixture
def settings(tmp_path):
    listed = f"file://{tmp_path}/lake/, s3://bucket/in,s3://whole"
    (tmp_path / "lake/table").mkdir(parents=True)
    (tmp_path / "lake/table/part-10").write_text("rows")
    return Settings(data_dir=tmp_path / "lake/own/data", storage_url="s3://whole/own/files", sources=listed)


def names(settings, root):
    return [part.name for part in in_order(parts_in_folder(root, Sources(settings)), settings)]


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("s3://bucket/in", None),
        ("s3://bucket/in/day%3D1/a%20b/", None),
        ("s3://whole/own/files-other", None),
        ("file://{}/lake/table", None),
        ("s3://bucket/inside", "not under"),
        ("s3://bucket-other/in", "not under"),
        ("s3://bucket", "not under"),
        ("file:///bucket/in", "not under"),
        ("file://{}/lake-other", "not under"),
        ("s3://bucket/in/../out", "use s3://"),
        ("s3://bucket/in/%2e%2E/out", "use s3://"),
        ("file://{}/lake/..%2Fout", "use s3://"),
        ("file://{}/lake/a%00", "use s3://"),
        ("s3://bucket@whole/in", "use s3://"),
        ("s3://bucket/in?versionId=1", "use s3://"),
        ("file://host{}/lake", "use s3://"),
        ("{}/lake", "use s3://"),
        ("s3://whole/own/files/dataset_1", "own data"),
        ("s3://whole//own/%66iles", "own data"),
        ("s3://whole", "own data"),
        ("file://{}/lake", "own data"),
        ("file://{}/lake/own/data/files", "own data"),
    ],
)
def test_only_what_is_listed_may_be_read(settings, tmp_path, url, told):
    if told is None:
        Sources(settings).check(url.format(tmp_path))
        return
    with pytest.raises(InvalidInput, match=told):
        Sources(settings).check(url.format(tmp_path))


def test_nothing_is_listed_by_default_and_a_bad_list_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="TUCKERBOX_SOURCES"):
        Sources(Settings(sources="")).check(tmp_path.as_uri())
    with pytest.raises(Misconfigured, match="TUCKERBOX_SOURCES"):
        Sources(Settings(sources="/lake"))


@pytest.mark.parametrize(
    ("target", "told"),
    [
        ("..", "leads out"),
        ("own/data", "own data"),
        ("table", "twice"),
        ("table/part-10", "twice"),
        ("no", "No such"),
    ],
)
def test_a_link_is_followed_only_to_what_is_listed(settings, tmp_path, target, told):
    (link := tmp_path / "lake/table/link").symlink_to(tmp_path / "lake" / target)
    with pytest.raises(InvalidInput, match=told):
        names(settings, link.parent)
    if told in ("leads out", "own data"):
        with pytest.raises(InvalidInput, match=told):
            Sources(settings).check(link.as_uri())


def test_what_writers_leave_beside_the_data_is_passed_over(settings, tmp_path):
    table = tmp_path / "lake/table"
    for name in "part-9", "_k=1/000000_0", "_SUCCESS", ".part-9.crc", "_temporary/0/part-1", "../more/part":
        (table / name).parent.mkdir(parents=True, exist_ok=True)
        (table / name).write_text("rows")
    (table / "part-0").touch()
    (table / "linked").symlink_to("../more")
    assert names(settings, table) == ["_k=1/000000_0", "linked/part", "part-9", "part-10"]
    for limit in "max_source_files", "max_source_bytes":
        with pytest.raises(TooLarge, match=limit.upper()):
            names(Settings(**dict(settings) | {limit: 3}), table)
    os.mkfifo(table / "pipe")
    with pytest.raises(InvalidInput, match="'pipe' is no ordinary file"):
        names(settings, table)
    (table / "_delta_log").mkdir()
    with pytest.raises(InvalidInput, match="Delta Lake"):
        names(settings, table)


def test_the_dataset_appears_with_the_end_of_its_job_or_not_at_all(store):
    def finish(job):
        with store.files.storing(key := new_id("dataset"), store.a_file()):
            return store.publisher.add_dataset(job, Progress(), key, 8, {}) and key

    with acting_for("red"):
        submitted = store.jobs.submit_source("s3://bucket/in", {"name": "clicks"})
    overtaken = store.leases.claim()
    store.leases.release(overtaken)
    holder = store.leases.claim()
    assert not finish(overtaken)
    key, job = finish(holder), store.jobs.get(submitted.id)
    assert (job.state, job.dataset, store.stored()) == ("succeeded", key, {key})
    with acting_for("red"):
        assert store.datasets.get(key).name == "clicks"
    with acting_for("default"), pytest.raises(NotFound):
        store.datasets.get(key)
