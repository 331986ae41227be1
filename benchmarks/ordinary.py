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


TABLES = [
    Table(
        "ordinary",
        f"{len(small_tables.TABLES)} small real tables, in-process with no spec, three seeds pooled. "
        "A table that is not listed met every bound.",
        ["hidden", "check", "found", "bound"],
        {name: partial(check, table) for name, table in small_tables.TABLES.items()},
    )
]
