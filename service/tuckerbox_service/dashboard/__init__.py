"""The page at `/`: plain JavaScript modules that use only the public API.

static/vendor holds Chart.js as its makers publish it, with its licence.
"""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

_FILES = Path(__file__).with_name("static")
_HEADERS = {
    "cache-control": "no-cache",  # or a browser would mix one release's modules with the next one's
    "content-security-policy": "default-src 'self'; form-action 'none'; frame-ancestors 'none'",
}


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


def mount(app: FastAPI) -> None:
    app.add_api_route("/", _page, include_in_schema=False)
    app.mount("/static/dashboard", _Assets(directory=_FILES))


async def _page() -> Response:
    return FileResponse(_FILES / "index.html", headers=_HEADERS)
