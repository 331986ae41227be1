"""Work kept in files: a long fit's checkpoint, and a restart that another worker has run."""

import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container
from tuckerbox.formats.stored import from_tree, to_tree
from tuckerbox.inference.member import Run
from tuckerbox.report import Candidate


@dataclass
class Work:
    candidates: list[Candidate] = field(default_factory=list)
    finished: dict[int, Run] = field(default_factory=dict)
    """By the restart's number."""
    unfinished: dict[int, Run] = field(default_factory=dict)
    """The restart that was under way, with its state as the last member."""

    @classmethod
    def read(cls, path: Path) -> "Work":
        """Nothing from a file that is damaged or another release's: the work is done again, only later."""
        with suppress(FileNotFoundError, DamagedArchive, KeyError, ValidationError):
            tree = container.read(path, "work")
            return from_tree(cls, deepcopy(tree[version("tuckerbox")]))  # a fit writes into its arrays
        return cls()

    def write(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        container.write(partial, "work", {version("tuckerbox"): to_tree(self), "no_array": np.empty(0)})
        partial.replace(path)


@dataclass
class Checkpoint:
    """Written to `path` at most once in `seconds`, replacing the last; `on_saved` is then called."""

    path: Path
    seconds: float = 60.0
    on_saved: Callable[[], None] = lambda: None
    _written: float = field(default_factory=time.monotonic, init=False)

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written >= self.seconds

    def save(self, work: Work) -> None:
        work.write(self.path)
        self.on_saved()
        self._written = time.monotonic()
