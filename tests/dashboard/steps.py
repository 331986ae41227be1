"""What a user does on the page, and what they then see."""

import json
import subprocess

from playwright.sync_api import expect

from tests.support.processes import program
from tests.support.tuckerbox import environment

TABS = ["Validation", "Slice", "Gaps", "Forecast", "Incidents", "Anomalies"]
TABS += ["Predict", "Recommend", "Similar", "Factors", "Compare", "Manage"]


def settle(page):
    """Looks every few milliseconds, where `expect` would wait ever longer."""
    page.evaluate(
        """async () => {
            const isSettled = () =>
                document.querySelector("main h1, main [role=alert]") &&
                (document.querySelector("dialog[open]") || !document.querySelector("[aria-busy=true]"));
            do await new Promise((resolve) => setTimeout(resolve, 10));
            while (!isSettled());
        }"""
    )


def visit(page, url):
    page.goto(url)
    settle(page)


def enter(page, fields):
    for title, text in fields.items():
        control = page.get_by_label(title, exact=True)
        if control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=text)
        else:
            control.fill(text)
            control.blur()
        settle(page)


def drop(page, name, content):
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


def unfold(page, title):
    page.locator("summary", has_text=title).click()


def open_tab(page, title):
    page.get_by_role("link", name=title, exact=True).click()
    expect(page.locator(".tabs [aria-current]")).to_have_text(title)
    settle(page)
    assert page.get_by_role("alert").all_text_contents() == []


def press(page, title):
    scope = dialog if (dialog := page.get_by_role("dialog")).count() else page
    scope.get_by_role("button", name=title, exact=True).click()
    settle(page)


def column(page, number, table=0):
    return page.locator("main table").nth(table).locator(f"td:nth-child({number})").all_text_contents()


def verdict(page):
    """Each finding, and whether it is good news."""
    items = page.locator(".findings li").all()
    return {item.text_content(): item.get_attribute("class") == "good" for item in items}


def plotted(page):
    """The first chart's labels, their places on the axis, and its series by name. None is a break."""
    data = page.locator(".chart canvas").first.evaluate(
        """canvas => {
            const {names, labels, datasets} = Chart.getChart(canvas).data;
            const series = datasets.map((series) => [series.tip ?? series.label, [...series.data]]);
            return {names: names ?? labels, places: labels, series};
        }"""
    )
    return data["names"], data["places"], dict(data["series"])


def run_shown_command(page, **variables):
    program("curl")
    command = ["bash", "-c", page.locator("pre").text_content()]
    return json.loads(subprocess.run(command, env=environment(variables), capture_output=True).stdout)
