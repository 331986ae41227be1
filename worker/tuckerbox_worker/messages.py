"""What a worker and its fit process say to each other, one JSON line each."""

import os
import traceback
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tuckerbox.errors import TooLarge, TuckerboxError
from tuckerbox.progress import Progress
from tuckerbox.readers.options import ReadLimits, ReadOptions

STOP = b"stop\n"
"""Give up the present order."""


class Keep(BaseModel):
    """Of the models that the process has made, those that it should go on holding for their next update."""

    keep: list[str]


class Parent(BaseModel):
    held: str | None
    """The model in the process's memory that `files` are patches on. Else the first of them is whole."""
    files: list[Path]


class ToErase(BaseModel):
    """The rest of the lineage, by id."""

    files: dict[str, Path]
    """Those of its models."""
    wanted: dict[str, list[str]]
    """The models that need a copy if they hold a label, each with its files."""
    datasets: dict[str, Path]
    attributes: dict[str, Path]


class ToRead(BaseModel):
    """A source."""

    files: dict[str, Path]
    """In order, by their paths below its prefix."""
    options: ReadOptions
    limits: ReadLimits
    most_rows: int
    done: float
    """The share of the job that fetching them was."""


class ClusterOrder(BaseModel):
    url: str
    least_cells: int
    wait_seconds: float
    """For the scheduler to answer, and for a first worker."""
    files: str
    folder: str
    """Of `ShardFiles`."""


class Order(BaseModel):
    folder: Path
    dataset: Path | None
    features: dict[str, Path] = {}
    spec: dict[str, Any] | None
    """None for a refit whose parent must show it."""
    threads: int | None
    datasets: list[str] = []
    """The ids that the model will have absorbed. Its file keeps them, so that they outlive an export."""
    model: str = ""
    """The id that it will have."""
    parent: Parent | None = None
    """The model to update, or to `refit`."""
    refit: bool = False
    since: str | int | float | None = None
    appended: Path | None = None
    """A batch's rows: a line for each request, with its place in the log, a space and its cells."""
    forget: dict[str, list[Any]] = {}
    to_erase: ToErase | None = None
    to_read: ToRead | None = None
    """Make a dataset of these files, and fit nothing."""
    patch_bytes: int = 0
    """Write the model as a patch on its parent if that takes no more."""
    candidate: dict[str, Any] | None = None
    """Only try this spec on held-out cells."""
    restart: int | None = None
    """Only run this restart of `spec`, which is resolved."""
    restarts: dict[int, Path] = {}
    """Those that have been run."""
    outcomes: list[dict[str, Any]] = []
    """Of the candidates that have been tried."""
    share_from_cells: int | None = None
    """On a dataset this large, hand back the candidates or restarts instead of running them."""
    checkpoint_seconds: float = 0
    cluster: ClusterOrder | None = None
    """If the cells are enough for it."""

    @property
    def output(self) -> Path:
        return self.folder / "result"

    def rewritten(self, key: str) -> Path:
        """Where a `forget` writes its copy of this model or dataset."""
        return self.folder / f"{key}.new"

    @property
    def checkpoint(self) -> Path:
        """What an earlier attempt left, if anything."""
        return self.folder / "checkpoint"

    @property
    def saved(self) -> Path:
        """Where each new checkpoint appears, whole, for the worker to take away."""
        return self.folder / "saved"


class Written(BaseModel):
    outline: dict[str, Any]
    bytes: int
    """Of the whole model."""
    is_patch: bool = False


class Erasures(BaseModel):
    cells: int
    files: list[str]
    """Those of `ToErase` that hold a label."""
    copies: dict[str, Written]
    datasets: dict[str, dict[str, Any]]
    """What changes in the summary of each that held one. Empty if nothing is left of it."""


class Result(BaseModel):
    """A model, a dataset, trials to run first, or how a candidate did. Any file is in `Order.output`."""

    written: Written | None = None
    summary: dict[str, Any] | None = None
    """Of a dataset."""
    rejected: dict[int, str] = {}
    """By their place in the log, the appended requests that the model cannot take, and why."""
    erasures: Erasures | None = None
    to_try: list[dict[str, Any]] = []
    are_restarts: bool = False
    outcome: dict[str, Any] | None = None


class Fault(BaseModel):
    cause: str
    """Safe to show to a caller."""
    retry: bool
    too_large: bool = False
    """For the memory or the time that a job may take."""
    trace: str | None = None
    """For the log only."""


class Reply(BaseModel):
    """With a result or a fault, it is the last for its order."""

    progress: Progress
    result: Result | None = None
    fault: Fault | None = None


class Faulted(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


def fault_of(error: Exception, *, in_the_fit: bool = False) -> Fault:
    """A fit is seeded and sees only its files, so unless the disk failed, its fault would come again."""
    if isinstance(error, Faulted):
        return error.fault
    if isinstance(error, TuckerboxError):
        return Fault(cause=str(error), retry=False, too_large=isinstance(error, TooLarge))
    if isinstance(error, MemoryError):
        cause = "the fit ran out of memory; lower the rank or use a larger worker"
        return Fault(cause=cause, retry=False, too_large=True)
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, OSError) and error.errno:
        return Fault(cause=f"the worker's disk failed: {os.strerror(error.errno)}", retry=True, trace=trace)
    cause = f"an internal error ({type(error).__name__})"
    if in_the_fit:
        cause = f"the fit met {cause}, and would again with the same data and spec"
    return Fault(cause=f"{cause}; the worker's log has the details", retry=not in_the_fit, trace=trace)
