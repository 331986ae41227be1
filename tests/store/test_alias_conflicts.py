"""A job never silently undoes what happened to its alias after it was accepted."""

import pytest

from tuckerbox_store.errors import Conflict, NotFound


@pytest.fixture
def first(store):
    """The model that `live` points at."""
    store.a_job(alias="live")
    return store.finish(store.leases.claim())


def finish_all(store):
    return [store.finish(job) for job in iter(store.leases.claim, None)]


def test_updates_by_the_id_of_the_aliass_model_keep_each_others_rows(store, first):
    datasets = [store.a_dataset() for _ in range(3)]
    for dataset in datasets:
        store.a_job(dataset, update=first, alias="live")
    with pytest.raises(Conflict, match="already adding"):
        store.a_job(datasets[0], update=first, alias="live")
    finish_all(store)
    assert store.aliases.entry("live").datasets[1:] == datasets


def test_an_update_by_id_builds_on_a_rollback(store, first):
    store.a_job(update=first, alias="live")
    running = store.leases.claim()
    store.aliases.put("live", good := store.a_model())
    assert store.finish(running) is None
    finish_all(store)
    assert store.aliases.entry("live").parent == good


@pytest.mark.parametrize("since", [["live"], ["live", "live"], [None]], ids=["update", "updates", "refit"])
def test_an_update_of_a_model_that_the_alias_has_left_is_refused(store, first, since):
    for update in since:
        store.a_job(update=update, alias="live")
    finish_all(store)
    with pytest.raises(Conflict, match=f"moved on from {first}"):
        store.a_job(update=first, alias="live")
    store.a_job(update=first, alias="branch")
    store.aliases.put("live", first)  # the remedy
    store.a_job(update=first, alias="live")
    assert finish_all(store) == [store.aliases.get(name).model for name in ("branch", "live")]


@pytest.mark.parametrize("by_id", [True, False])
def test_one_alias_takes_one_update_from_elsewhere_at_a_time(store, first, by_id):
    order = {"update": first if by_id else "live", "alias": "staging"}
    job = store.a_job(**order)
    with pytest.raises(Conflict, match=f"{job} is adding rows"):
        store.a_job(**order)
    assert finish_all(store) == [store.aliases.get("staging").model]


def test_an_alias_takes_the_update_of_a_new_model_or_of_another_alias(store, first):
    store.a_job()
    [refitted] = finish_all(store)
    for order in [{"update": refitted, "alias": "live"}, *[{"update": "live", "alias": "staging"}] * 2]:
        store.a_job(**order)
        assert finish_all(store) == [store.aliases.get(order["alias"]).model]


@pytest.mark.parametrize("update", [False, True], ids=["refit", "update from elsewhere"])
def test_a_rollback_outranks_running_and_queued_jobs_but_not_later_ones(store, first, update):
    good = store.a_model()
    earlier = [store.a_job(alias="live", update=good if update else None), store.a_job(alias="live")]
    running = store.leases.claim()
    store.aliases.put("live", good)
    made = [store.finish(running), *finish_all(store)]

    assert store.aliases.get("live").model == good
    for job, model in zip(map(store.jobs.get, earlier), made, strict=True):
        assert (job.state, job.model, good in job.alias_conflict) == ("succeeded", model, True)
        assert store.models.get(model).id in store.stored()
    later = store.a_job(alias="live")
    assert finish_all(store) == [store.aliases.get("live").model]
    assert store.jobs.get(later).alias_conflict is None


def test_so_does_a_switch_there_and_back(store, first):
    store.a_job(alias="live")
    for model in store.a_model(), first:
        store.aliases.put("live", model)
    finish_all(store)
    assert store.aliases.get("live").model == first


def test_a_deleted_alias_stays_deleted(store, first):
    job = store.a_job(alias="live")
    store.aliases.delete("live")
    with pytest.raises(NotFound, match="no model or alias"):
        store.aliases.entry("live")
    assert finish_all(store) == [store.jobs.get(job).model]
    assert (store.aliases.page(1).items, "deleted" in store.jobs.get(job).alias_conflict) == ([], True)


def test_earlier_jobs_and_a_put_that_changes_nothing_are_no_conflict(store, first):
    for update in None, "live", None:
        store.a_job(update=update, alias="live")
    store.aliases.put("live", first)
    store.aliases.put("other", first)
    assert finish_all(store)[-1] == store.aliases.get("live").model


def test_updates_by_id_that_an_earlier_release_queued_keep_each_others_rows(open_store):
    old = open_store().back_at("0002")
    first, datasets = old.an_old_model(), [old.an_old_dataset(), old.an_old_dataset()]
    old.put_row("aliases", name="live", model=first, updated_at=0)
    for dataset in datasets:
        row = {"id": f"job_{dataset}", "dataset": dataset, "update": first, "alias": "live"}
        old.put_row("jobs", **row, state="queued", due_at=0, progress={})

    finish_all(store := open_store())
    assert store.aliases.entry("live").datasets == datasets
