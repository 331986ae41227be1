"""A fit on real Dask workers gives the model of one process."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.engine.planted import imputed, listed, rms
from tests.support.cluster import Scheduler
from tests.support.processes import eventually
from tuckerbox import fitting, spill
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.attributes import with_attributes
from tuckerbox.data.modes import Mode
from tuckerbox.inference import run
from tuckerbox.inference.sharded import cluster, shards
from tuckerbox.selection import space
from tuckerbox.spec import parse_spec
from tuckerbox_worker.dask_cluster import connected
from tuckerbox_worker.messages import ClusterOrder

DRAWS = {"kind": "bayesian_cp", "rank": 4, "max_sweeps": 16, "members": 6}
POINTS = {"kind": "cp", "rank": 3, "max_sweeps": 10}
MOMENTS = {"kind": "bayesian_cp", "rank": 3, "inference": "moments", "max_sweeps": 8}


def planted(shape=(500, 400), count=9000, observe=None, absent="missing", seed=0):
    """Sparse, with a few cells repeated, and a last label of the first mode that has none."""
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((size, 2)) for size in shape]
    rng = np.random.default_rng(seed + 1)
    index = rng.integers((shape[0] - 1, *shape[1:]), size=(count, len(shape))).T
    f = np.prod([factor[labels] for factor, labels in zip(factors, index, strict=True)], axis=0).sum(axis=1)
    values = observe(f, index, rng) if observe else 3 + f + 0.2 * rng.standard_normal(count)
    return listed(shape, index, values, absent)


def counts(f, index, rng):
    return rng.poisson(np.exp(f.clip(-3, 3) / 2))


def likes(absent="implicit", shape=(500, 400)):
    return planted(shape, observe=lambda *given: 1 + counts(*given), absent=absent)


def described():
    cells, columns = planted(), np.random.default_rng(0).standard_normal((500, 2))
    table = AttributeTable(
        Mode("a", pa.array(np.arange(500))), pa.table({"x": columns[:, 0], "y": columns[:, 1]})
    )
    return with_attributes(cells, {"a": table})


def with_a_wild_value():
    cells = planted()
    return replace(cells, values=np.where(np.arange(len(cells.values)) == 77, 9999.0, cells.values))


def measurements(f, index, rng):
    return np.where(
        index[2] == 0, counts(f, index, rng), 100.0 * index[2] * (f + 0.2 * rng.standard_normal(len(f)))
    )


CASES = {
    "cp": (planted, POINTS),
    "nonnegative": (likes, POINTS | {"nonnegative": True}),
    "draws": (with_a_wild_value, DRAWS),
    "moments": (planted, MOMENTS),
    "implicit": (likes, POINTS | {"damping": {"a": 0.5}}),
    "implicit by descent": (likes, POINTS | {"rank": 24}),
    "implicit draws": (likes, DRAWS),
    "absent zeros": (lambda: likes("zero"), POINTS),
    "counts": (lambda: planted(observe=counts), POINTS | {"likelihood": "negative_binomial"}),
    "attributes": (described, DRAWS),
    "attributes of points": (described, POINTS),
    "a mode of few labels": (lambda: planted((500, 400, 3)), DRAWS),
    "a likelihood by slice": (lambda: planted((500, 400, 3), observe=measurements), MOMENTS),
}


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with Scheduler(tmp_path_factory.mktemp("dask")) as running, running.workers(2):
        yield running


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(shards, "MOST_CELLS", 2500)
    monkeypatch.setattr(spill, "PIECE", 1000)
    monkeypatch.setattr(spill, "LEAST_BYTES", 1000)


@contextmanager
def on(scheduler, folder):
    order = ClusterOrder(
        url=scheduler.url, least_cells=1, wait_seconds=5, files=folder.as_uri(), folder="fit"
    )
    with connected(order, folder) as dask, cluster.using(cluster.Offer(1, lambda: dask)), spill.into(folder):
        yield
    assert any((folder / "fit").iterdir())


def fit(cells, spec, on_progress=None):
    return fitting.fit(cells, parse_spec(spec), on_progress, threads=1)


def answers(model):
    shape = model.observations.shape
    found = imputed(model, np.random.default_rng(5).integers(shape, size=(500, len(shape))).T)
    return np.array([found["mean"], found["lower"], found["upper"]])


def assert_same(model, expected, rounding=1e-6):
    assert model.report.convergence.objective == pytest.approx(
        expected.report.convergence.objective, rounding
    )
    np.testing.assert_allclose(answers(model), wanted := answers(expected), atol=rounding * wanted.std())


@pytest.mark.parametrize("case", CASES)
def test_a_cluster_gives_the_model_of_one_process(scheduler, tmp_path, case):
    make, spec = CASES[case]
    with on(scheduler, tmp_path):
        model = fit(make(), spec)
    assert_same(model, fit(make(), spec))


def test_in_single_precision_too(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "SMALL_WORK", 0)
    with on(scheduler, tmp_path):
        model = fit(planted(), DRAWS)
    assert model.predictor.ensemble.dtype == np.float32
    assert_same(model, fit(planted(), DRAWS), rounding=1e-3)


@pytest.mark.parametrize("likelihood", ["poisson", "student_t"])
def test_chains_that_draw_by_the_cell_are_as_accurate(scheduler, tmp_path, likelihood):
    cells, unseen = (planted((150, 1500), 20_000, counts, seed=seed) for seed in (0, 1))
    spec = DRAWS | {"likelihood": likelihood, "max_sweeps": 24}
    with on(scheduler, tmp_path):
        model = fit(cells, spec)
    errors = [rms(imputed(one, unseen.index)["mean"] - unseen.values) for one in (model, fit(cells, spec))]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)
    assert errors[0] < 0.95 * unseen.values.std()


@pytest.mark.parametrize("spec", [POINTS, DRAWS], ids=["cp", "draws"])
def test_a_large_update_sweeps_on_the_cluster(scheduler, tmp_path, spec):
    parent, more = fit(planted(), spec), planted(count=3000, seed=1)
    with on(scheduler, tmp_path):
        model = fitting.update(parent, more, threads=1)
    assert_same(model, fitting.update(parent, more, threads=1))


def test_auto_searches_on_a_sample_and_fits_all(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(space, "SAMPLE", 20_000)
    cells, unseen = (planted((2000, 500), 40_000, seed=seed) for seed in (0, 1))
    with on(scheduler, tmp_path):
        model = fit(cells, {"max_sweeps": 30})
    assert "a sample of" in model.report.selection.reason
    assert model.report.observed == 40_000
    assert rms(imputed(model, unseen.index)["mean"] - unseen.values) < 0.3


@pytest.mark.slow
def test_any_number_of_workers_and_the_loss_of_one_give_the_same_model(tmp_path):
    expected = fit(planted(), DRAWS)
    with Scheduler(tmp_path) as scheduler, scheduler.workers(1):
        with on(scheduler, tmp_path):
            assert_same(fit(planted(), DRAWS), expected)
        with scheduler.workers(3) as (doomed, *_):
            with on(scheduler, tmp_path):
                assert_same(fit(planted(), DRAWS), expected)

            def kill_midway(progress):
                if progress.sweep == 9:
                    doomed.kill_tree()

            with on(scheduler, tmp_path):
                assert_same(fit(planted(), DRAWS, kill_midway), expected)
            assert not doomed.running
            eventually(lambda: not scheduler.ask(lambda dask_scheduler: len(dask_scheduler.tasks)))
