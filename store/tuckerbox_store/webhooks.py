"""Which webhooks are allowed, and which are due. Workers send them."""

from dataclasses import dataclass

import httpx
import sqlalchemy as sa

from tuckerbox.errors import InvalidInput
from tuckerbox_store.database import NOW
from tuckerbox_store.jobs import Jobs
from tuckerbox_store.records import Job
from tuckerbox_store.schema import jobs
from tuckerbox_store.settings import Settings

MAX_ATTEMPTS = 10


@dataclass(frozen=True)
class Delivery:
    job: Job
    url: str
    attempt: int


class Webhooks:
    def __init__(self, table: Jobs, settings: Settings) -> None:
        self._database = table.database
        self._jobs = table
        self._settings = settings

    def check(self, address: str) -> None:
        """Refuse a URL that the operator has not listed. A host listed without a port has the usual ones."""
        try:
            url = httpx.URL(address)  # the parser that will send it
            scheme, host = url.scheme, url.netloc.decode()
        except (httpx.InvalidURL, ValueError) as error:
            raise InvalidInput("webhook: this is not a URL") from error
        if scheme not in ("http", "https"):
            raise InvalidInput("webhook: use an http or https URL")
        with_port = host if url.port else f"{host}:{443 if scheme == 'https' else 80}"
        if not {host, with_port} & {listed.lower() for listed in self._settings.webhook_hosts}:
            raise InvalidInput(f"webhook: the operator has not listed {host!r} in TUCKERBOX_WEBHOOK_HOSTS")

    def claim(self, limit: int) -> list[Delivery]:
        """Due deliveries. Each comes due again by itself, should this process die while it sends."""
        due = sa.select(jobs.c.id).where(jobs.c.webhook_state == "sending", jobs.c.webhook_due_at <= NOW)
        hold = self._settings.webhook_timeout_seconds + self._settings.lease_seconds
        taken = jobs.update().where(jobs.c.id.in_(due.order_by(jobs.c.webhook_due_at).limit(limit)))
        taken = taken.values(webhook_due_at=NOW + hold, webhook_attempts=jobs.c.webhook_attempts + 1)
        with self._database.write() as connection:
            rows = connection.execute(taken.returning(jobs)).all()
        return [Delivery(self._jobs.parse(row), row.webhook_url, row.webhook_attempts) for row in rows]

    def settle(self, delivery: Delivery, delivered: bool) -> None:
        state = "delivered" if delivered else "failed" if delivery.attempt >= MAX_ATTEMPTS else "sending"
        pause = self._settings.retry_seconds * 3 ** (delivery.attempt - 1)
        ours = jobs.update().filter_by(id=delivery.job.id, webhook_attempts=delivery.attempt)
        with self._database.write() as connection:
            connection.execute(ours.values(webhook_state=state, webhook_due_at=NOW + pause))
