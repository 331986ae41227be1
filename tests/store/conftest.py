import alembic.command
import alembic.config
import pytest

from tuckerbox.progress import Progress
from tuckerbox_store.publishing import Fitted
from tuckerbox_store.records import JobOrder, new_id
from tuckerbox_store.schema import metadata
from tuckerbox_store.settings import Settings
from tuckerbox_store.store import Store


class Bench(Store):
    """A real store, with the steps that the API and a worker would take on it."""

    def a_file(self):
        path = self.scratch.own / new_id("file")
        path.write_bytes(b"contents")
        return path

    def a_dataset(self, request=None):
        return self.datasets.add(self.a_file(), request, summary={}).id

    def a_model(self):
        return self.models.add(self.a_file(), datasets=[], outline={}).id

    def a_job(self, dataset=None, webhook=None, **order):
        return self.jobs.submit(JobOrder(dataset=dataset or self.a_dataset(), **order), webhook).id

    def finish(self, job):
        model = new_id("model")
        with self.files.storing(model, self.a_file()):
            return model if self.publisher.succeed(job, Progress(), Fitted(model, 8, {})) else None

    def back_at(self, revision):
        """Emptied, with the schema that this migration left."""
        config = alembic.config.Config()
        config.set_main_option("script_location", "tuckerbox_store:migrations")
        with self.database.write() as connection:
            metadata.drop_all(connection)
            connection.exec_driver_sql("DROP TABLE alembic_version")
            config.attributes["connection"] = connection
            alembic.command.upgrade(config, revision)
        return self

    def put_row(self, table, **row):
        """For an earlier schema, which today's classes cannot write."""
        with self.database.write() as connection:
            connection.execute(metadata.tables[table].insert().inline().values({"created_at": 0} | row))
        return row.get("id")

    def an_old_dataset(self):
        return self.put_row("datasets", id=new_id("dataset"), bytes=8, summary={})

    def an_old_model(self, **row):
        return self.put_row("models", id=new_id("model"), bytes=8, datasets=[], outline={}, **row)

    def stored(self):
        return {path.name for path in (self.settings.data_dir / "files").iterdir()}


@pytest.fixture(params=["sqlite", "postgresql"])
def open_store(request, tmp_path):
    """Opens the same database each time it is called, as one more process would."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    opened = []

    def open_store(**settings):
        opened.append(Bench(Settings(data_dir=tmp_path, database_url=url, **settings)))
        return opened[-1]

    yield open_store
    for store in opened:
        store.close()


@pytest.fixture
def store(open_store):
    return open_store()
