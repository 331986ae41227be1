"""What docs/dashboard.md says of the demo, on the real values that its models were not shown."""

import pytest

from tests.support.client import body


@pytest.fixture(scope="module")
def evaluated(api):
    """By the first models, since the examples of the API append rows to `demo`."""
    datasets = {dataset["name"]: dataset["id"] for dataset in api.everything("datasets")}

    def evaluate(alias, name):
        found = api.ask(api.everything("jobs", alias=alias)[-1]["model"], "evaluate", dataset=datasets[name])
        return found["figures"], found["baselines"]

    return evaluate


def test_hidden_days_are_filled_better_than_by_any_simple_method(evaluated):
    figures, baselines = evaluated("demo", "departures-hidden.csv")
    assert figures["rmse"] < 0.8 * min(baseline["rmse"] for baseline in baselines.values())


def test_the_next_month_is_forecast_clearly_better_than_by_any_simple_method(evaluated):
    _, baselines = evaluated("demo", "departures-next-month.csv")
    assert "seasonal_naive" in baselines
    for baseline in baselines.values():
        assert baseline["difference"]["rmse"] < -2 * baseline["standard_error"]["rmse"]


def test_the_blizzard_is_the_worst_incident_at_every_airport(api):
    worst = body(api.get("/v1/models/demo/incidents", params={"limit": 6}))["items"]
    days = {(incident["cell"]["airport"], incident["start"][:10]) for incident in worst}
    assert days == {(airport, f"2013-02-0{day}") for airport in ("EWR", "JFK", "LGA") for day in (8, 9)}


def test_new_destinations_are_ranked_far_better_than_by_popularity(evaluated):
    figures, baselines = evaluated("demo-routes", "routes-next-week.csv")
    assert figures["ndcg"] > 2 * max(baseline["ndcg"] for baseline in baselines.values())
