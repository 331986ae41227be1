"""Keeps a model of each stored form, with its answers: `python -m tests.engine.keep_models VERSION`.

Run it once for a release that changes the format, with that release's engine.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tests.engine.planted import dense, fit, imputed, plant, scored
from tuckerbox import archive
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.attributes import with_attributes
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.modes import Mode
from tuckerbox.queries.recommend import RecommendQuery, recommend

MODELS = Path(__file__).with_name("models")
SHAPE = (8, 4, 24)
# Known cells, an unknown label, and two times past the end.
CELLS = np.array([[0, 3, 7, 99, 1, 2], [0, 1, 3, 2, 0, 3], [0, 11, 23, 5, 24, 30]])
TIME = {"mode": "c", "seasons": [4]}
DRAWS = {"kind": "bayesian_cp", "rank": 2, "members": 3, "max_sweeps": 30}
FAMILIES = {"by": "b", "families": {"0": "poisson", "1": "sqrt_gaussian", "2": "student_t", "3": "gaussian"}}


def fits():
    rng, planted, counts = np.random.default_rng(0), plant(shape=SHAPE), plant("poisson", SHAPE)
    walks = dense(planted.values + rng.normal(size=SHAPE).cumsum(axis=2) / 2, planted.train)
    return {
        "time": fit(walks, **DRAWS, time=TIME),
        "dynamic": fit(walks, kind="dynamic", rank=2, time={"mode": "c"}),
        "implicit": fit(dense(counts.values, counts.values > 6, "implicit"), kind="cp", rank=2),
        "slices": fit(counts.observations, **DRAWS, likelihood=FAMILIES),
        "variational": fit(planted.observations, kind="bayesian_tucker", rank=2, inference="moments"),
        "point": fit(plant(shape=SHAPE, observed=0.2).observations, kind="cp", rank=2),
        "events": fit(logged(counts, "implicit", rng), kind="cp", rank=2),
        "ratings": fit(logged(plant("ordinal", SHAPE), "missing", rng), **DRAWS),
        "attributes": fit(described(walks), **DRAWS, time=TIME),
        "averaged": fit(averaged(planted.observations), kind="cp", rank=2),
        "quantized": quantized(fit(planted.observations, **DRAWS)),
    }


def logged(planted, absent, rng):
    cells = dense(planted.values, rng.random(SHAPE) < 0.2, absent)
    return replace(cells, events=Events.in_order(cells.index, cells.values, rng.random(len(cells.values))))


def averaged(cells):
    twice = np.hstack([cells.index, cells.index[:, ::5]]), np.r_[cells.values, cells.values[::5] + 0.1]
    return settled(cells.modes, *twice, "missing", "mean")


def quantized(model):
    predictor = model.predictor
    low_rank = replace(predictor.low_rank, ensemble=predictor.ensemble.quantized())
    return replace(model, predictor=replace(predictor, low_rank=low_rank))


def described(cells):
    """On a mode with a label that has no cells, and on the time mode, future steps included."""
    sizes = {"a": SHAPE[0] + 1, "c": SHAPE[2] + 8}
    tables = {
        name: AttributeTable(Mode(name, pa.array(range(size))), pa.table({"x": np.sin(np.arange(size))}))
        for name, size in sizes.items()
    }
    return with_attributes(cells, tables)


def answers(model):
    numbers = imputed(model, CELLS) | scored(model, CELLS, np.full(CELLS.shape[1], 2.0))
    if model.report.signals:
        items = recommend(model, RecommendQuery(given={model.report.spec.roles.user: 0}, exclude_seen=False))[
            "items"
        ]
        numbers["ranked"] = np.array([item["score"] for item in items])
    return {field: own.tolist() for field, own in numbers.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, model in fits().items():
            archive.save_model(model, Path(folder, f"{name}.model"))
            Path(folder, f"{name}.json").write_text(json.dumps(answers(model)))
        shutil.make_archive(str(MODELS / sys.argv[1]), "zip", folder)
