"""Which workers are alive, for /readyz, /metrics and the choice to share a job. It may lag."""

import sqlalchemy as sa

from tuckerbox_store.database import NOW, Database
from tuckerbox_store.schema import workers


class Roster:
    def __init__(self, database: Database) -> None:
        self._database = database

    def sign(self, worker: str, seconds: float) -> None:
        """Count this worker as alive for so long."""
        with self._database.write() as connection:
            connection.execute(workers.delete().where((workers.c.id == worker) | (workers.c.due_at < NOW)))
            connection.execute(workers.insert().values(id=worker, due_at=NOW + seconds))

    def count(self) -> int:
        with self._database.read() as connection:
            return connection.execute(sa.select(sa.func.count()).where(workers.c.due_at > NOW)).scalar_one()
