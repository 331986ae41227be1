"""What the client raises."""

from typing import Any


class ClientError(Exception):
    """The base of the errors here."""


class Unreachable(ClientError):
    """No answer came, even after retries."""


class ApiError(ClientError):
    """The service refused. `detail` names the cause, and `request_id` finds it in the service's log."""

    def __init__(self, status: int, detail: str, request_id: str | None = None) -> None:
        super().__init__(status, detail, request_id)
        self.status, self.detail, self.request_id = status, detail, request_id

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})"


class JobFailed(ClientError):
    """A job ended without its model or dataset. `job` is the job as it ended."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        job = self.job
        return (
            f"{job['id']} failed: {job['error']}" if job["state"] == "failed" else f"{job['id']} was canceled"
        )
