"""What a long fit leaves for its next attempt: the candidates tried, and the last state of the final run."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tuckerbox import archive, container
from tuckerbox.container import Contents
from tuckerbox.errors import DamagedArchive
from tuckerbox.predictor import Predictor
from tuckerbox.report import Candidate


@dataclass
class Checkpoint:
    """Written to `path` at most once in `seconds`, replacing the last; `on_saved` is then called."""

    path: Path
    seconds: float = 60.0
    on_saved: Callable[[], None] = lambda: None
    candidates: list[Candidate] = field(default_factory=list, init=False)
    predictor: Predictor | None = field(default=None, init=False)
    trace: list[float] = field(default_factory=list, init=False)
    _written: float = field(default_factory=time.monotonic, init=False)

    def load(self, shape: tuple[int, ...]) -> None:
        with suppress(FileNotFoundError, DamagedArchive):  # then the fit starts again, which is only slower
            contents = container.read(self.path, "checkpoint")
            self.candidates = [Candidate.model_validate(outcome) for outcome in contents.header["candidates"]]
            if contents.header["trace"]:
                self.predictor, self.trace = archive.predictor_from(contents, shape), contents.header["trace"]

    def add(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        if self.due:
            self._write(Contents({"trace": []}, {"table": np.empty(0)}))

    def keep(self, predictor: Predictor, trace: list[float]) -> None:
        contents = archive.predictor_contents(predictor)
        self._write(Contents(contents.header | {"trace": trace}, contents.arrays))

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written >= self.seconds

    def _write(self, contents: Contents) -> None:
        candidates = {"candidates": [outcome.model_dump(mode="json") for outcome in self.candidates]}
        partial = self.path.with_suffix(".partial")
        container.write(partial, "checkpoint", Contents(contents.header | candidates, contents.arrays))
        partial.replace(self.path)
        self.on_saved()
        self._written = time.monotonic()
