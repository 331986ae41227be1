"""Every form of model that a release has stored answers as it did, and can be updated."""

import json
import shutil

import numpy as np
import pytest

from tests.engine.keep_models import MODELS, SHAPE, answers
from tests.engine.planted import listed
from tuckerbox import archive, fitting


@pytest.mark.parametrize("name", ["time", "dynamic", "implicit", "slices", "variational", "point"])
@pytest.mark.parametrize("release", sorted(MODELS.glob("*.zip")), ids=lambda path: path.stem)
def test_a_stored_model_answers_as_before_and_takes_an_update(tmp_path, release, name):
    shutil.unpack_archive(release, tmp_path)
    model, before = archive.load_model(tmp_path / f"{name}.model"), (tmp_path / f"{name}.json").read_text()
    assert answers(model) == {
        field: pytest.approx(own, rel=1e-5) for field, own in json.loads(before).items()
    }
    rows = listed((*SHAPE[:2], SHAPE[2] + 1), [[0], [0], [SHAPE[2]]], [2.0], model.observations.absent)
    child = fitting.update(model, rows)
    assert child.report.observed == model.report.observed + 1
    assert np.isfinite(answers(child)["mean"]).all()
