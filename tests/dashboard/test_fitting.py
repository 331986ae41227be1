"""From a file to a model, and on to its deletion. The first three tests follow docs/examples.md."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from examples import make_data
from tests.dashboard.steps import (
    column,
    drop,
    enter,
    open_tab,
    plotted,
    press,
    run_shown_command,
    settle,
    unfold,
    visit,
)
from tests.support import shop
from tests.support.client import body
from tests.support.processes import eventually
from tests.support.samples import ENDLESS, HIDDEN, TRUTH, ratings_csv
from tests.support.servers import Nginx
from tests.support.tuckerbox import api_alone, run

SMALL = {"Kind": "bayesian_cp", "Rank": "6", "More of the spec": '{"max_sweeps": 100}'}
DOUBTFUL = "a,b,c\n1,1,4\n1,2,5\n2,1,6\n2,2,8\n"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, make_data.__file__], cwd=folder, check=True)
    return folder


def start(page, url, file, fields):
    visit(page, url)
    drop(page, file.name, file.read_text())
    unfold(page, "Options")
    enter(page, fields)
    page.get_by_role("button", name="Start the fit").click()


def served(api, alias):
    return body(api.get(f"/v1/aliases/{alias}"))["model"]


@pytest.mark.slow
def test_the_recommender(page, server, data):
    start(page, server.url, data / "ratings.csv", SMALL | {"Alias": "page-dishes"})
    open_tab(page, "Recommend")
    enter(page, {"user": "u001", "How many": "3"})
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
    hours, _, series = plotted(page)
    place = hours.index(found[1]["cell"]["hour"])
    assert series["this cell"][place] == series["observed"][place] == float(column(page, 3)[1])
    assert not series["lower"][place] < series["this cell"][place] < series["upper"][place]
    assert series["expected"][place] == found[1]["expected"]

    open_tab(page, "Incidents")
    worst = api.get("/v1/models/page-rooms/incidents").json()["items"][0]
    assert set(column(page, 1)) == {room for room, _ in make_data.FAULTS}
    series = plotted(page)[2]
    assert worst["value"] in series["incident"]
    assert [each for each in series["expected"] if each is not None] == [worst["expected"]]

    open_tab(page, "Forecast")
    enter(page, {"room": "west-2", "Steps": "5"})
    expected = api.ask("page-rooms", "forecast", steps=5, given={"room": "west-2"})["results"]
    assert plotted(page)[2]["upper"][-6:] == [None, *(result["upper"] for result in expected)]

    open_tab(page, "Slice")
    page.get_by_role("img", name="Completed").hover()
    room, hour, value = re.match(r"(.+), (.+): (\S+)", page.locator("output").text_content()).groups()
    [cell] = api.get(
        "/v1/models/page-rooms/completed", params={"room": room, "hour": hour, "format": "json"}
    ).json()["items"]
    assert float(value) == pytest.approx(cell["value"], abs=0.01)


@pytest.mark.slow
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
    [result] = api.ask("page-regions", "impute", cells=[cell])["results"]
    assert f"{result['mean']:,.0f}" in page.locator(".card .tile strong").all_text_contents()


def test_a_live_curve_and_cancel(page, server, api, data):
    start(page, server.url, data / "ratings.csv", {"More of the spec": json.dumps(ENDLESS)})
    page.wait_for_url(re.compile("#jobs/"))
    job = page.url.rpartition("/")[2]
    try:
        eventually(lambda: len(plotted(page)[2]["objective"]) > 1)
        for _ in range(31):
            api.post(f"/v1/jobs/{api.submit(api.job(job)['dataset'])}/cancel")
        page.reload()
        expect(page.locator("#lists h3").first).to_have_text("Under way")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator(".tile strong").first).to_have_text("canceled")
        expect(page.locator("h1")).to_have_text("Stopped fitting a model")
        page.get_by_role("link", name="Jobs").click()
        enter(page, {"State": "canceled"})
        assert job in column(page, 1)
    finally:
        api.post(f"/v1/jobs/{job}/cancel")


def test_columns_are_chosen_by_clicking_and_a_second_file_starts_afresh(page, server):
    visit(page, server.url)
    drop(page, "doubtful.csv", DOUBTFUL)
    assert column(page, 3) == list("4568")
    press(page, "Read as: 'c' by a x b")
    expect(page.get_by_label("Column c")).to_have_value("value")
    enter(page, {"Column c": "a mode", "Column a": "values"})
    assert (column(page, 1, table=1), column(page, 3, table=2)) == (["b", "c"], list("1212"))
    enter(page, {"Alias": "page-unused"})
    drop(page, "other.csv", "user,item,value\nann,tea,4.5\nbob,soup,3\n")
    assert column(page, 1, table=1) == ["user", "item"]
    expect(page.get_by_label("Alias")).to_have_value("")


def test_columns_follow_the_arrow_keys_and_choices_made_while_the_file_is_read(page, server):
    visit(page, server.url)
    drop(page, "wide.csv", "a,b,c,d,e\n1,1,4,2,1\n1,2,5,3,7\n2,1,6,5,2\n2,2,8,4,4\n")
    page.evaluate(
        """() => {
            for (const menu of [...document.querySelectorAll(".preview select")].slice(2, 4)) {
                menu.value = "value";
                menu.dispatchEvent(new Event("change"));
            }
        }"""
    )
    settle(page)
    page.get_by_label("Column e").focus()
    for _ in range(2):
        page.keyboard.press("ArrowDown")
        settle(page)
    roles = [menu.input_value() for menu in page.locator(".preview select").all()]
    assert roles == ["modes", "modes", "value", "value", ""]
    assert column(page, 1, table=1) == ["a", "b", "variable"]


def test_advice_on_reading_a_file_is_followed_by_a_click(page, server, tmp_path):
    arrays = {"spectra": np.array([[1.5, -200, 3], [-200, 2, -200], [4, 5, 6]]), "other": np.eye(2)}
    np.savez(file := tmp_path / "arrays.npz", **arrays)
    visit(page, server.url)
    page.get_by_label("File").set_input_files(file)
    page.get_by_role("button", name="Read spectra").click()
    expect(page.locator("main .note")).to_contain_text("if it marks gaps")
    assert "`" not in page.locator("main").text_content()
    press(page, "Read with missing=-200")
    expect(page.locator(".tiles")).to_contain_text("1.5 to 6")
    drop(page, "tick.csv", "a,b,value\nx,y,1\nx,z,it`s\nw,y,3\n")
    expect(page.get_by_role("alert")).to_contain_text("'it`s' is not a number")


def test_a_file_that_was_corrected_on_disk_is_asked_for_again(page, server, tmp_path):
    (file := tmp_path / "typo.csv").write_text(DOUBTFUL.replace("8", "eight"))
    visit(page, server.url)
    page.get_by_label("File").set_input_files(file)
    enter(page, {"Column c": "values"})
    expect(page.get_by_role("alert")).to_contain_text("eight")
    file.write_text(DOUBTFUL)
    os.utime(file, (0, file.stat().st_mtime + 60))  # a browser tells a change by the second
    press(page, "Read again")
    expect(page.get_by_role("alert")).to_contain_text("changed on disk")
    with page.expect_file_chooser() as chooser:
        press(page, "Choose it again")
    chooser.value.set_files(file)
    expect(page.locator(".tiles")).to_contain_text("4 to 8")


def test_refusals_name_the_boxes_come_into_view_and_store_nothing_twice(page, server, api):
    visit(page, server.url)
    drop(page, "refused.csv", DOUBTFUL)
    enter(page, {"Column c": "values"})
    for fields, told in (
        ({"Alias": "two words"}, "Alias: use up to 128 letters"),
        ({"Alias": "", "Kind": "tucker", "Rank": "9,9"}, "Rank: "),
    ):
        enter(page, fields)
        press(page, "Start the fit")
        assert page.get_by_role("alert").text_content().startswith(told)
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    assert [dataset["name"] for dataset in api.everything("datasets")].count("refused.csv") == 1
    for address, shown in (
        ("models/nothing", "There is no model or alias 'nothing'"),
        ("nowhere/%E0", "There is no page at this address."),
        ("models/", "Models"),
    ):
        visit(page, f"{server.url}/#{address}")
        expect(page.locator("main :is(h1, [role=alert])")).to_have_text(shown)


def test_an_alias_from_its_update_to_its_deletion_behind_a_proxy(page, server, api, tmp_path):
    first = api.fit(api.upload(name="first.csv"), alias="page-live")
    more = ratings_csv({cell: TRUTH[cell] for cell in HIDDEN}).decode()
    with Nginx(tmp_path, server.url, tensors="proxy_set_header Host $http_host;") as nginx:
        home, astray = f"{nginx.url}/tensors/", []
        page.on("request", lambda sent: sent.url.startswith(home) or astray.append(sent.url))
        visit(page, home)
        page.get_by_label("File").set_input_files(
            {"name": "large.csv", "mimeType": "text/csv", "buffer": b"x" * 1_100_000}
        )
        expect(page.get_by_role("alert")).to_contain_text("too large for a proxy")
        drop(page, "more.csv", more)
        enter(page, {"Alias": "page-live"})
        press(page, "Start the fit")
        expect(page.get_by_role("dialog")).to_contain_text("page-live now serves a model of 20 user")
        press(page, "Go back")
        expect(page.get_by_role("button", name="Start the fit")).to_be_focused()
        enter(page, {"Alias": "", "Or add to the model": "page-live"})
        expect(page.locator(".plan")).to_contain_text("The alias page-live then moves to it")
        page.get_by_role("button", name="Add to the model").evaluate(
            "button => (button.click(), button.click())"
        )
        open_tab(page, "Predict")
        assert len(api.everything("jobs", alias="page-live")) == 2
        second = served(api, "page-live")
        assert run_shown_command(page)["model"] == second != first
        assert home in page.locator("pre").text_content()

        open_tab(page, "Compare")
        enter(page, {"Test on": page.get_by_role("option", name="more.csv").text_content()})
        [dataset] = body(api.get(f"/v1/models/{second}"))["datasets"][1:]
        found = api.ask(second, "evaluate", dataset=dataset, against=first)
        errors = [found["figures"]["rmse"], found["against"]["rmse"]]
        assert [float(text) for text in column(page, 2)[:2]] == pytest.approx(errors, rel=1e-3)
        assert column(page, 3, table=1)[0] == first

        open_tab(page, "Manage")
        assert (column(page, 2, table=1), column(page, 3, table=1)) == (
            ["an update", "a fit"],
            ["more.csv", "first.csv"],
        )
        with page.expect_download() as download:
            press(page, "The model")
        assert download.value.path().read_bytes()[:6] == b"ARROW1"

        page.get_by_role("link", name="more.csv").click()
        enter(page, {"Or add to the model": "page-live"})
        press(page, "Add to the model")
        expect(page.get_by_role("alert")).to_contain_text("already")
        press(page, "Delete the dataset")
        press(page, "Delete more.csv")
        expect(page.locator("h1")).to_have_text("Datasets")
        visit(page, home)
        drop(page, "again.csv", more)
        enter(page, {"Or add to the model": "page-live"})
        press(page, "Add to the model")
        expect(page.get_by_role("dialog")).to_contain_text("already has a value for all of these cells")
        press(page, "Go back")

        visit(page, f"{home}#models/page-live/manage")
        for _ in range(2):
            press(page, "Roll back page-live")
        expect(page.locator("main header")).to_contain_text(first)
        visit(page, f"{home}#models/{second}/manage")
        for _ in range(2):
            press(page, "Delete the model")
        expect(page.locator("h1")).to_have_text("Models")
    assert (served(api, "page-live"), astray) == (first, [])
    assert [api.get(f"/v1/{path}").status_code for path in (f"models/{second}", f"datasets/{dataset}")] == [
        404,
        404,
    ]


def test_attributes_are_added_to_a_model_and_filter_its_lists(page, server, api):
    api.fit(api.upload(shop.csv(shop.LOG)), shop.SPEC, alias="page-shop")
    visit(page, server.url)
    drop(page, "items.csv", shop.csv(shop.ITEMS).decode())
    enter(page, {"Column item": "key of the attributes", "Or add to the model": "page-shop"})
    page.get_by_role("button", name="Add to the model").click()
    open_tab(page, "Recommend")
    page.get_by_label("Leave out those seen").uncheck()
    enter(page, {"Only in_stock": "false"})
    assert set(map(int, column(page, 1))) == shop.items_where("not in_stock")


def test_the_page_asks_for_the_key_and_takes_another(page, api, tmp_path):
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
        other = body(guarded.client.post("/v1/keys", json={"project": "other", "scope": "read"}), 201)["key"]
        press(page, "Change key")
        page.get_by_label("API key").fill(other)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("There is no model")
        assert model in run(tmp_path, "models", "--url", guarded.url, api_key=key).stdout
        assert "TUCKERBOX_API_KEY" in run(tmp_path, "models", "--url", guarded.url).stderr


def test_a_job_that_left_its_alias_alone_says_so_and_leads_to_its_model(page, server, api):
    job = api.overruled_job("page-overruled")
    page.goto(server.url)
    expect(page.locator("#lists")).to_contain_text("Alias not moved")
    page.locator(f"#lists a[href$={job['id']}]").click()
    expect(page.locator("main .note")).to_contain_text("changed the alias page-overruled")
    page.locator("main .note a").click()
    expect(page.locator("main header")).to_contain_text(job["model"])
