"""Queries and updates go through a model's cells in pieces, with the answers that one piece gives."""

import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from tests.engine.planted import fit, modes_of
from tuckerbox import archive, fitting, parallel, spill, supervision
from tuckerbox.absorbing import with_wild
from tuckerbox.data import sorting
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.attributes import with_attributes
from tuckerbox.data.duplicates import settled
from tuckerbox.data.merge import merge
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.data.subsets import what_is_left
from tuckerbox.evaluation import EvaluateOptions, evaluation
from tuckerbox.formats import container
from tuckerbox.model import Model
from tuckerbox.planning import wild_values
from tuckerbox.planning.plan import Plan
from tuckerbox.planning.update import plan_update
from tuckerbox.queries.anomalies import anomalous_cells, anomalous_labels
from tuckerbox.queries.completed import completed
from tuckerbox.queries.recommend import RecommendQuery, recommend
from tuckerbox.soundness import check_model

SHAPE = (400, 300, 3)
FEWER, MORE = 40_000, 160_000


def cells_of(count, absent="missing", rule="keep", seed=0, wild=0):
    """With even labels, so that an odd one moves the others."""
    rng = np.random.default_rng(seed)
    index = np.array([rng.integers(size, size=count) for size in SHAPE], np.int32)
    index[0, 8000:] = index[0, 8000:].clip(2)  # a history takes memory by its own user's cells
    values = np.sin(index[0]) * np.cos(index[1]) + 0.3 * rng.standard_normal(count)
    values = values if absent == "missing" else np.rint(2 * np.abs(values))
    values[:wild] = 9999
    modes = tuple(replace(mode, labels=pa.array(2 * np.arange(len(mode)))) for mode in modes_of(SHAPE))
    return settled(modes, index, values, absent, rule)


@cache
def with_new_user(count, absent="missing", rule="keep"):
    cells = cells_of(count, absent, rule, seed=1, wild=absent == "missing")
    users = replace(cells.modes[0], labels=pa.array([-1, *cells.modes[0].labels.to_pylist()[1:]]))
    return replace(cells, modes=(users, *cells.modes[1:]))


@cache
def fitted(absent):
    spec = {"kind": "bayesian_cp" if absent == "missing" else "cp", "rank": 2, "max_sweeps": 8}
    return fit(cells_of(8000, absent), **spec)


@cache
def stored(count, absent):
    """The same factors over any number of cells."""
    small, cells = fitted(absent), cells_of(count, absent, wild=4 * (absent == "missing"))
    report = small.report.model_copy(update={"observed": count})
    predictor = replace(small.predictor, repeat_correlation=0.0)
    return Model(cells, predictor, report, np.flatnonzero(cells.values == 9999))


def model_of(count, absent="missing"):
    """With nothing cached."""
    return replace(
        stored(count, absent), observations=replace(stored(count, absent).observations), derived={}
    )


@contextmanager
def in_pieces(folder, cells=4096):
    with pytest.MonkeyPatch.context() as patch, spill.into(folder), parallel.threads(1):
        patch.setattr(spill, "PIECE", cells)
        patch.setattr(spill, "LEAST_BYTES", cells)
        patch.setattr(sorting, "_BLOCK", cells)
        yield


def numbers_of(cells):
    return [cells.index, cells.values, cells.gaps, *(cells.averaged or ())]


def updated(model, folder):
    child = fitting.update(model, with_new_user(600, model.observations.absent), threads=1)
    assert child.report.unswept
    assert archive.save_patch(child, model, folder / "patch", 2**30)
    loaded = archive.patched_model(model, [folder / "patch"])
    return [*numbers_of(loaded.observations), loaded.set_aside, loaded.predictor.ensemble.table]


def imported(model, folder):
    archive.save_model(model, folder / "model")
    return check_model(archive.load_model(folder / "model"))


def screened(model, _):
    cells = model.observations
    kept = cells.without(wild_values.in_first_fit(cells))
    found = with_wild(replace(model, observations=kept), cells, Plan(kept, model.report.spec, None))
    assert found.set_aside.tolist() == model.set_aside.tolist()


def described(model, _):
    table = AttributeTable(Mode("a", pa.array([1, 2])), pa.table({"age": [30.0, 40.0]}))
    return numbers_of(with_attributes(model.observations, {"a": table}))


def evaluated(model, _):
    return evaluation(model, cells_of(40, model.observations.absent, seed=2), EvaluateOptions())


def recommended(model, _):
    history = [{"a": 2, "b": 4, "c": 0, "value": 1}]
    return [
        recommend(model, RecommendQuery(given={given: 2}, mode=mode, history=past))
        for given, mode, past in (("a", "b", []), ("b", "a", []), ("a", "b", history))
    ]


def anomalies(model, _):
    asked = {"filters": {}}, {"filters": {}, "fdr": 0.9}, {"filters": {"c": ["2", "4"]}, "fdr": 0.5}
    cells = [anomalous_cells(model, limit=40, **options) for options in asked]
    return [cells, anomalous_labels(model, "c", limit=2), anomalous_labels(model, "a", limit=2)]


def filled(model, _):
    return completed(model, only_missing=False, filters={"b": ["2"]}).read_all().to_pydict()


def planned(model, _):
    return plan_update(model, with_new_user(30)).wild


def forgotten(model, _):
    return numbers_of(what_is_left(model.observations, {"b": [2, 8]}))


WORK = [
    *((work, "missing") for work in (recommended, anomalies, filled, evaluated, planned, updated)),
    *((work, "missing") for work in (imported, screened, described, forgotten)),
    *((work, "implicit") for work in (recommended, evaluated, updated)),
]


def assert_same(found, wanted):
    if isinstance(wanted, dict):
        assert_same([*found.items()], [*wanted.items()])
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, np.ndarray):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)
    else:
        assert found == pytest.approx(wanted)


def traced(work, *arguments):
    tracemalloc.start()
    try:
        return work(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("work", "absent"), WORK)
def test_memory_does_not_follow_the_cells(work, absent, tmp_path, monkeypatch):
    monkeypatch.setattr("tuckerbox.validation.new_cells.LEFT_OUT_CELLS", 1000)
    wanted = work(model_of(FEWER, absent), tmp_path)
    fewer, more = model_of(FEWER, absent), model_of(MORE, absent)
    with in_pieces(tmp_path):
        (found, peak), (_, later) = traced(work, fewer, tmp_path), traced(work, more, tmp_path)
    assert_same(found, wanted)
    assert later - peak < 0.9 * (MORE - FEWER)  # not even one mask


@pytest.mark.parametrize(("absent", "rule"), [("missing", "keep"), ("missing", "mean"), ("zero", "last")])
def test_a_large_merge_stays_in_files(absent, rule, tmp_path):
    def merged(old, new):
        found = merge(old, new)
        return [*numbers_of(found.observations), found.new, found.replaced.values]

    fewer, more = ((cells_of(n, absent, rule), with_new_user(n // 2, absent, rule)) for n in (FEWER, MORE))
    wanted = merged(*fewer)
    with in_pieces(tmp_path):
        (found, peak), (_, later) = traced(merged, *fewer), traced(merged, *more)
    assert_same(found, wanted)
    assert later - peak < 2 * (MORE - FEWER)  # `from_cells` takes a mask


def test_a_row_with_more_cells_than_a_piece_is_solved_from_them_all(tmp_path):
    parent, new = model_of(FEWER), cells_of(2500, seed=3)
    wanted = fitting.update(parent, new, threads=1).predictor.ensemble
    assert not np.allclose(wanted.factor(2), parent.predictor.ensemble.factor(2))
    with in_pieces(tmp_path):
        assert_same(fitting.update(parent, new, threads=1).predictor.ensemble.table, wanted.table)


def test_a_run_of_suspects_may_cross_pieces(tmp_path):
    values = np.random.default_rng(0).standard_normal((60, 10))
    values[20:26, 3], values[[40, 42], 7] = 300 + np.arange(6), 300
    cells = Observations.from_cells(
        modes_of(values.shape), np.indices(values.shape).reshape(2, -1), values.ravel()
    )
    with in_pieces(tmp_path, 16):
        assert np.flatnonzero(wild_values.in_first_fit(cells)).tolist() == [407, 427]


@pytest.mark.parametrize("work", [anomalies, filled, evaluated])
def test_cells_in_files_are_not_reserved(work, tmp_path):
    class Ledger(dict):
        def check(self):
            pass

        def reserve(self, what, size):
            self[what] = max(size, self.get(what, 0))

    def reserved(count):
        supervision.supervised(ledger := Ledger(), lambda: work(model_of(count), tmp_path))
        return sum(ledger.values())

    with in_pieces(tmp_path):
        assert reserved(MORE) - reserved(FEWER) < (MORE - FEWER) / 2


def test_an_array_may_have_more_than_two_billion_entries():
    untouched = np.zeros(2**31 + 8, np.int8)
    assert container.size("dataset", {"index": untouched}) > untouched.nbytes
