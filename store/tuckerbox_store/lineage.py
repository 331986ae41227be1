"""All that is stored of the models which come from one first fit, as a `forget` must know it."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain

import sqlalchemy as sa

from tuckerbox_store import projects
from tuckerbox_store.aliases import will_move
from tuckerbox_store.records import UNFINISHED, DatasetEntry, Job, ModelEntry
from tuckerbox_store.schema import aliases, jobs, models, patches
from tuckerbox_store.store import Store

MOST_NEIGHBOURS = 100


@dataclass(frozen=True)
class Lineage:
    id: str
    models: dict[str, ModelEntry]
    bases: dict[str, str | None]
    """Each file of those models, and the one that it is a patch on."""
    wanted: set[str]
    """The models that cannot just go: they are in use, or the last of their branch."""
    datasets: dict[str, DatasetEntry]

    def covers(self, later: "Lineage") -> bool:
        same_files = all(self.datasets.get(key) == entry for key, entry in later.datasets.items())
        return same_files and later.models.keys() <= self.models.keys() and later.wanted <= self.wanted

    def made_of(self, files: Collection[str]) -> list[str]:
        """The models that need any of these files."""
        needs: dict[str | None, bool] = {None: False} | dict.fromkeys(files, True)
        for model in self.models:
            path: list[str | None] = [model]
            while path[-1] not in needs:
                path.append(self.bases[path[-1] or ""])
            needs |= dict.fromkeys(path, needs[path[-1]])
        return [model for model in self.models if needs[model]]

    @property
    def alias_names(self) -> sa.Select[str]:
        own = sa.select(models.c.id).filter_by(lineage=self.id).correlate(None)
        return sa.select(aliases.c.name).where(aliases.c.model.in_(own)).correlate(None)

    def neighbours(self, connection: sa.Connection, datasets: Collection[str]) -> list[str]:
        """The models of other lineages that have one of these datasets, or that its aliases served before."""
        served = sa.union(
            sa.select(aliases.c.previous).where(aliases.c.name.in_(self.alias_names)),
            sa.select(jobs.c.model).where(jobs.c.alias.in_(self.alias_names)),
        )
        earlier = models.alias()
        followed = models.c.lineage.in_(sa.select(earlier.c.lineage).where(earlier.c.id.in_(served)))
        shares = (sa.cast(models.c.datasets, sa.Text).contains(f'"{key}"') for key in datasets)
        others = sa.select(models.c.id).where(models.c.lineage != self.id, projects.own(models))
        newest = others.where(sa.or_(followed, *shares)).order_by(models.c.seq.desc())
        return list(connection.scalars(newest.limit(MOST_NEIGHBOURS)))


def survey(connection: sa.Connection, store: Store, job: Job) -> Lineage:
    """The lineage of the job's parent."""
    root = store.models.require(connection, job.parent or "").lineage
    rows = connection.execute(models.select().filter_by(lineage=root).order_by(models.c.seq))
    found = {row.id: store.models.parse(row) for row in rows}
    bases = _bases(connection, root)
    childless = {key for key, entry in found.items() if entry.superseded_at is None and not entry.interim}
    wanted = (childless - {job.parent}) | (_used_by_others(connection, job) & found.keys())
    # An update that failed, or whose model was deleted, has left its datasets too.
    ended = connection.execute(jobs.select().where(jobs.c.lineage == root, jobs.c.state.not_in(UNFINISHED)))
    lists = [
        *(entry.datasets for entry in found.values()),
        *(store.jobs.parse(row).datasets() for row in ended),
    ]
    stored = (store.datasets.find(connection, key) for key in job.datasets([*chain.from_iterable(lists)]))
    files = dict.fromkeys([*found, *bases.values()]) | bases
    return Lineage(root, found, files, wanted, {entry.id: entry for entry in stored if entry})


def _bases(connection: sa.Connection, root: str) -> dict[str, str]:
    own = patches.c.key.in_(sa.select(models.c.id).filter_by(lineage=root))
    linked = patches.select().where(own).cte(recursive=True)
    linked = linked.union(patches.select().join(linked, patches.c.key == linked.c.base))
    return {row.key: row.base for row in connection.execute(linked.select())}


def _used_by_others(connection: sa.Connection, job: Job) -> set[str]:
    """The models of the aliases that the job will not move, and those that other jobs are to start from."""
    moves = sa.exists().where(jobs.c.id == job.id, will_move(aliases.c.name))
    waiting = jobs.c.state.in_(UNFINISHED) & (jobs.c.id != job.id)
    sources = (sa.select(column).where(waiting) for column in (jobs.c["update"], jobs.c.refit))
    return set(connection.scalars(sa.union(sa.select(aliases.c.model).where(~moves), *sources)))
