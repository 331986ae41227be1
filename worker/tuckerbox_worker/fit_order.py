"""In the fit process: from an order to the engine's calls."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from numba.core.event import TimingListener, install_listener

from tuckerbox import fitting, spill
from tuckerbox.data.attributes import no_cells, with_attributes
from tuckerbox.data.observations import Observations
from tuckerbox.data.subsets import without_labels
from tuckerbox.forgetting import forget
from tuckerbox.formats.attribute_file import load_attribute_table
from tuckerbox.formats.dataset_file import load_observations
from tuckerbox.inference.sharded import cluster
from tuckerbox.model import Model
from tuckerbox.progress import OnProgress, Progress
from tuckerbox.refitting import refit_of
from tuckerbox.report import Candidate
from tuckerbox.selection.driver import SEARCH_SHARE, searched
from tuckerbox.spec import AnySpec, parse_spec
from tuckerbox.training.checkpoint import Checkpoint
from tuckerbox_worker.batch import Batch
from tuckerbox_worker.erasing import erase
from tuckerbox_worker.messages import ClusterOrder, Fault, Faulted, Order, Result
from tuckerbox_worker.model_files import held, load_parent, save
from tuckerbox_worker.source_order import read

__all__ = ["carry_out", "held"]

_COMPILING_SHARE = 0.05


class _TimeLost(Exception):
    """Compiling has taken more than its share of the time limit."""


def carry_out(order: Order, on_progress: OnProgress) -> Result:
    if order.to_read:
        return read(order, order.to_read, on_progress)
    with ExitStack() as stack:
        if order.cluster:
            connect = cache(partial(_connected, order.cluster, order.folder, stack))
            stack.enter_context(spill.into(order.folder))
            stack.enter_context(cluster.using(cluster.Offer(order.cluster.least_cells, connect)))
        return _carry_out(order, on_progress)


def _connected(order: ClusterOrder, folder: Path, stack: ExitStack) -> cluster.Cluster:
    if not find_spec("distributed"):
        cause = "TUCKERBOX_CLUSTER_URL needs Dask on the workers; install `tuckerbox[cluster]`"
        raise Faulted(Fault(cause=cause, retry=False))
    from tuckerbox_worker.dask_cluster import connected

    return stack.enter_context(connected(order, folder))


def _carry_out(order: Order, on_progress: OnProgress) -> Result:
    parent = load_parent(order.parent) if order.parent else None
    if parent and order.appended:
        batch = Batch(order.appended, lambda model, cells: _updated(model, cells, order, on_progress))
        model = batch.absorbed_by(parent)
        return Result(
            written=None if model is parent else save(model, order, parent), rejected=batch.rejected
        )
    given = _given(order, parent)
    if not parent:
        return _fit(order, given, parse_spec(order.spec or {}), on_progress)
    brings = bool(order.dataset or order.features)
    if order.refit:
        asked = None if order.spec is None else parse_spec(order.spec)
        cells, spec = refit_of(parent, given if brings else None, order.since, order.forget, asked)
        result = _fit(order, cells, spec, on_progress)
    else:
        model = forget(parent, order.forget, on_progress, order.threads)
        if brings:
            model = _updated(model, without_labels(given, order.forget), order, on_progress)
        result = Result(written=save(model, order, parent))
    if order.to_erase:
        result.erasures = erase(order, order.to_erase, parent, [*given.modes], on_progress)
    return result


def _updated(parent: Model, cells: Observations, order: Order, on_progress: OnProgress) -> Model:
    update = partial(fitting.update, parent, cells, threads=order.threads)
    return _with_its_whole_time(update, parent.report.spec, on_progress)


def _fit(order: Order, cells: Observations, spec: AnySpec, on_progress: OnProgress) -> Result:
    threads = order.threads
    if order.candidate:
        outcome = fitting.try_candidate(cells, spec, parse_spec(order.candidate), on_progress, threads)
        return Result(outcome=outcome.model_dump(mode="json"))
    if order.restart is not None:
        fitting.run_restart(cells, spec, order.restart, order.output, on_progress, threads)
        return Result()
    known = [Candidate.model_validate(outcome) for outcome in order.outcomes]
    if _worth_sharing(order, cells, spec) and (shared := _to_share(cells, spec, known, on_progress)):
        return shared

    def fit(report: OnProgress) -> Model:
        checkpoint = Checkpoint(order.checkpoint, order.checkpoint_seconds, lambda: _hand_over(order))
        return fitting.fit(
            cells, spec, report, threads, candidates=known, restarts=order.restarts, checkpoint=checkpoint
        )

    return Result(written=save(_with_its_whole_time(fit, spec, on_progress), order))


def _given(order: Order, parent: Model | None) -> Observations:
    cells = load_observations(order.dataset) if order.dataset else no_cells(cast(Model, parent).observations)
    return with_attributes(cells, {mode: load_attribute_table(path) for mode, path in order.features.items()})


def _with_its_whole_time(fit: Callable[[OnProgress], Model], spec: AnySpec, on_progress: OnProgress) -> Model:
    """Start again if the time went on kernels that were not yet compiled. They compile once a machine."""

    def report(progress: Progress) -> None:
        if spec.time_limit and compiling.done and compiling.duration > _COMPILING_SHARE * spec.time_limit:
            raise _TimeLost
        on_progress(progress)

    while True:
        with suppress(_TimeLost), install_listener("numba:compile", compiling := TimingListener()):
            return fit(report)


def _to_share(
    cells: Observations, spec: AnySpec, known: list[Candidate], on_progress: OnProgress
) -> Result | None:
    candidates = fitting.next_candidates(cells, spec, known)
    specs = candidates or fitting.planned_restarts(cells, spec, known)
    if not specs:
        return None
    if candidates:
        on_progress(Progress(fraction=SEARCH_SHARE * searched(len(known)), stage="choosing"))
    else:
        on_progress(Progress(fraction=SEARCH_SHARE if known else 0.0, stage="fitting"))
    return Result(to_try=[own.model_dump(mode="json") for own in specs], are_restarts=not candidates)


def _worth_sharing(order: Order, cells: Observations, spec: AnySpec) -> bool:
    """A time limit is kept by one process's clock, so such a job stays whole."""
    least = order.share_from_cells
    return least is not None and len(cells.values) >= least and spec.time_limit is None


def _hand_over(order: Order) -> None:
    order.checkpoint.replace(order.saved)
