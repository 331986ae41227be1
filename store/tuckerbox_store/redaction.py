"""Takes forgotten labels out of the database's own rows: appended cells, errors, specs and summaries."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from tuckerbox_store.lineage import Lineage
from tuckerbox_store.schema import aliases, appends, jobs, models, rejections

REDACTED = "(erased: it named a forgotten label)"

HasLabel: TypeAlias = Callable[[dict[str, Any]], bool]
"""Of an appended row."""


class Filtered(NamedTuple):
    """A request in the log, or among the rejections, that had such rows."""

    table: sa.Table
    row: sa.Row[Any]
    kept: list[dict[str, Any]]
    erased: int


def filtered_requests(connection: sa.Connection, lineage: Lineage, has_label: HasLabel) -> list[Filtered]:
    """It may take seconds, so it comes before the transaction. No batch runs in between."""
    found = []
    for table in appends, rejections:
        for row in connection.execute(table.select().where(table.c.alias.in_(lineage.alias_names))):
            cells = json.loads(row.cells)
            if len(kept := [cell for cell in cells if not has_label(cell)]) < len(cells):
                found.append(Filtered(table, row, kept, len(cells) - len(kept)))
    return found


class Redactor:
    def __init__(self, labels: Mapping[str, Collection[object]]) -> None:
        self._labels = labels
        texts = (re.escape(str(label).strip()) for some in labels.values() for label in some)
        self._mentions = re.compile(rf"(?<!\w)({'|'.join(texts)})(?!\w)").search

    def text(self, told: Any) -> Any:
        """Any JSON, less the strings that name a label."""
        if isinstance(told, dict):
            return {key: self.text(value) for key, value in told.items()}
        if isinstance(told, list):
            return [*map(self.text, told)]
        return REDACTED if isinstance(told, str) and self._mentions(told) else told

    def spec(self, spec: dict[str, Any] | None) -> dict[str, Any] | None:
        """Less what it says of these labels' slices."""
        if not (spec and isinstance(likelihood := spec.get("likelihood"), dict)):
            return spec
        gone = set(map(str, self._labels.get(likelihood["by"], ())))

        def cleaned(fields: dict[str, Any], name: str) -> dict[str, Any]:
            if not isinstance(by_label := fields.get(name), dict):
                return fields
            return fields | {name: {label: said for label, said in by_label.items() if label not in gone}}

        return cleaned(spec, "support") | {"likelihood": cleaned(likelihood, "families")}

    def write_request(self, connection: sa.Connection, request: Filtered) -> None:
        table, row, kept, erased = request
        this = [column == getattr(row, column.name) for column in table.primary_key]
        left = {"cells": json.dumps(kept).encode()} | (
            {"error": self.text(row.error)} if table is rejections else {}
        )
        changed = connection.execute((table.update().values(left) if kept else table.delete()).where(*this))
        if table is rejections and changed.rowcount:
            counted = aliases.update().filter_by(name=row.alias)
            connection.execute(counted.values(rejected=aliases.c.rejected - erased))

    def write_rows(self, connection: sa.Connection, lineage: Lineage) -> None:
        """Errors quote labels, and a spec may name those of its slices."""
        related = (jobs.c.lineage == lineage.id) | jobs.c.dataset.in_(lineage.datasets)
        for column, which, clean in (
            (jobs.c.error, related, self.text),
            (jobs.c.spec, related, self.spec),
            (models.c.asked, models.c.lineage == lineage.id, self.spec),
            (aliases.c.error, aliases.c.name.in_(lineage.alias_names), self.text),
        ):
            table = column.table
            for seq, field in connection.execute(sa.select(table.c.seq, column).where(which)).all():
                if (left := clean(field)) != field:
                    connection.execute(table.update().filter_by(seq=seq).values({column: left}))
