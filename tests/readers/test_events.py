"""From a log of events, read with and without the option that suits it, to a recommendation."""

import re

import numpy as np
import pytest

from tests.engine.planted import dense, everywhere, fit
from tests.readers.files import load, refusal
from tuckerbox.errors import InvalidInput
from tuckerbox.queries.recommend import RecommendQuery, recommend


def table(ones):
    """Even users like six of the twelve `a` items, and odd ones six `b` items."""
    rng, end = np.random.default_rng(0), ",1" if ones else ""
    rows = [f"u{user},{'ab'[user % 2]}{item}{end}" for user in range(40) for item in rng.permutation(12)[:6]]
    return "\n".join(["user,item" + (",value" if ones else ""), *rows])


def groups(reading, spec=None, **query):
    query = RecommendQuery(given={"user": "u0"}, mode="item", k=5, **query)
    return "".join(
        item["label"][0] for item in recommend(fit(reading.observations, **spec or {}), query)["items"]
    )


def test_the_advice_for_an_event_log_leads_to_a_recommender():
    advice = dict(re.findall(r"`(\w+)=(\w+)`", refusal(table(ones=False))))
    reading = load(table(ones=False), **advice)
    assert (reading.summary.absent, reading.summary.notes, groups(reading)) == ("implicit", [], "aaaaa")


def test_ones_read_as_measurements_are_told_the_remedy():
    reading = load(table(ones=True))
    assert "absent=implicit" in reading.summary.notes[0]
    with pytest.raises(InvalidInput, match="absent=implicit"):
        groups(reading)
    assert groups(load(table(ones=True), absent="implicit")) == "aaaaa"


def test_counted_events_are_told_the_remedy_and_ranked_where_the_counts_have_structure():
    reading = load(table(ones=False), count=True)
    assert "absent=implicit" in reading.summary.notes[0]
    assert groups(reading) == "aaaaa"


def test_counts_in_which_a_search_finds_nothing_give_zeros_and_no_ranking():
    rng = np.random.default_rng(0)
    counts = (rng.random((400, 400)) < 0.01) * rng.zipf(2.5, (400, 400)) * 1.0
    model = fit(dense(counts, counts > 0, "zero"))
    assert model.report.validation.rmse <= 1.000001 * model.report.validation.baseline_rmse
    with pytest.raises(InvalidInput, match="absent=implicit"):
        recommend(model, RecommendQuery(given={"a": 0}, mode="b"))


def test_counts_still_rank_all_cells_and_under_a_spec_of_ones_own():
    reading = load(table(ones=False), count=True, absent="zero")
    assert reading.summary.notes == []
    assert groups(reading, exclude_seen=False) == groups(reading, {"kind": "svd", "rank": 2}) == "aaaaa"


def test_counts_of_one_mode_over_time_need_no_remedy():
    assert load("page,at\nx,2024-01-01\ny,2024-01-02\n", count=True).summary.notes == []


@pytest.mark.parametrize("most", [1, 4])
def test_explained_variance_counts_the_absent_zeros(most):
    rng = np.random.default_rng(0)
    rates = np.kron(np.eye(10), np.full((40, 40), 0.5))
    counts = (rng.random(rates.shape) < rates) * rng.integers(1, most + 1, rates.shape) * 1.0
    model = fit(dense(counts, counts > 0, "zero"), kind="cp", rank=10)
    exact = 1 - np.mean((counts - everywhere(model)) ** 2) / counts.var()
    assert model.report.diagnostics.explained_variance == pytest.approx(exact, abs=0.02)
