"""Tables whose rows are measured one by one and printed as Markdown."""

import math
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

Line: TypeAlias = Sequence[object]
Spec: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Options:
    data: Path
    rows: Sequence[str]
    spec: Spec
    quick: bool
    slow: bool
    run_peers: bool
    threads: int
    repeats: int

    @property
    def scale(self) -> float:
        """The share of its cells that a planted input keeps."""
        return 0.05 if self.quick else 1.0

    def spec_over(self, own: Spec | None = None) -> Spec:
        """A row's own spec, under what the command line says."""
        return (own or {}) | ({"max_sweeps": 5} if self.quick else {}) | self.spec


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    columns: Sequence[str]
    """Those after the first, which holds the row's name."""
    rows: Mapping[str, Callable[[Options], Iterable[Line]]]
    slow: Sequence[str] = ()

    def chosen(self, options: Options) -> list[str]:
        return [
            row
            for row in self.rows
            if (options.slow or row not in self.slow)
            and (not options.rows or any(part in f"{self.name}/{row}" for part in options.rows))
        ]

    def run(self, options: Options) -> int:
        """Print the chosen rows, and return how many of them broke."""
        if not (rows := self.chosen(options)):
            return 0
        print(f"\n### {self.name}\n\n{self.caption}\n")
        _print(["", *self.columns])
        _print(["---"] * (len(self.columns) + 1))
        began, broken = time.monotonic(), 0
        for row in rows:
            try:
                for line in self.rows[row](options):
                    _print([row, *line])
            except Exception as error:  # the other rows are still worth having
                traceback.print_exc()
                _print([row, f"FAILED: {type(error).__name__}"])
                broken += 1
        print(f"{self.name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        return broken


def verdict(met: object) -> str:
    return "met" if met else "**missed**"


def at_least(ratio: float, target: float | None) -> Line:
    """Three cells: a ratio, its target, and whether that is met."""
    if math.isnan(ratio):
        return ["lost in noise", "", ""]
    return [f"{ratio:.2f}x", *([f"≥ {target:g}x", verdict(ratio >= target)] if target else ["", ""])]


def at_most(ratio: float, target: float) -> Line:
    return [f"{ratio:.3f}x", f"≤ {target:g}x", verdict(ratio <= target)]


def text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    return "" if cell is None else str(cell)


def _print(line: Line) -> None:
    print("| " + " | ".join(map(text, line)) + " |", flush=True)
