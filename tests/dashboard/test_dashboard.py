"""The dashboard in headless Chromium. The first three tests follow docs/examples.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from examples import make_data
from tests.support.processes import eventually, program
from tests.support.samples import ENDLESS, ratings_csv
from tests.support.tuckerbox import api_alone, environment, run

TABS = ["Validation", "Factors", "Slice", "Anomalies", "Incidents", "Forecast", "Predict", "Recommend"]
SMALL = {"Kind": "bayesian_cp", "Rank": "6", "More of the spec": '{"max_sweeps": 100}'}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, make_data.__file__], cwd=folder, check=True)
    return folder


def settle(page):
    expect(page.locator("main h1, main [role=alert]").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def enter(page, fields):
    for title, text in fields.items():
        control = page.get_by_label(title, exact=True)
        if control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=text)
        else:
            control.fill(text)
            control.blur()
        settle(page)


def drop(page, url, name, content):
    page.goto(url)
    settle(page)
    page.evaluate(
        """([name, text]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([text], name));
            const zone = document.querySelector(".drop");
            zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }""",
        [name, content],
    )
    settle(page)


def start(page, url, file: Path, fields):
    drop(page, url, file.name, file.read_text())
    enter(page, fields)
    page.get_by_role("button", name="Start the fit").click()


def open_tab(page, title):
    page.get_by_role("link", name=title, exact=True).click()
    expect(page.locator(".tabs [aria-current]")).to_have_text(title)
    settle(page)
    assert page.get_by_role("alert").all_text_contents() == []


def press(page, title):
    page.get_by_role("button", name=title).click()
    settle(page)


def column(page, number):
    return page.locator("main table").first.locator(f"td:nth-child({number})").all_text_contents()


def plotted(page):
    """The last chart's labels, and its series by name."""
    data = page.locator(".chart canvas").last.evaluate(
        """canvas => {
            const {labels, datasets} = Chart.getChart(canvas).data;
            return {labels, series: datasets.map((series) => [series.tip ?? series.label, [...series.data]])};
        }"""
    )
    return data["labels"], dict(data["series"])


def run_shown_command(page, **variables):
    program("curl")
    command = ["bash", "-c", page.locator("pre").text_content()]
    return json.loads(subprocess.run(command, env=environment(variables), capture_output=True).stdout)


def test_the_recommender(page, server, data):
    start(page, server.url, data / "ratings.csv", SMALL | {"Alias": "page-dishes"})
    open_tab(page, "Recommend")
    enter(page, {"user": "u001", "How many": "3"})
    press(page, "Recommend")
    assert set(column(page, 1)) < set(make_data.MENU["spicy"])
    assert [item["label"] for item in run_shown_command(page)["items"]] == column(page, 1)
    open_tab(page, "Factors")
    enter(page, {"Mode": "dish"})
    assert set(plotted(page)[0]) & set(make_data.MENU["spicy"])
    expect(page.get_by_role("navigation")).to_contain_text("page-dishes")


def test_the_sensors(page, server, api, data):
    start(page, server.url, data / "temperatures.csv", SMALL | {"Time mode": "hour", "Alias": "page-rooms"})
    open_tab(page, "Anomalies")
    assert set(column(page, 1)[:3]) == {room for room, _ in make_data.FAULTS}
    found = api.get("/v1/models/page-rooms/anomalies", params={"fdr": 0.05}).json()["items"]
    expect(page.locator(".verdict")).to_contain_text(f"The first {len(found)} are anomalies")
    page.locator("tbody tr").nth(1).click()
    settle(page)
    hours, series = plotted(page)
    place = hours.index(column(page, 2)[1])
    assert series["this cell"][place] == series["observed"][place] == float(column(page, 3)[1])
    assert not series["lower"][place] < series["this cell"][place] < series["upper"][place]
    assert series["expected"][place] == found[1]["expected"]

    open_tab(page, "Incidents")
    worst = api.get("/v1/models/page-rooms/incidents").json()["items"][0]
    assert set(column(page, 1)) == {room for room, _ in make_data.FAULTS}
    series = plotted(page)[1]
    assert worst["value"] in series["incident"]
    assert [each for each in series["expected"] if each is not None] == [worst["expected"]]

    open_tab(page, "Forecast")
    enter(page, {"room": "west-2", "Steps": "5"})
    expected = api.ask("page-rooms", "forecast", steps=5, given={"room": "west-2"})["results"]
    assert plotted(page)[1]["upper"][-6:] == [None, *(result["upper"] for result in expected)]

    open_tab(page, "Slice")
    page.get_by_role("img", name="Completed").hover()
    room, hour, value = re.match(r"(.+), (.+): (\S+)", page.locator("output").text_content()).groups()
    [cell] = api.get(
        "/v1/models/page-rooms/completed", params={"room": room, "hour": hour, "format": "json"}
    ).json()["items"]
    assert float(value) == pytest.approx(cell["value"], abs=0.01)


def test_the_indicators(page, server, api, data):
    reading = {"Mode columns": "region,year", "Wide table's columns": "*"}
    reading |= {"More options": "names=region,year,indicator"}
    fitting = SMALL | {"Likelihood": "one for each indicator", "Alias": "page-regions"}
    start(page, server.url, data / "indicators.csv", reading | fitting)
    open_tab(page, "Validation")
    assert column(page, 1) == ["income", "startups", "surplus", "unemployment"]
    open_tab(page, "Slice")
    enter(page, {"Columns": "indicator"})
    expect(page.locator(".legend")).to_contain_text("within each indicator")
    open_tab(page, "Predict")
    enter(page, cell := {"region": "R07", "year": "2024", "indicator": "income"})
    press(page, "Predict")
    [result] = api.ask("page-regions", "impute", cells=[cell])["results"]
    assert f"{result['mean']:,.0f}" in page.locator(".card .tile strong").all_text_contents()


def test_a_live_curve_and_cancel(page, server, api, data):
    start(page, server.url, data / "ratings.csv", {"More of the spec": json.dumps(ENDLESS)})
    page.wait_for_url(re.compile("#jobs/"))
    job = page.url.rpartition("/")[2]
    try:
        eventually(lambda: len(plotted(page)[1]["objective"]) > 1)
        expect(page.locator("#lists h3").first).to_have_text("Under way")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator(".tile strong").first).to_have_text("canceled")
        expect(page.locator("h1")).to_have_text("Stopped fitting a model")
        expect(page.locator("#lists h3").last).to_have_text("Failed or canceled")
    finally:
        api.post(f"/v1/jobs/{job}/cancel")


def test_refusals_are_shown_and_store_nothing_twice(page, server, api):
    drop(page, server.url, "refused.csv", "a,b,c\n1,1,4\n1,2,5\n2,1,6\n2,2,8\n")
    expect(page.get_by_role("alert")).to_contain_text("`value`")
    expect(page.locator("label", has=page.get_by_label("Value column")).locator("code")).to_have_text("value")
    enter(page, {"Value column": "c", "Kind": "tucker", "Rank": "9,9"})
    for _ in range(2):
        press(page, "Start the fit")
        expect(page.get_by_role("alert")).to_contain_text("rank")
    assert [dataset["name"] for dataset in api.everything("datasets")].count("refused.csv") == 1
    page.goto(f"{server.url}/#models/nothing")
    expect(page.get_by_role("alert")).to_contain_text("nothing")


def test_a_likely_reading_is_taken_with_a_click(page, server):
    drop(page, server.url, "doubtful.csv", "a,b,c\n1,1,4\n1,2,5\n2,1,6\n2,2,8\n")
    press(page, "Read as: 'c' by a x b")
    expect(page.get_by_label("Value column")).to_have_value("c")
    assert page.locator("main table").last.locator("td:nth-child(3)").all_text_contents() == list("4568")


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
    page.goto(f"{server.url}/#models/{api.fit(api.upload(json.dumps(rows), format='json'), spec)}")
    for title in TABS:
        open_tab(page, title)
        assert page.locator("main :is(img, b, u), #lists :is(img, b, u)").count() == 0
    page.get_by_label("Leave out those seen").uncheck()
    settle(page)
    assert sorted(column(page, 1)) == [str(id) for id in ids]
    assert run_shown_command(page)["unknown"] == []
    enter(page, {"Mode to rank": mode})
    assert sorted(column(page, 1)) == labels


def test_vast_values_stay_readable(page, server, api):
    rows = [{"a": a, "b": b, "value": 2.5 * 10.0 ** (6 + a) * b} for a in range(7) for b in range(1, 5)]
    model = api.fit(api.upload(json.dumps(rows), format="json"), {"kind": "cp", "rank": 1})
    page.goto(f"{server.url}/#models/{model}/slice")
    expect(page.locator(".legend")).to_contain_text("2,500,00010T (logarithmic)")


def test_a_model_of_noise_says_so(page, server, api):
    noise = np.random.default_rng(0).normal(size=(30, 30)).tolist()
    model = api.fit(api.upload(json.dumps(noise), format="json"), {"kind": "cp", "rank": 8})
    page.goto(f"{server.url}/#models/{model}")
    expect(page.locator(".note").first).to_contain_text("no better than the baseline")


def test_implicit_feedback_shows_its_ranking_and_tells_its_candidates_apart(page, server, api):
    liked = np.random.default_rng(0).random((80, 60)) < np.kron(np.eye(2), np.full((40, 30), 0.4)) + 0.02
    rows = [{"user": user, "item": item, "value": 1} for user, item in np.argwhere(liked).tolist()]
    model = api.fit(api.upload(json.dumps(rows), format="json", absent="implicit"), {})
    page.goto(f"{server.url}/#models/{model}")
    settle(page)
    described = api.get(f"/v1/models/{model}").json()
    ranking = described["ranking"]
    [ndcg], [baseline] = column(page, 1), column(page, 2)
    assert float(ndcg) == pytest.approx(ranking["ndcg"], rel=1e-3)
    assert float(baseline) == pytest.approx(ranking["baseline_ndcg"], rel=1e-3)
    expect(page.locator(".tiles")).to_contain_text(
        f"{ndcg}NDCG@{ranking['depth']}; the baseline's is {baseline}"
    )
    expect(page.get_by_text("no better than the baseline")).to_have_count(0)
    expect(page.locator("main")).to_contain_text(described["selection"]["measure"])
    assert {"Ridge", "Confidence"} <= set(page.locator("th").all_text_contents())


def test_a_ranking_that_popularity_matches_says_so(page, server, api):
    liked = np.random.default_rng(0).random((80, 60)) < np.linspace(0.6, 0.01, 60)
    rows = [{"user": user, "item": item, "value": 1} for user, item in np.argwhere(liked).tolist()]
    dataset = api.upload(json.dumps(rows), format="json", absent="implicit")
    page.goto(f"{server.url}/#models/{api.fit(dataset, {'kind': 'cp', 'ridge': 0.01})}")
    expect(page.locator(".note").first).to_contain_text("ranks unseen cells no better than the baseline")


def test_a_model_of_the_most_popular_shows_why_it_was_chosen(page, server, api):
    liked = np.random.default_rng(0).random((80, 60)) < np.linspace(0.6, 0.01, 60)
    rows = [{"user": user, "item": item, "value": 1} for user, item in np.argwhere(liked).tolist()]
    dataset = api.upload(json.dumps(rows), format="json", absent="implicit")
    page.goto(f"{server.url}/#models/{api.fit(dataset, {})}")
    expect(page.locator("main")).to_contain_text("nothing ranked clearly better than the most popular")
    assert "Pooled" in page.locator("th").all_text_contents()


def test_no_tab_is_wider_than_a_phone(page, server, api):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/#models/{api.fit(api.upload(ratings_csv()))}")
    for title in TABS:
        open_tab(page, title)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, title


def test_the_page_asks_for_the_key(page, api, tmp_path):
    key = "a-key-that-is-long-enough-for-the-service"
    archive = api.get(f"/v1/models/{api.fit(api.upload(ratings_csv()))}/export").content
    with api_alone(tmp_path, api_keys=key) as guarded:
        model = guarded.client.post("/v1/models", content=archive).json()["id"]
        page.goto(f"{guarded.url}/#models/{model}/predict")
        for attempt in ("wrong", key):
            expect(page.get_by_text("That key was not accepted.")).to_be_visible(visible=attempt == key)
            page.get_by_label("API key").fill(attempt)
            page.keyboard.press("Enter")
        expect(page.locator("pre")).to_contain_text("$TUCKERBOX_API_KEY")
        assert key not in page.content()
        assert run_shown_command(page, TUCKERBOX_API_KEY=key)["model"] == model
        assert model in run(tmp_path, "models", "--url", guarded.url, api_key=key).stdout
        assert "TUCKERBOX_API_KEY" in run(tmp_path, "models", "--url", guarded.url).stderr


def test_a_job_that_left_its_alias_alone_says_so_and_leads_to_its_model(page, server, api):
    job = api.overruled_job("page-overruled")
    page.goto(server.url)
    expect(page.locator("#lists")).to_contain_text("Alias not moved")
    page.locator(f"#lists a[href$={job['id']}]").click()
    expect(page.locator("main .note")).to_contain_text(job["alias_conflict"])
    page.locator("main .note a").click()
    expect(page.locator("main header")).to_contain_text(job["model"])
