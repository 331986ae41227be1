"""Everything that API and worker processes share, opened from the settings."""

from contextlib import ExitStack

from tuckerbox_store.aliases import Aliases
from tuckerbox_store.appends import Appends
from tuckerbox_store.blobs import open_blobs
from tuckerbox_store.catalog import Datasets
from tuckerbox_store.checkpoints import Checkpoints
from tuckerbox_store.database import Database, sqlite_file
from tuckerbox_store.errors import DiskFull, Misconfigured
from tuckerbox_store.files import Files
from tuckerbox_store.jobs import Jobs
from tuckerbox_store.keys import Keys
from tuckerbox_store.leases import Leases
from tuckerbox_store.models import Models
from tuckerbox_store.publishing import Publisher
from tuckerbox_store.room import Reserve, is_full
from tuckerbox_store.roster import Roster
from tuckerbox_store.scratch import Scratch
from tuckerbox_store.settings import Settings
from tuckerbox_store.shard_files import ShardFiles
from tuckerbox_store.sources.allowed import Sources
from tuckerbox_store.trials import Trials
from tuckerbox_store.wakeups import Wakeups
from tuckerbox_store.webhooks import Webhooks


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        with ExitStack() as starting:
            self.scratch = _open_data_dir(settings, starting)
            self.database = Database(settings)
            self.database.migrate()
            self.wakeups = Wakeups(settings)
        self.files = Files(self.database, open_blobs(settings), settings.orphan_seconds)
        self.sources = Sources(settings)
        self.datasets = Datasets(self.database, self.files)
        self.models = Models(self.database, self.files)
        self.aliases = Aliases(self.database, self.models)
        self.jobs = Jobs(self.database, self.datasets, self.aliases, settings.max_queued_jobs)
        self.appends = Appends(self.aliases, settings)
        self.leases = Leases(self.jobs, self.aliases, self.appends, settings)
        self.publisher = Publisher(self.datasets, self.models, self.aliases, self.appends)
        self.trials = Trials(self.database, self.files, settings.lease_seconds)
        self.checkpoints = Checkpoints(self.database, self.files)
        self.shard_files = ShardFiles.of(settings)
        self.webhooks = Webhooks(self.jobs, settings)
        self.keys = Keys(self.database)
        self.roster = Roster(self.database)

    def check(self) -> None:
        """Raise Unavailable unless the storage and the broker answer, and the local disks have room."""
        reserve = self.database.reserve
        if (reserve and reserve.disk_is_full()) or is_full(self.scratch.own):
            raise DiskFull
        self.files.blobs.check()
        self.wakeups.check()

    def close(self) -> None:
        self.scratch.close()
        self.database.engine.dispose()


def _open_data_dir(settings: Settings, starting: ExitStack) -> Scratch:
    folder, file = settings.data_dir.resolve(), sqlite_file(settings)
    try:
        if file and file.exists():  # or a full disk would keep out the API that can empty it
            starting.enter_context(Reserve(file).lent())
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Scratch(folder / "scratch")
    except OSError as error:
        raise Misconfigured(f"cannot use {folder} as the data folder: {error.strerror}") from error
