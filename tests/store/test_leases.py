from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import eventually
from tuckerbox.progress import Progress
from tuckerbox_store.errors import Conflict, Overloaded
from tuckerbox_store.projects import acting_for
from tuckerbox_store.publishing import Fitted

BRIEF = {"lease_seconds": 0.001, "retry_seconds": 0.001}


def test_racing_workers_claim_each_job_once(open_store):
    stores = [open_store() for _ in range(4)]
    dataset = stores[0].a_dataset()
    submitted = [stores[0].a_job(dataset) for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        claims = list(pool.map(lambda store: [job.id for job in iter(store.leases.claim, None)], stores))
    assert sorted(job for claimed in claims for job in claimed) == sorted(submitted)
    assert all(claimed == sorted(claimed, key=submitted.index) for claimed in claims)


def test_a_worker_that_lost_its_lease_can_change_nothing(open_store):
    store, hasty = open_store(), open_store(**BRIEF)
    job = store.a_job(alias="live")
    stale = hasty.leases.claim()
    assert eventually(store.leases.recover_expired) == [job]
    current = store.leases.claim()

    assert not store.leases.renew(stale, Progress(sweep=9))
    assert store.finish(stale) is None
    store.leases.fail(stale, "late")
    store.leases.retry(stale, "late")
    store.leases.release(stale)
    assert store.jobs.get(job) == current

    model = store.finish(current)
    assert store.aliases.get("live").model == model
    assert store.stored() == {current.dataset, model}
    assert store.jobs.get(job).error is None


def test_a_renewed_lease_is_not_taken_back(open_store):
    store = open_store()
    store.a_job()
    job = open_store(**BRIEF).leases.claim()
    assert store.leases.renew(job, Progress(sweep=3))
    assert store.leases.recover_expired() == []
    assert store.jobs.get(job.id).progress.sweep == 3


def test_three_failures_end_a_job_and_giving_it_back_is_not_one(open_store):
    store = open_store(retry_seconds=0.001)
    job = store.a_job()
    for _ in range(5):
        store.leases.release(store.leases.claim())
    for expected in ["queued", "queued", "failed"]:
        store.leases.retry(eventually(store.leases.claim), "killed \0 again")
        assert store.jobs.get(job).state == expected
    assert store.jobs.get(job).error == "gave up after 3 attempts: killed \0 again"


def test_a_job_that_waits_for_its_retry_lets_others_pass(store):
    _, second = store.a_job(), store.a_job()
    store.leases.retry(store.leases.claim(), "killed")
    assert store.leases.claim().id == second
    assert not store.leases.any_ready()


def test_a_canceled_job_gets_no_model(store):
    job = store.a_job()
    running = store.leases.claim()
    assert store.jobs.cancel(job) == store.jobs.cancel(job)
    assert store.finish(running) is None
    assert store.jobs.get(job).state == "canceled"
    assert store.stored() == {running.dataset}


def test_publishing_twice_after_an_unclear_commit_keeps_the_model(store):
    store.a_job()
    job = store.leases.claim()
    with store.files.storing("model_x", store.a_file()):
        assert [store.publisher.succeed(job, Progress(), Fitted("model_x", 8, {})) for _ in range(2)] == [
            True,
            False,
        ]
    assert "model_x" in store.stored()


def test_updates_of_one_alias_run_in_turn_each_on_the_last_result(store):
    store.aliases.put("live", first := store.a_model())
    datasets = [store.a_dataset() for _ in range(3)]
    for dataset in datasets:
        store.a_job(dataset, update="live", alias="live")
    unrelated = store.a_job()
    running = store.leases.claim()
    assert store.leases.claim().id == unrelated

    lineage = [first]
    while running:
        assert running.parent == lineage[-1]
        assert store.leases.claim() is None
        lineage.append(store.finish(running))
        running = store.leases.claim()
    last = store.aliases.entry("live")
    assert (last.id, last.parent, last.datasets) == (lineage[3], lineage[2], datasets)


def test_a_dataset_is_absorbed_only_once(store):
    store.aliases.put("live", store.a_model())
    dataset = store.a_dataset()
    store.a_job(dataset, update="live", alias="live")
    with pytest.raises(Conflict, match="already adding"):
        store.a_job(dataset, update="live", alias="live")
    store.finish(store.leases.claim())
    with pytest.raises(Conflict, match="already absorbed"):
        store.a_job(dataset, update="live", alias="live")


def test_an_update_starts_again_when_its_alias_is_rolled_back_under_it(store):
    good, bad = store.a_model(), store.a_model()
    store.aliases.put("live", bad)
    store.a_job(update="live", alias="live")
    running = store.leases.claim()
    store.aliases.put("live", good)
    assert store.finish(running) is None
    store.finish(store.leases.claim())
    assert store.aliases.entry("live").parent == good


def test_the_queue_has_a_limit(open_store):
    store = open_store(max_queued_jobs=2)
    first, _ = store.a_job(), store.a_job()
    with pytest.raises(Overloaded, match="TUCKERBOX_MAX_QUEUED_JOBS"):
        store.a_job()
    store.jobs.cancel(first)
    assert store.a_job()


def test_projects_take_turns(store):
    def submit(project, count):
        with acting_for(project):
            for _ in range(count):
                store.a_job()

    submit("a", 6)
    first = [store.leases.claim().project for _ in range(2)]
    submit("b", 2)
    submit("c", 1)
    assert "".join(first + [job.project for job in iter(store.leases.claim, None)]) == "aaabcabaa"
