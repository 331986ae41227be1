"""A model whose draws are kept in bytes is far smaller, and answers as the one that keeps floats does."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from tests.engine import damage
from tests.engine.planted import coverage, fit, imputed, listed, low_rank, rms
from tests.engine.test_patches import assert_same_archive
from tuckerbox import archive, fitting, local
from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container
from tuckerbox.soundness import check_model
from tuckerbox.training import compression

SHAPE, NOISE = (2000, 60, 8), 0.5
TRUTH = low_rank(SHAPE, 2)
SPECS = {
    "cp": {"kind": "bayesian_cp", "rank": 16},
    "tucker": {"kind": "bayesian_tucker", "rank": 3},
    "time": {"kind": "bayesian_cp", "rank": 3, "time": {"mode": "b", "seasons": []}, "order": []},
}


def drawn(count, seed, shape=SHAPE):
    rng = np.random.default_rng(seed)
    index = np.array(np.unravel_index(rng.choice(np.prod(shape), count, replace=False), shape))
    return index, TRUTH[tuple(index)] + NOISE * rng.standard_normal(count)


def scores(items):
    return [item["score"] for item in items]


@pytest.fixture(scope="module", autouse=True)
def any_size():
    with patch.object(compression, "LEAST_BYTES", 0):
        yield


def quantized(model):
    return model.predictor.ensemble.quantization is not None


@pytest.fixture(scope="module", params=SPECS)
def models(request):
    """In floats and in bytes. The last ten labels of the first mode have no cells."""
    cells = listed(SHAPE, *drawn(60_000, 1, (1990, *SHAPE[1:])))
    with patch.object(compression, "LEAST_BYTES", np.inf):
        floats = fit(cells, **SPECS[request.param], max_sweeps=50, members=36)
    return floats, replace(floats, predictor=compression.compressed(floats.predictor, cells), derived={})


def test_the_answers_stay(models):
    index, _ = drawn(3000, 2)
    exact, rounded = (imputed(model, index) for model in models)
    for field in "mean", "lower", "upper":
        assert rms((rounded[field] - exact[field]) / exact["sd"]) < 0.02
    history = [{"a": "new", "b": b, "c": b % 8, "value": TRUTH[0, b, b % 8]} for b in range(30)]
    for given, past in ({"a": 5, "c": 1}, None), ({"a": "new", "c": 1}, history):
        lists = [local.recommend(model, "b", given, history=past, k=5) for model in models]
        assert np.allclose(*map(scores, lists), atol=0.02)
    assert np.allclose(*(scores(local.similar(model, "b", 3)) for model in models), atol=0.01)


def test_the_file_is_under_half_and_is_sound(models, tmp_path):
    floats, small = models
    assert archive.size_of(small) < 0.45 * archive.size_of(floats)
    archive.save_model(small, path := tmp_path / "model")
    check_model(loaded := archive.load_model(path))
    index, _ = drawn(100, 2)
    assert np.array_equal(imputed(loaded, index)["upper"], imputed(small, index)["upper"])
    for name, change, cause in [
        ("steps", lambda steps: -steps, "quantization.steps must be"),
        ("steps", lambda steps: steps[1:], "do not fit together"),
        ("units", lambda units: units[1:], "do not fit together"),
        ("centres", lambda centres: centres * np.nan, "centres must be finite"),
    ]:
        tree = container.read(path, "model")
        arrays = tree["predictor"]["low_rank"]["ensemble"]["quantization"]
        arrays[name] = change(arrays[name])
        container.write(tmp_path / "damaged", "model", tree)
        with pytest.raises(DamagedArchive, match=cause):
            check_model(archive.load_model(tmp_path / "damaged"))


def test_a_small_update_learns_a_new_label_and_is_a_small_patch(models, tmp_path):
    parent, rng = models[1], np.random.default_rng(3)
    index = np.array([np.full(480, 1995), *np.indices(SHAPE[1:]).reshape(2, -1)])[:, rng.permutation(480)]
    values = TRUTH[tuple(index)] + NOISE * rng.standard_normal(480)
    child = fitting.update(parent, listed(SHAPE, index[:, :60], values[:60]), threads=1)
    assert quantized(child)
    assert child.report.unswept == 60
    found = imputed(child, index[:, 60:])
    assert rms(found["mean"] - TRUTH[tuple(index[:, 60:])]) < 0.25
    assert 0.84 < coverage(found, values[60:]) < 0.96
    archive.save_model(parent, whole := tmp_path / "parent")
    assert archive.save_patch(child, parent, tmp_path / "patch", whole.stat().st_size // 10)
    assert_same_archive(archive.load_model(whole, tmp_path / "patch"), child, tmp_path)


@pytest.mark.parametrize("models", ["cp"], indirect=True)
def test_a_sweeping_update_goes_on_from_bytes(models):
    child = fitting.update(models[1], listed(SHAPE, *drawn(500, 4)), threads=1, sweep=True)
    index, values = drawn(3000, 2)
    assert quantized(child)
    before, after = (rms(imputed(model, index)["mean"] - values) for model in (models[0], child))
    assert after < 1.01 * before


@pytest.mark.slow
def test_every_query_takes_bytes(models):
    damage.use(models[1])


def test_data_with_hardly_any_noise_keep_floats():
    index, _ = drawn(60_000, 1)
    model = fit(
        listed(SHAPE, index, TRUTH[tuple(index)]), kind="bayesian_cp", rank=2, max_sweeps=80, members=36
    )
    assert not quantized(model)
