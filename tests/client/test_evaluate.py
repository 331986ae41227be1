"""`evaluate` through the API, the client and the command."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.support.samples import HIDDEN, TRUTH, as_cell
from tuckerbox_client import ApiError
from tuckerbox_client.cli import app
from tuckerbox_service.routes.evaluations import Evaluation

TEST = pd.DataFrame([as_cell(cell) | {"value": TRUTH[cell]} for cell in HIDDEN])


def test_a_frame_is_judged_and_not_kept(client, model):
    found = model.evaluate(TEST, against="client-ratings")
    assert found["figures"]["mae"] == pytest.approx(np.abs(model.impute(TEST)["mean"] - TEST.value).mean())
    assert (found["held"], found["against"]["model"]) == (0, client.model("client-ratings").describe()["id"])
    assert Evaluation.model_validate(found).model_dump(exclude_unset=True) == found
    assert found["dataset"] not in [dataset["id"] for dataset in client.datasets()]


def test_what_cannot_be_judged_is_refused(client, model, ratings):
    stored, table = client.upload(ratings), client.upload(ratings.drop_duplicates("user"), features_of="user")
    assert model.evaluate(stored)["held"] == len(ratings)
    for dataset, options, status, cause in [
        ("dataset_" + "0" * 20, {}, 404, "dataset_000"),
        (stored, {"against": "nobody"}, 404, "nobody"),
        (stored, {"against": "demo"}, 422, "`against` has"),
        (stored, {"k": 0}, 422, "k"),
        (table, {}, 422, "table of attributes"),
    ]:
        with pytest.raises(ApiError, match=cause) as refusal:
            model.evaluate(dataset, **options)
        assert refusal.value.status == status


def test_the_command_shows_each_figure_beside_its_baselines(server, model, tmp_path):
    TEST.to_csv(file := tmp_path / "test.csv", index=False)
    shown = CliRunner().invoke(app, ["evaluate", model.name, str(file), "--url", server.url])
    rows = [line.split() for line in shown.stdout.splitlines()]
    assert rows[1] == ["rmse", "the", "model", f"{model.evaluate(file)['figures']['rmse']:.4g}"]
    assert rows[2][:2] == ["rmse", "mean"]
    assert "holds 0" in shown.stderr
