"""A model's page."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import (
    TABS,
    column,
    enter,
    open_tab,
    plotted,
    press,
    run_shown_command,
    settle,
    unfold,
    verdict,
    visit,
)
from tests.support.client import body
from tests.support.samples import lasting

OUTAGE = range(150, 198)


def fit(api, rows, spec, **options):
    return api.fit(api.upload(json.dumps(rows), format="json", **options), spec)


def figures(text):
    return [float(word.replace(",", "")) for word in text.split(" to ")]


@pytest.fixture(scope="module")
def demo(api):
    """The first model, since the alias moves when other tests append rows to it."""
    return api.everything("jobs", alias="demo")[-1]["model"]


@pytest.fixture(scope="module")
def pressures(api):
    """Values that differ only in their decimals, with two days missing from all the series."""
    random, start = np.random.default_rng(0), datetime(2024, 1, 1)
    rows = [
        {"station": station, "hour": f"{start + timedelta(hours=n):%FT%T}+05:30", "value": value}
        for station in "abcdefg"
        for n, value in enumerate(1013 + 0.1 * np.sin(np.arange(300) / 4) + random.normal(0, 0.03, 300))
        if n not in OUTAGE
    ]
    return fit(api, rows, {"kind": "bayesian_cp", "rank": 2, "max_sweeps": 20, "time": {"mode": "hour"}})


def test_close_values_stay_apart_and_the_answer_follows_each_box(page, server, api, pressures):
    visit(page, f"{server.url}/#models/{pressures}/predict")
    page.get_by_label("hour", exact=True).fill(hour := "2024-01-01T06:00:00+05:30")
    page.keyboard.press("Tab")
    settle(page)
    [result] = api.ask(pressures, "impute", cells=[{"station": "a", "hour": hour}])["results"]
    interval = figures(page.locator(".tile strong").nth(1).text_content())
    assert interval == pytest.approx([result["lower"], result["upper"]], abs=0.001)
    assert run_shown_command(page)["results"] == [result]


def test_an_outage_keeps_its_length_and_a_single_step_is_drawn(page, server, pressures):
    visit(page, f"{server.url}/#models/{pressures}/forecast?steps=1")
    names, places, series = plotted(page)
    gap = names.index(None)
    assert (places[gap + 1] - places[gap - 1], series["observed"][gap]) == (len(OUTAGE) + 1, None)
    last = "canvas => Chart.getChart(canvas).getDatasetMeta(1).data.at(-1).options.radius"
    assert page.locator(".chart canvas").evaluate(last) > 0
    visit(page, f"{server.url}/#models/{pressures}/slice")
    expect(page.locator("main h3").first).to_have_text("Observed: 1,764 of 1,764 cells")


def test_uneven_wavelengths_keep_their_places_under_all_the_components(page, server, api):
    wavelengths, random = [250, 251, 252, 260, 300.5, 400], np.random.default_rng(0)
    rows = [{"sample": s, "nm": nm, "value": random.random()} for s in "abcd" for nm in wavelengths]
    visit(page, f"{server.url}/#models/{(model := fit(api, rows, {'kind': 'svd', 'rank': 3}))}/factors")
    _, places, series = plotted(page)
    rows = body(api.get(f"/v1/models/{model}/factors/nm"))["items"]
    assert places == wavelengths
    np.testing.assert_allclose(
        list(series.values()), np.transpose([row["values"] for row in rows]), atol=1e-6
    )
    page.get_by_role("checkbox", name="component 2").uncheck()
    page.reload()
    settle(page)
    assert list(plotted(page)[2]) == ["component 1", "component 3"]


def test_a_cell_far_down_a_large_mode_has_its_own_neighbours(page, server, api):
    values = np.outer(2 + np.sin(np.arange(21_000) / 50), [1, 2, 3, 4]) + np.random.default_rng(0).normal(
        0, 0.05, (21_000, 4)
    )
    values[20_500, 0] += 1.5
    visit(page, f"{server.url}/#models/{fit(api, values.tolist(), {'kind': 'cp', 'rank': 1})}/anomalies")
    _, places, series = plotted(page)
    assert places == list(range(20_440, 20_560))
    assert series["observed"] == pytest.approx(values[places, 0])


def test_the_keyboard_reads_lists_and_maps_and_the_address_keeps_the_choices(page, server, demo):
    visit(page, f"{server.url}/#models/{demo}/anomalies")
    enter(page, {"Show along": "airport"})
    page.get_by_label("Show along").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("tbody tr").nth(1)).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_label("Show along")).to_be_focused()
    page.reload()
    expect(page.locator("tbody tr").nth(1)).to_have_attribute("aria-current", "true")
    expect(page.get_by_label("Show along")).to_have_value("airport")
    expect(page.get_by_role("columnheader", name="Score")).to_be_in_viewport(ratio=1)
    open_tab(page, "Slice")
    page.get_by_role("img", name="Completed").focus()
    for key in "ArrowDown", "ArrowRight":
        page.keyboard.press(key)
    expect(page.locator("output")).to_have_text("JFK, 2013-01-28 01:00: 0 (observed)")


def test_the_keyboard_skips_the_lists_and_each_page_has_its_title(page, server):
    visit(page, f"{server.url}/#models/demo-routes")
    for key in "Tab", "Enter", "Tab":
        page.keyboard.press(key)
    expect(page.get_by_role("link", name="Validation")).to_be_focused()
    expect(page).to_have_title("demo-routes · Tuckerbox")
    page.get_by_role("link", name="Jobs").press("Enter")
    expect(page).to_have_title("Jobs · Tuckerbox")
    page.keyboard.press("Tab")
    expect(page.get_by_label("State")).to_be_focused()


def test_views_start_at_a_series_that_exists_and_warn_of_one_that_does_not(page, server, api):
    rows = [
        {"town": town, "good": good, "day": day, "value": 1.5 + day % 3 + len(town)}
        for town, good in (("ayr", "tea"), ("ayr", "wine"), ("bath", "ale"), ("bath", "tea"))
        for day in range(12)
    ]
    model = fit(api, rows, {"kind": "bayesian_cp", "rank": 2, "max_sweeps": 20, "time": {"mode": "day"}})
    for tab, warning in ("forecast", "no recent value"), ("gaps", "None of these cells has a value"):
        visit(page, f"{server.url}/#models/{model}/{tab}")
        assert (plotted(page)[2]["observed"][:2], page.locator("main .note").count()) == ([4.5, 5.5], 0)
        enter(page, {"good": "ale"})
        expect(page.locator("main .note")).to_contain_text(warning)
    visit(page, f"{server.url}/#models/{model}/forecast?at.good=soup")
    assert page.get_by_role("alert").text_content().endswith("'soup'")


def test_years_make_a_better_axis_than_many_names(page, server, api):
    rows = [{"land": f"l{n}", "year": 2000 + y, "value": n + y / 2} for n in range(20) for y in range(12)]
    visit(page, f"{server.url}/#models/{fit(api, rows, {'kind': 'cp', 'rank': 2})}/gaps")
    assert plotted(page)[1] == list(range(2000, 2012))


def test_the_demos_gaps_totals_and_verdict(page, server, api, demo):
    visit(page, f"{server.url}/#models/{demo}/gaps?at.airport=JFK")
    model = body(api.get(f"/v1/models/{demo}"))
    outages = model["validation"]["by_gap"]["outage"]
    gain = 1 - outages["rmse"] / outages["series_baseline_rmse"]
    assert verdict(page)[f"Fills outages with {gain:.0%} less error than interpolation."]
    hours, _, series = plotted(page)
    [filled] = api.ask(demo, "impute", cells=[{"airport": "JFK", "hour": "2013-02-05T08:00"}])["results"]
    place = hours.index("2013-02-05T08:00:00")
    assert (series["observed"][place], series["upper"][place]) == (None, pytest.approx(filled["upper"]))
    visit(page, f"{server.url}/#models/{demo}/forecast?at.airport=&steps=3")
    hours, _, series = plotted(page)
    totals = api.ask(demo, "forecast", steps=3, sum_over=["airport"])["results"]
    assert series["forecast"][-3:] == [total["mean"] for total in totals]
    noon = {"hour": "2013-02-24T12:00:00", "format": "json"}
    cells = body(api.get(f"/v1/models/{demo}/completed", params=noon))["items"]
    assert series["total, with gaps filled"][hours.index(noon["hour"])] == sum(
        cell["value"] for cell in cells
    )


def test_a_history_reasons_and_similar_labels(page, server, api):
    visit(page, f"{server.url}/#models/demo-routes/recommend")
    assert list(verdict(page).values()) == [True]
    enter(page, {"aircraft": "new", "Only time_zone": "America/Los_Angeles", "How many": "3"})
    unfold(page, "History")
    enter(page, {"destination in the history": "SFO"})
    press(page, "Add")
    page.reload()
    settle(page)
    where = {"time_zone": ["America/Los_Angeles"]}
    asked = {"given": {"aircraft": "new"}, "history": [{"destination": "SFO"}], "where": where, "k": 3}
    assert column(page, 1) == [
        item["label"] for item in api.ask("demo-routes", "recommend", **asked)["items"]
    ]
    assert (column(page, 2)[0], column(page, 4)[0]) == ("Los Angeles Intl", "SFO")
    visit(page, f"{server.url}/#models/demo-routes/similar?at.destination=SFO")
    similar = api.ask("demo-routes", "similar", mode="destination", label="SFO")["items"]
    assert column(page, 1) == [item["label"] for item in similar]
    open_tab(page, "Gaps")
    expect(page.locator("main")).to_contain_text("A log of events has no gaps")
    open_tab(page, "Predict")
    expect(page.locator("main")).to_contain_text("no count, but a preference")


def test_the_page_and_its_command_keep_to_one_model_while_the_alias_moves(page, server, api, pressures, demo):
    page.clock.install()
    api.put("/v1/aliases/page-moving", json={"model": pressures})
    visit(page, f"{server.url}/#models/page-moving/predict")
    moved = body(api.put("/v1/aliases/page-moving", json={"model": demo}))["model"]
    page.clock.fast_forward(5000)
    expect(page.locator("main .note")).to_contain_text("now points at another model")
    assert run_shown_command(page)["model"] == pressures
    press(page, "Show the new one")
    assert run_shown_command(page)["model"] == moved


def test_labels_stay_text_in_every_view(page, server, api):
    mode, ids = "<u>a/b</u>", [2**63 - n for n in (3, 2, 1)]
    labels = ["$(echo it's) <b>", "007", "<img src=x onerror=alert(1)>", "__proto__", "日本語"]
    rows = [
        {mode: label, "limit": id, "day": day, "value": (n + 1.5) * (m + day)}
        for n, label in enumerate(labels)
        for m, id in enumerate(ids)
        for day in range(6)
    ]
    spec = {"kind": "bayesian_cp", "rank": 2, "max_sweeps": 20, "time": {"mode": "day"}}
    page.goto(f"{server.url}/#models/{fit(api, rows, spec)}")
    for title in TABS:
        open_tab(page, title)
        assert page.locator("main :is(img, b, u), #lists :is(img, b, u)").count() == 0
    open_tab(page, "Recommend")
    assert sorted(column(page, 1)) == [str(id) for id in ids]
    assert run_shown_command(page)["unknown"] == []
    enter(page, {"Mode to rank": mode})
    assert sorted(column(page, 1)) == labels


def test_vast_values_stay_readable(page, server, api):
    rows = [{"a": a, "b": b, "value": 2.5 * 10.0 ** (6 + a) * b} for a in range(7) for b in range(1, 5)]
    model = fit(api, rows, {"kind": "cp", "rank": 1})
    page.goto(f"{server.url}/#models/{model}/slice")
    expect(page.locator(".legend")).to_contain_text("2,500,00010T (logarithmic)")


def test_a_negligible_gain_and_a_time_limit_are_warned_of(page, server, api):
    noise = np.random.default_rng(0).normal(size=(30, 30)).tolist()
    visit(
        page, f"{server.url}/#models/{fit(api, noise, {'kind': 'bayesian_cp', 'rank': 2, 'max_sweeps': 50})}"
    )
    assert verdict(page) == {"Predicts unseen values no better than guessing the mean, or hardly.": False}
    page.goto(f"{server.url}/#models/{api.fit(spec=lasting(0.2))}")
    expect(page.locator(".findings .poor").last).to_contain_text("The time limit cut this fit short")


def test_a_ranking_is_shown_beside_popularity_and_its_candidates_are_told_apart(page, server, api):
    visit(page, f"{server.url}/#models/demo-routes")
    described = body(api.get("/v1/models/demo-routes"))
    ndcgs = [described["ranking"][name] for name in ("ndcg", "baseline_ndcg")]
    assert [float(text) for text in column(page, 2)] == pytest.approx(ndcgs, rel=1e-3)
    expect(page.locator("main")).to_contain_text(described["selection"]["measure"])
    assert {"Ridge", "Confidence"} <= set(page.locator("th").all_text_contents())


def test_a_ranking_that_popularity_matches_says_so(page, server, api):
    liked = np.random.default_rng(0).random((80, 60)) < np.linspace(0.6, 0.01, 60)
    rows = [{"user": user, "item": item, "value": 1} for user, item in np.argwhere(liked).tolist()]
    visit(page, f"{server.url}/#models/{fit(api, rows, {'kind': 'cp', 'ridge': 0.01}, absent='implicit')}")
    assert verdict(page)["Recommends no better than a list of the most popular, or hardly."] is False
    page.goto(f"{server.url}/#models/{fit(api, rows, {}, absent='implicit')}")
    expect(page.locator("main")).to_contain_text("nothing ranked clearly better than the most popular")
    assert "Pooled" in page.locator("th").all_text_contents()


@pytest.mark.slow
def test_no_tab_is_wider_than_a_phone(page, server, demo):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/#models/{demo}")
    for title in TABS:
        open_tab(page, title)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, title
