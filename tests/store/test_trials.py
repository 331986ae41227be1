from tests.support.processes import eventually
from tuckerbox.progress import Progress


def split(store, count, restarts=False):
    store.a_job(alias="live")
    job = store.leases.claim()
    store.leases.split(job, Progress(), [{"rank": rank} for rank in range(count)], restarts)
    return job


def test_the_last_trial_to_end_frees_its_job_for_any_worker(store):
    job = split(store, 2)
    store.a_job(alias="live")
    first, second = store.trials.claim(), store.trials.claim()
    store.trials.settle(second, {"loss": 2})
    assert not store.leases.renew(job, Progress())
    assert (store.trials.claim(), store.leases.claim(), store.leases.recover_expired()) == (None, None, [])

    store.trials.settle(first, {"loss": 1})
    resumed = store.leases.claim()
    assert (resumed.id, resumed.state, resumed.attempt) == (job.id, "running", 1)
    assert store.trials.outcomes(job.id) == [{"loss": 1}, {"loss": 2}]
    assert store.finish(job) is None
    assert store.finish(resumed)
    store.trials.remove_unwanted()
    assert store.trials.outcomes(job.id) == []


def test_a_trial_that_keeps_losing_its_worker_is_left_to_the_job(open_store):
    store, hasty = open_store(), open_store(lease_seconds=0.05)
    job = split(store, 1)
    stale, *_ = (eventually(hasty.trials.claim) for _ in range(3))
    store.trials.settle(stale, {"loss": 1})
    assert eventually(store.leases.claim).id == job.id
    assert (store.trials.claim(), store.trials.outcomes(job.id)) == (None, [None])


def test_a_cancel_reaches_the_trials(store):
    job = split(store, 2)
    running = store.trials.claim()
    assert store.trials.renew(running)
    store.jobs.cancel(job.id)
    assert (store.trials.renew(running), store.trials.claim()) == (False, None)


def test_a_restarts_file_lives_as_long_as_its_job(store, tmp_path):
    job = split(store, 3, restarts=True)
    first, second, late = (store.trials.claim() for _ in range(3))
    (source := store.a_file()).write_bytes(b"draws")
    store.trials.settle_with(second, source)
    store.trials.settle(first, None)
    fetched = store.trials.restarts(job.id, tmp_path)
    assert (fetched[0], fetched[1].read_bytes(), store.trials.outcomes(job.id)) == (None, b"draws", [])

    store.jobs.cancel(job.id)
    store.trials.settle_with(late, store.a_file())
    store.trials.remove_unwanted()
    store.files.remove_overdue()
    assert store.stored() == {job.dataset}


def test_a_job_keeps_its_latest_checkpoint_until_it_ends(store, tmp_path):
    def keep(job, contents):
        (source := store.a_file()).write_bytes(contents)
        store.checkpoints.keep(job, source)
        store.checkpoints.remove_unwanted()
        store.files.remove_overdue()

    store.a_job()
    stale = store.leases.claim()
    keep(stale, b"first")
    keep(stale, b"second")
    store.leases.release(stale)
    keep(stale, b"too late")
    store.checkpoints.restore(store.leases.claim(), tmp_path / "restored")
    assert ((tmp_path / "restored").read_bytes(), len(store.stored())) == (b"second", 2)

    store.jobs.cancel(stale.id)
    store.jobs.delete(stale.id)
    keep(stale, b"after the end")
    assert store.stored() == {stale.dataset}
