import numpy as np
import pandas as pd
import pytest
import tensorly
from threadpoolctl import threadpool_info, threadpool_limits

from tests.support.samples import CELL, QUICK
from tuckerbox import local, parallel
from tuckerbox.archive import load_model
from tuckerbox.errors import InvalidInput

RANDOM = np.random.default_rng(0)
TENSOR = 50 + 10 * np.einsum("ir,jr,kr->ijk", *(RANDOM.normal(size=(size, 2)) for size in (9, 8, 7)))
TENSOR += RANDOM.normal(0, 0.1, TENSOR.shape)


def means(model, shape):
    cells = {f"mode{n}": index.ravel() for n, index in enumerate(np.indices(shape))}
    return np.reshape(local.impute(model, cells)["mean"], shape)


def test_the_same_spec_gives_what_the_service_gives(model, ratings):
    own = local.fit(ratings, QUICK)
    pd.testing.assert_frame_equal(local.impute(own, ratings), model.impute(ratings), rtol=1e-4)
    pd.testing.assert_frame_equal(local.score(own, ratings), model.score(ratings), rtol=1e-3, atol=1e-3)
    assert local.impute(own, CELL)["mean"].to_pylist() == pytest.approx(
        [model.impute(CELL)["mean"]], rel=1e-4
    )
    assert local.to_array(own) == pytest.approx(model.to_array(), rel=1e-4)


def test_forecasts_and_completed_are_the_services(client, tmp_path):
    (served := client.model("demo")).export(tmp_path / "demo")
    own, where = load_model(tmp_path / "demo"), {"airport": np.array(["JFK", "LGA"])}
    options = {"sum_over": "airport", "quantiles": np.array([0.1, 0.9])}
    pd.testing.assert_frame_equal(
        local.forecast(own, 2, where, 0.5, **options).to_pandas(), served.forecast(2, where, 0.5, **options)
    )
    options = {"where": where | {"hour": "2013-02-05T08:00:00"}, "level": 0.5}
    pd.testing.assert_frame_equal(local.completed(own, **options).to_pandas(), served.completed(**options))
    with pytest.raises(InvalidInput, match="steps"):
        local.forecast(own, 0)


@pytest.mark.parametrize(
    ("spec", "multiply"),
    [
        ({"kind": "cp"}, tensorly.cp_to_tensor),
        ({"kind": "cp", "nonnegative": True}, tensorly.cp_to_tensor),
        ({"kind": "bayesian_cp", "inference": "moments", "members": 1}, tensorly.cp_to_tensor),
        ({"kind": "svd"}, tensorly.cp_to_tensor),
        ({"kind": "tucker", "rank": [3, 2, 4]}, tensorly.tucker_to_tensor),
        ({"kind": "hosvd"}, tensorly.tucker_to_tensor),
        ({"kind": "ptucker"}, tensorly.tucker_to_tensor),
    ],
)
def test_tensorly_multiplies_out_to_the_fitted_values(spec, multiply):
    data = TENSOR[..., 0] if spec["kind"] == "svd" else TENSOR
    model = local.fit(data, {"rank": 3, "max_sweeps": 30} | spec)
    unclipped = (data > data.min()) & (data < data.max())
    assert multiply(local.to_tensorly(model))[unclipped] == pytest.approx(
        means(model, data.shape)[unclipped], abs=0.01
    )


def test_slices_keep_their_offsets_on_the_link_scale():
    model = local.fit(TENSOR * np.arange(1, 8), {"kind": "etf", "rank": 2, "likelihood": {"by": "mode2"}})
    scales = [part.scale for part in model.report.diagnostics.slices]
    product = tensorly.tucker_to_tensor(local.to_tensorly(model)) * scales
    assert np.median(np.abs(product / means(model, TENSOR.shape) - 1)) < 1e-4


@pytest.mark.parametrize(("spec", "options"), [({"misspelt": 1}, {}), (QUICK, {"misspelt": 1})])
def test_a_misspelt_name_is_refused(spec, options):
    with pytest.raises(InvalidInput, match="misspelt"):
        local.fit(TENSOR, spec, **options)


def test_a_value_column_of_another_name(ratings):
    model, stars = local.fit(ratings, QUICK), ratings.rename(columns={"value": "stars"})
    assert list(local.score(model, stars, value="stars")["score"]) == list(
        local.score(model, ratings)["score"]
    )
    with pytest.raises(InvalidInput, match="'rating'"):
        local.score(model, stars, value="rating")


def test_anomalies_pin_blas_and_give_its_threads_back(monkeypatch):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    spoiled = TENSOR.copy()
    spoiled[1, 2, 3] += 30
    model, seen, each = local.fit(spoiled, {"kind": "cp", "rank": 2}), set(), parallel.each
    monkeypatch.setattr(parallel, "each", lambda *work: seen.update(blas_threads()) or each(*work))
    with threadpool_limits(2, "blas"):
        assert local.anomalies(model, 1)[0]["cell"] == {"mode0": 1, "mode1": 2, "mode2": 3}
        assert len(local.anomalies(model, 4, mode="mode1")) == 4
        assert (seen, blas_threads()) == ({1}, {2})
