"""The log of appended rows, patches, lanes and erasure, step by step and on both databases."""

import json
import time

import pytest

from tuckerbox.progress import Progress
from tuckerbox_store.appends import Append
from tuckerbox_store.erasure import Erasure, Findings, Rewritten
from tuckerbox_store.errors import Conflict, Overloaded
from tuckerbox_store.publishing import Fitted
from tuckerbox_store.records import JobOrder, new_id


@pytest.fixture
def store(open_store):
    store = open_store(batch_seconds=1e-6, retry_seconds=1e-6, max_pending_rows=5)
    store.aliases.put("live", store.a_model())
    return store


def append(store, *users):
    cells = json.dumps([{"user": user} for user in users]).encode()
    [outcome], _ = store.appends.add([Append("live", len(users), cells, None)])
    return outcome


def claim(store, lane=None):
    time.sleep(0.003)  # SQLite's clock counts milliseconds
    return store.leases.claim(lane)


def users_of(store, batch):
    return [row["user"] for _, cells in store.appends.of_batch(batch) for row in json.loads(cells)]


def absorb(store, batch):
    model = Fitted(new_id("model"), 8, {}, patch_bytes=8)
    with store.files.storing(model.id, store.a_file()):
        return model.id if store.publisher.end_batch(batch, model, {}) else None


def submit(store, **order):
    return store.jobs.submit(JobOrder(dataset=None, **order)).id


def test_a_batch_that_lost_its_lease_absorbs_nothing(store):
    append(store, "a", "b")
    frozen = claim(store)
    append(store, "c")
    store.leases.release(frozen)
    batch = claim(store)
    assert users_of(store, batch) == ["a", "b"]
    append(store, "d")
    assert absorb(store, frozen) is None
    assert absorb(store, batch) == store.aliases.get("live").model
    assert users_of(store, claim(store)) == ["c", "d"]
    assert store.jobs.page(10).items == []


def test_pending_rows_are_limited_and_keep_their_alias(store):
    append(store, *"abcde")
    assert isinstance(append(store, "f"), Overloaded)
    with pytest.raises(Conflict, match="5 pending rows"):
        store.aliases.delete("live")


def test_a_failed_batch_shows_its_error_and_lets_a_repair_go_first(store):
    append(store, "a")
    batch, repair = claim(store), store.a_job(alias="live")
    store.leases.fail(batch, "the model is damaged")
    store.appends.tend()
    assert store.aliases.get("live").error == "the model is damaged"
    model, batch = store.finish(claim(store)), claim(store)
    assert store.jobs.get(repair).model == batch.parent == model
    absorb(store, batch)
    assert (store.aliases.get("live").error, store.aliases.get("live").pending) == (None, 0)


def test_rows_absorbed_during_a_refit_are_absorbed_again_after_it(store):
    append(store, "before")
    submit(store, refit="live", alias="live")
    start = absorb(store, claim(store))
    refit = claim(store)
    append(store, "during")
    absorb(store, claim(store, "update"))
    store.leases.release(refit)
    refit = claim(store)
    assert refit.parent == start
    append(store, "late")
    overtaken = claim(store, "update")
    store.appends.tend()
    model = store.finish(refit)
    assert absorb(store, overtaken) is None
    batch = claim(store)
    assert (batch.parent, users_of(store, batch)) == (model, ["during", "late"])


def test_pruning_and_retention_spare_a_rollback_and_the_files_under_a_patch(store):
    models = [store.aliases.get("live").model]
    for user in "abcd":
        append(store, user)
        models.append(absorb(store, claim(store)))
    time.sleep(0.003)
    store.models.prune(0)
    assert store.models.existing(models) == {models[0], models[-1]}
    store.models.expire(0)
    store.files.remove_overdue()
    assert store.aliases.get("live").previous == models[0]
    assert store.models.existing(models) == {models[0], models[-1]}
    assert store.models.chain(models[-1]) == models
    assert store.stored() == {*models}
    store.aliases.delete("live")
    for model in models[0], models[-1]:
        store.models.delete(model)
    assert store.stored() == set()


def test_lanes_take_only_their_own_jobs(store):
    long = store.a_job(
        spec={"max_sweeps": 10**9}, dataset=store.datasets.add(store.a_file(), summary={"observed": 9}).id
    )
    small, update = store.a_job(), store.a_job(update="live")
    assert [claim(store, lane).id for lane in ("update", "small")] == [update, small]
    assert (claim(store, "update"), claim(store, "small"), claim(store).id) == (None, None, long)


def erase(store, job, planned, dataset):
    model, new = Fitted(new_id("model"), 8, {}), Rewritten(new_id("dataset"), 8, {"observed": 1})
    found = Findings(1, [job.parent], {}, {dataset: new})
    with store.files.storing(model.id, store.a_file()), store.files.storing(new.key, store.a_file()):
        done = Erasure(store, job).publish(planned, model, found, lambda row: row["user"] == "ann")
    return done and {model.id, new.key}


def test_a_forget_filters_the_log_restarts_readers_and_ends_after_a_crash(store):
    store.aliases.delete("live")
    before, dataset = store.stored(), store.a_dataset()
    store.a_job(dataset, alias="live")
    store.finish(claim(store))
    store.a_job(dataset)
    store.checkpoints.keep(reader := claim(store), store.a_file())
    submit(store, update="live", forget={"user": ["ann"]})
    append(store, "ann", "bob")
    job = claim(store)
    assert claim(store) is None

    files = erase(store, job, Erasure(store, job).survey(), dataset)
    with pytest.raises(Conflict, match="already erased"):
        store.jobs.cancel(job.id)
    store.leases.release(job)
    assert store.finish(reader) is None
    assert claim(store).id == reader.id
    job = claim(store)
    assert Erasure(store, job).finish(Progress())
    job = store.jobs.get(job.id)
    assert (job.state, job.forget, job.erased.appended_rows) == ("succeeded", None, 1)
    assert job.erased.jobs_restarted == [reader.id]
    assert store.stored() == before | files
    assert users_of(store, claim(store)) == ["bob"]


def test_a_forget_starts_again_if_its_parent_got_another_alias(store):
    submit(store, update="live", forget={"user": ["ann"]})
    planned = Erasure(store, job := claim(store)).survey()
    store.aliases.put("other", job.parent)
    assert not erase(store, job, planned, store.a_dataset())
    assert store.jobs.get(job.id).state == "queued"


def test_earlier_models_get_their_lineage_across_deleted_ones(open_store):
    old = open_store().back_at("0004")
    root, apart = old.an_old_model(), old.an_old_model()
    ended = {"state": "succeeded", "progress": {}}
    old.put_row("jobs", id="job_a", model=root, spec={"rank": 3}, **ended)
    old.put_row("jobs", id="job_b", model="model_deleted", parent=root, **ended)
    last = old.an_old_model(parent="model_deleted")
    entries = map(open_store().models.get, (root, last, apart))
    assert [(entry.lineage, entry.asked, entry.superseded_at is not None) for entry in entries] == [
        (root, {"rank": 3}, True),
        (root, {"rank": 3}, False),
        (apart, None, False),
    ]


def test_a_forget_that_was_overruled_still_moves_the_alias_off_the_labels(store):
    oldest = store.aliases.get("live").model
    append(store, "ann")
    absorb(store, claim(store))
    submit(store, refit="live", forget={"user": ["ann"]})
    erasure = Erasure(store, claim(store))
    assert erasure.survey().wanted == set()
    store.aliases.put("live", oldest)
    assert erasure.survey().wanted == {oldest}


def test_a_rollback_after_a_refit_neither_loses_rows_nor_doubles_them(store):
    submit(store, refit="live", alias="live", since=3)
    refit = claim(store)
    store.a_job(update="live", alias="live")
    append(store, "during")
    streamed = absorb(store, claim(store, "update"))
    store.finish(refit)
    assert (store.aliases.get("live").previous, store.aliases.get("live").pending) == (streamed, 1)
    assert store.aliases.put("live", streamed).pending == 0
    store.aliases.put("live", store.a_model())
    store.aliases.put("live", store.a_model())
    time.sleep(0.003)
    store.models.prune(0)
    assert not store.models.get(streamed).interim


def test_a_forget_reaches_failed_updates_and_names_earlier_fits_of_its_alias(store):
    store.a_job(alias="live")
    earlier = store.finish(claim(store))
    for _ in range(2):
        store.a_job(alias="live")
        store.finish(claim(store))
    store.jobs.cancel(store.a_job(dataset := store.a_dataset(), update="live"))
    submit(store, update="live", forget={"user": ["ann"]})
    job = claim(store)
    assert erase(store, job, Erasure(store, job).survey(), dataset)
    erased = store.jobs.get(job.id).erased
    assert erased.datasets_rewritten == [dataset]
    assert earlier in erased.other_models


def test_a_batch_that_is_too_large_is_halved_until_one_request_is_rejected(store):
    for user in "a", "huge", "b", "c":
        append(store, user)
    absorbed = []
    for batch in iter(lambda: claim(store), None):
        if "huge" in (users := users_of(store, batch)):
            store.appends.halve(batch, [place for place, _ in store.appends.of_batch(batch)], "too large")
        else:
            absorbed += users if absorb(store, batch) else []
    alias = store.aliases.get("live")
    assert (absorbed, alias.pending, alias.rejected) == (["a", "b", "c"], 0, 1)
