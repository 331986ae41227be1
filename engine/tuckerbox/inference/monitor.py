"""A fit's clock and sweep count, and its reports to the caller."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from tuckerbox.errors import FitDiverged
from tuckerbox.inference.member import Member
from tuckerbox.inference.sweep import State
from tuckerbox.progress import OnProgress, Progress

T = TypeVar("T")

LEAST_SWEEPS = 12  # which do more for a model than any later stage


@dataclass
class Monitor:
    """Watches one run, which is the part `share` of the whole job."""

    on_progress: OnProgress | None
    deadline: float = math.inf
    stage: str = "fitting"
    share: tuple[float, float] = (0.0, 1.0)
    trace: list[float] = field(default_factory=list)
    on_state: Callable[[State, list[Member]], None] = lambda *_: None
    """Is shown the state and the draws kept so far, between sweeps, for checkpoints."""
    began: float = field(default_factory=lambda: time.monotonic())
    earlier_sweeps: int = 0
    """Those of the chains before this one."""
    spare_sweeps: float = 0.0
    """How many must fit into the time that is left, for another to start."""
    loan: float = 0.0
    """The seconds that it may take from later stages, to reach LEAST_SWEEPS."""

    def part(self, stage: str, start: float, stop: float, *, shares_time: bool = True) -> "Monitor":
        """A monitor for a part of this run, which by default must end by that part's share of the time."""
        low, high = self.share
        share = (low + start * (high - low), low + stop * (high - low))
        deadline = self.began + stop * (self.deadline - self.began) if shares_time else self.deadline
        return Monitor(self.on_progress, min(deadline, self.deadline), stage, share, loan=self.loan)

    def begin(self, stage: str, start: float, stop: float) -> "Monitor":
        """A part that the caller is told of at once."""
        part = self.part(stage, start, stop)
        part.report(0.0, 0, None)
        return part

    def silent(self) -> "Monitor":
        """For further fits, whose stages, sweeps and objectives are not the model's."""
        return Monitor(lambda progress: self.report(progress.fraction, 0, None), self.deadline)

    def paced(self, steps: Iterable[T]) -> Iterator[T]:
        """The first step, and each further one if as much time is left as the one before it took."""
        began = time.monotonic()
        for step in steps:
            yield step
            took, began = time.monotonic() - began, time.monotonic()
            if took >= self.seconds_left:
                return

    def start_sweeps(self, spare_sweeps: float) -> None:
        """The time that setting up took is no part of a chain's burn-in."""
        self.began, self.spare_sweeps = time.monotonic(), spare_sweeps

    def fraction(self, max_sweeps: int) -> float:
        """How much of the sweeps or of the time is spent, whichever is more."""
        elapsed = (time.monotonic() - self.began) / max(self._last_start - self.began, 1e-9)
        return min(max(len(self.trace) / max_sweeps, elapsed), 1.0)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._last_start

    @property
    def _last_start(self) -> float:
        """Of a sweep, at the pace so far."""
        if not self.trace:
            return self.deadline
        pace = (time.monotonic() - self.began) / len(self.trace)
        needed = self.began + (LEAST_SWEEPS - 1 + self.spare_sweeps) * pace
        return min(max(self.deadline, needed), self.deadline + self.loan) - self.spare_sweeps * pace

    def record(self, objective: float, max_sweeps: int) -> None:
        if not math.isfinite(objective):
            raise FitDiverged(
                f"the objective left the finite numbers at sweep {len(self.trace) + 1}; "
                "try a lower rank or another likelihood"
            )
        self.trace.append(objective)
        self.report(self.fraction(max_sweeps), self.earlier_sweeps + len(self.trace), objective)

    def report(self, fraction: float, sweep: int, objective: float | None) -> None:
        if self.on_progress:
            low, high = self.share
            fraction = low + fraction * (high - low)
            self.on_progress(Progress(fraction=fraction, sweep=sweep, objective=objective, stage=self.stage))
