"""The Python client of Tuckerbox: `Client().fit(frame).impute(cells)`."""

from tuckerbox_client.client import Client
from tuckerbox_client.errors import ApiError, ClientError, JobFailed, Unreachable
from tuckerbox_client.job import Job
from tuckerbox_client.model import Model

__all__ = ["ApiError", "Client", "ClientError", "Job", "JobFailed", "Model", "Unreachable"]
