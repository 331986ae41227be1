"""The Python client of Tuckerbox: `Client().fit(frame).impute(cells)`."""

from importlib import import_module
from typing import TYPE_CHECKING

from tuckerbox_client.errors import ApiError, ClientError, JobFailed, Unreachable

__all__ = ["ApiError", "Client", "ClientError", "Job", "JobFailed", "Model", "Unreachable"]

DEFAULT_URL = "http://127.0.0.1:8000"

if TYPE_CHECKING:
    from tuckerbox_client.client import Client
    from tuckerbox_client.job import Job
    from tuckerbox_client.model import Model
else:

    def __getattr__(name: str) -> type:
        """These load httpx, which `tuckerbox serve` and `--help` can do without."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
