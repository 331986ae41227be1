"""python -m benchmarks NAME... --data DIR"""

import argparse
import json
import os
import platform
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.suite import Options

MODULES = {
    "accuracy": ["accuracy", "findings", "event_logs"],
    "more_data": ["more_data", "more_tasks"],
    "events": ["events"],
    "ordinary": ["ordinary"],
    "series": ["series"],
    "alerts": ["alerts"],
    "attributes": ["attributes"],
    "survey": ["survey"],
    "whole_job": ["whole_job"],
    "speed": ["sweeps", "races", "scale", "serving"],
    "cluster": ["cluster_sweeps", "cluster_scale"],
    "kernels": ["kernels"],
    "time": ["fresh_data"],
    "live": ["live"],
    "wide": ["wide"],
    "interfaces": ["interfaces"],
}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Print benchmarks as Markdown.")
    add = parser.add_argument
    add("names", nargs="+", choices=MODULES)
    add("--data", type=Path, default=Path(), help="the folder of public data sets")
    add("--rows", nargs="+", default=[], metavar="TEXT", help="only rows whose table/row holds one of these")
    add("--list", action="store_true", help="name the rows instead of running them")
    add("--spec", type=json.loads, default={}, metavar="JSON", help="fields laid over the default spec")
    add("--quick", action="store_true", help="shrunken inputs and few sweeps, to check that it all runs")
    add("--slow", action="store_true", help="include the rows that take minutes")
    add("--run-peers", action="store_true", help="run the accuracy table's peers instead of quoting them")
    add("--threads", type=int, default=1, help="for both sides of a timed fit (default: 1)")
    add("--repeats", type=int, default=3, help="timings are medians of this many runs (default: 3)")
    return parser


def main() -> int:
    given = vars(parser().parse_args())
    names, listing = given.pop("names"), given.pop("list")
    options = Options(**given)
    modules = [import_module(f"benchmarks.{module}") for name in names for module in MODULES[name]]
    tables = [table for module in modules for table in module.TABLES]
    if not (rows := [f"{table.name}/{row}" for table in tables for row in table.chosen(options)]):
        parser().error("--rows matches no row; --list names them, and some need --slow")
    if listing:
        print(*rows, sep="\n")
        return 0
    print(f"`python -m benchmarks {' '.join(names)}`: {os.cpu_count()} cores, {platform.machine()}, ", end="")
    print(f"Python {platform.python_version()}; timed fits on {options.threads} thread(s).")
    if options.quick or options.spec:
        print(f"\n**Not the standard run:** quick={options.quick}, spec={json.dumps(options.spec)}.")
    return 1 if sum(table.run(options) for table in tables) else 0


if __name__ == "__main__":
    sys.exit(main())
