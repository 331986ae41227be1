"""A job's tables of attributes are held, found and remembered as its dataset is."""

import threading

import pytest

from tuckerbox.errors import InvalidInput
from tuckerbox.progress import Progress
from tuckerbox_store.errors import Conflict, NotFound
from tuckerbox_store.records import JobOrder
from tuckerbox_worker.work import claim_work


def a_table(store):
    return store.datasets.add(store.a_file(), summary={"features_of": "item"}).id


def test_attributes_are_kept_while_their_job_waits_and_may_come_again(store):
    cells, table, spare = store.a_dataset(), a_table(store), a_table(store)
    job = store.a_job(cells, features={"item": table, "user": table}, alias="live")
    with pytest.raises(Conflict, match=job):
        store.datasets.delete(table)
    assert [[row.id for row in store.jobs.page(9, dataset=key).items] for key in (table, spare)] == [
        [job],
        [],
    ]
    store.datasets.expire(-1)
    assert store.stored() >= {cells, table}
    with pytest.raises(NotFound, match=spare):
        store.a_job(cells, features={"item": spare})

    store.finish(store.leases.claim())
    for again in table, (newer := a_table(store)):
        store.jobs.submit(JobOrder(dataset=None, features={"item": again}, update="live", alias="live"))
    for claimed in iter(store.leases.claim, None):
        store.finish(claimed)
    assert store.aliases.entry("live").datasets == [cells, table, newer]
    store.datasets.delete(table)

    for order, cause in [
        ({"dataset": newer}, "has no cells"),
        ({"dataset": cells, "features": {"item": cells}}, "features_of"),
        ({"dataset": None, "features": {"item": newer}}, "required"),
        ({"dataset": None, "update": "live"}, "required"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            store.jobs.submit(JobOrder(**order))


def test_jobs_that_an_earlier_release_queued_keep_their_order(open_store):
    old = open_store().back_at("0003")
    dataset = old.an_old_dataset()
    for name in ("job_a", "job_b"):
        old.put_row("jobs", id=name, dataset=dataset, state="queued", due_at=0, progress={})

    store = open_store()
    later = store.a_job(features={"item": a_table(store)})
    claimed = list(iter(store.leases.claim, None))
    assert [job.id for job in claimed] == ["job_a", "job_b", later]
    assert store.models.get(store.finish(claimed[0])).datasets == [dataset]


def test_a_worker_that_runs_one_trial_gets_the_attributes_too(store, tmp_path):
    store.a_job(features={"item": (table := a_table(store))})
    store.leases.split(store.leases.claim(), Progress(), [{"kind": "cp"}])
    attempt, fields = claim_work(store, threading.Event())
    assert "trial" in fields
    assert attempt.order(tmp_path, ()).features == {"item": store.files.fetch(table, tmp_path)}
