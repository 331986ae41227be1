import pytest
from playwright.sync_api import expect

from tests.support.servers import Nginx


@pytest.mark.slow
def test_the_dashboard_and_the_reference_work_behind_nginx(page, server, tmp_path):
    with Nginx(tmp_path, server.url, tensors="proxy_set_header Host $http_host;") as nginx:
        refused = []
        page.on("response", lambda response: response.status < 400 or refused.append(response.url))
        page.goto(f"{nginx.url}/tensors")
        expect(page.locator("#lists")).to_contain_text("demo")
        page.get_by_role("link", name="API reference").click()
        page.locator('[data-path="/healthz"]').click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/healthz") as tried:
            page.get_by_role("button", name="Execute").click()
        assert (tried.value.url, refused) == (f"{nginx.url}/tensors/healthz", [])
