"""What must hold on any small real table with no spec. Only what falls short is printed."""

from collections.abc import Iterator
from functools import partial

from benchmarks import shortfalls, small_tables
from benchmarks.small_tables import SmallTable
from benchmarks.suite import Line, Options, Table


def check(table: SmallTable, options: Options) -> Iterator[Line]:
    rows, spec = table.load(options.data).dropna(), options.spec_over()
    tasks = {"gaps": shortfalls.with_gaps(rows, spec)}
    if table.time:
        tasks["last steps"] = shortfalls.with_last_steps(rows, table.time, table.steps, spec)
    for task, runs in tasks.items():
        for shortfall in shortfalls.shortfalls(list(runs)):
            yield [task, *shortfall]


def table_of(name: str, tables: dict[str, SmallTable], origin: str) -> Table:
    caption = f"{len(tables)} small real tables {origin}. Those not listed met every bound."
    rows = {row: partial(check, table) for row, table in tables.items()}
    return Table(name, caption, ["hidden", "check", "found", "bound"], rows)


TABLES = [
    table_of("ordinary", small_tables.TABLES, "that served in developing the defaults"),
    table_of("further_ordinary", small_tables.FURTHER, "that were chosen afterwards"),
]
