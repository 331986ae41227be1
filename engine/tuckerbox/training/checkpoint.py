"""What a long fit leaves for its next attempt: the candidates tried, the restarts done, its last state."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container
from tuckerbox.formats.container import Contents
from tuckerbox.report import Candidate
from tuckerbox.training.result import TrainResult


@dataclass
class Checkpoint:
    """Written to `path` at most once in `seconds`, replacing the last; `on_saved` is then called."""

    path: Path
    seconds: float = 60.0
    on_saved: Callable[[], None] = lambda: None
    candidates: list[Candidate] = field(default_factory=list, init=False)
    finished: dict[int, TrainResult] = field(default_factory=dict, init=False)
    """By the restart's number."""
    unfinished: dict[int, TrainResult] = field(default_factory=dict, init=False)
    """The restart that was under way, with its state as the only member."""
    _written: float = field(default_factory=time.monotonic, init=False)

    def load(self, shape: tuple[int, ...]) -> None:
        with suppress(FileNotFoundError, DamagedArchive):  # then the fit starts again, which is only slower
            contents = container.read(self.path, "checkpoint")
            self.candidates = [Candidate.model_validate(outcome) for outcome in contents.header["candidates"]]
            for number, header in contents.header.get("restarts", {}).items():
                arrays = {name: contents.arrays[f"{number}/{name}"] for name in header["arrays"]}
                kept = self.finished if header["finished"] else self.unfinished
                kept[int(number)] = TrainResult.of(
                    Contents(header, arrays), tuple(header.get("shape", shape))
                )

    def add(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        if self.due:
            self._write()

    def keep(self, number: int, state: TrainResult) -> None:
        self.unfinished = {number: state}
        self._write()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written >= self.seconds

    def _write(self) -> None:
        headers, arrays = {}, {"none": np.empty(0)}  # a file needs an array
        for number, restart in (self.unfinished | self.finished).items():
            own = restart.contents()
            headers[str(number)] = own.header | {"finished": number in self.finished, "arrays": [*own.arrays]}
            headers[str(number)]["shape"] = restart.predictor.ensemble.sizes  # pooled modes are not in it
            arrays |= {f"{number}/{name}": array for name, array in own.arrays.items()}
        candidates = [outcome.model_dump(mode="json") for outcome in self.candidates]
        partial = self.path.with_suffix(".partial")
        header = {"candidates": candidates, "restarts": headers}
        container.write(partial, "checkpoint", Contents(header, arrays))
        partial.replace(self.path)
        self.on_saved()
        self._written = time.monotonic()
