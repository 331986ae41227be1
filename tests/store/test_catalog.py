from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.processes import eventually
from tuckerbox.errors import InvalidInput
from tuckerbox_store.errors import Conflict, Lapsed, Misconfigured, NotFound, PreconditionFailed
from tuckerbox_store.records import Idempotency
from tuckerbox_store.schema import metadata


def test_the_migrations_build_the_schema(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_release_is_refused(open_store):
    with open_store().database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Misconfigured, match="newer"):
        open_store()


def test_pages_neither_repeat_nor_skip_while_rows_come_and_go(store):
    ids = [store.a_dataset() for _ in range(5)][::-1]
    first = store.datasets.page(2)
    store.datasets.delete(ids[1])
    store.a_dataset()
    rest = store.datasets.page(3, first.next)
    assert [row.id for row in first.items + rest.items] == ids
    assert rest.next is None


def test_racing_requests_with_one_key_create_one_thing(store):
    with ThreadPoolExecutor(4) as pool:
        created = set(pool.map(store.a_dataset, [Idempotency("key", "same")] * 8))
    assert len(created) == 1
    with pytest.raises(InvalidInput, match="different request"):
        store.a_dataset(Idempotency("key", "other"))
    assert store.stored() == created


def test_processes_that_add_the_demo_together_leave_its_file(store):
    with ThreadPoolExecutor(4) as pool:
        added = pool.map(lambda _: store.datasets.add(store.a_file(), key="demo", summary={}).id, range(8))
    assert set(added) == store.stored() == {"demo"}


def test_what_is_in_use_cannot_be_deleted(store):
    dataset, parent, named = store.a_dataset(), store.a_model(), store.a_model()
    store.aliases.put("live", named)
    jobs = [store.a_job(dataset, update=parent), store.a_job(dataset, update="live")]
    deletions = [
        (store.datasets.delete, dataset, "job_"),
        (store.models.delete, parent, jobs[0]),
        (store.aliases.delete, "live", jobs[1]),
        (store.models.delete, named, "alias 'live'"),
    ]
    for delete, name, user in deletions:
        with pytest.raises(Conflict, match=user):
            delete(name)
    for job in jobs:
        store.jobs.cancel(job)
    for delete, name, _ in deletions:
        delete(name)
    assert store.stored() == set()


def test_retention_spares_what_is_young_or_in_use(store):
    needed, idle, named, unnamed = store.a_dataset(), store.a_dataset(), store.a_model(), store.a_model()
    store.aliases.put("live", named)
    waiting, _ = store.a_job(needed), store.jobs.cancel(store.a_job(idle))
    for seconds, files, jobs in [(3600, {needed, idle, named, unnamed}, 2), (-1, {needed, named}, 1)]:
        for table in (store.jobs, store.datasets, store.models):
            table.expire(seconds)
        store.files.remove_overdue()
        assert (store.stored(), len(store.jobs.page(9).items)) == (files, jobs)
    assert store.jobs.get(waiting).state == "queued"


def test_a_file_whose_writer_died_is_swept_and_a_strangers_file_is_not(open_store):
    store = open_store(orphan_seconds=0.001)
    store.files.blobs.put("stranger", store.a_file())
    never_left = store.files.storing("orphan", store.a_file())
    never_left.__enter__()
    assert store.stored() == {"stranger", "orphan"}
    eventually(lambda: store.files.remove_overdue() or store.stored() == {"stranger"})
    with pytest.raises(Lapsed), store.database.write() as connection:
        store.files.adopt(connection, "orphan")


def test_an_alias_moves_only_from_where_the_caller_expects(store):
    old, new = store.a_model(), store.a_model()
    with pytest.raises(PreconditionFailed):
        store.aliases.put("live", old, ["*"])
    store.aliases.put("live", old)
    with pytest.raises(PreconditionFailed, match=old):
        store.aliases.put("live", new, [new])
    assert store.aliases.put("live", new, [old]).previous == old
    with pytest.raises(InvalidInput, match="model id"):
        store.aliases.put(old, new)


@pytest.mark.parametrize("name", ["nothing", "a\0b", "x" * 500, "trailing\n"])
def test_odd_names_are_not_found(store, name):
    for find in (store.jobs.get, store.aliases.model_id):
        with pytest.raises(NotFound):
            find(name)


def test_a_webhook_is_due_once_its_job_ends_and_is_given_up_on(open_store):
    store = open_store(retry_seconds=1e-9)
    job = store.a_job(webhook="http://127.0.0.1/hook")
    assert store.webhooks.claim(9) == []
    store.jobs.cancel(job)
    attempts = []
    while store.jobs.get(job).webhook_state == "sending":
        [delivery] = eventually(lambda: store.webhooks.claim(9))
        assert store.webhooks.claim(9) == []
        attempts.append(delivery.attempt)
        store.webhooks.settle(delivery, delivered=False)
    assert (attempts, store.jobs.get(job).webhook_state) == (list(range(1, 11)), "failed")
