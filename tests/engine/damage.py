"""Archives with one field changed, and all that a caller could then ask of them."""

import copy
import re
from contextlib import suppress
from dataclasses import replace
from datetime import date
from unittest.mock import patch
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from tests.engine.keep_models import MODELS
from tuckerbox import archive, fitting, local
from tuckerbox.data.attributes import no_cells
from tuckerbox.data.events import Events
from tuckerbox.data.modes import Mode
from tuckerbox.errors import DamagedArchive, FitDiverged, InvalidInput
from tuckerbox.evaluation import EvaluateOptions, evaluation
from tuckerbox.forgetting import forget
from tuckerbox.formats import container
from tuckerbox.queries.cells import from_records
from tuckerbox.queries.factors import core, factors
from tuckerbox.queries.impute import impute
from tuckerbox.queries.times import timeline
from tuckerbox.soundness import check_model

GONE = object()


def released(folder):
    """The stored models of each release, the newest first."""
    for release in sorted(MODELS.glob("*.zip"), reverse=True):
        ZipFile(release).extractall(folder / release.stem)
    return sorted(folder.glob("*/*.model"), reverse=True)


def fitted(folder):
    """The forms that those lack."""
    rng, quick = np.random.default_rng(0), {"kind": "cp", "rank": 2, "max_sweeps": 8}

    def table(**labels):
        cells = pd.MultiIndex.from_product(labels.values(), names=[*labels]).to_frame(index=False)
        return cells.assign(value=rng.poisson(3, len(cells)) * 1.0), {"modes": [*labels], "value": "value"}

    months, how = table(shop=[*"abc"], month=pd.date_range("2020-01-01", periods=30, freq="BME"))
    tags = pd.DataFrame({"shop": [*"abcd"], "tags": ["x|y", "x", "y|z", "z"], "big": [True, False] * 2})
    timed = quick | {"time": {"mode": "month", "seasons": ["year"]}}
    yield "months", local.fit(months, timed, features={"shop": tags}, **how)
    days, how = table(shop=[*"abc"], day=pd.bdate_range("2024-03-01", periods=40, tz="Europe/Oslo"))
    days.loc[5, "value"] = 1e9
    yield "days", local.fit(days, quick | {"time": {"mode": "day"}}, **how, bucket="day:day")
    cells, how = table(user=[*"abcdefgh"], item=range(9), when=[True, False])
    gaps = cells.assign(value=cells.value.mask(cells.index % 11 == 0))[cells.value > 2]
    yield "zeros", local.fit(gaps, quick, absent="zero", **how)
    second = {"without_context": {"pooled": ["when"], "rank": 2}, "damping": {"user": 0.5}}
    yield "contexts", local.fit(cells[cells.value > 3], quick | second, absent="implicit", **how)
    yield "stars", local.fit(cells, quick | {"kind": "betf", "likelihood": "ordinal"}, **how)
    yield "chosen", local.fit(cells[:60], {"max_sweeps": 6}, **how)


def archives(folder):
    for name, model in fitted(folder):
        archive.save_model(model, folder / f"{name}.model")
    return [*sorted(folder.glob("*.model")), *released(folder)]


def fields(node, path=()):
    """The path of every branch and leaf. Of a list's like items, only the first and the last."""
    keys = [*node] if isinstance(node, dict) else sorted({0, len(node) - 1}) if node else []
    for key in keys:
        yield (*path, key)
        if isinstance(node[key], dict | list):
            yield from fields(node[key], (*path, key))


def kind_of(path):
    """The same for a field in every model, and in each item of a list."""
    return re.sub(r"\d+", "n", "/".join(map(str, path)))


def changes(old, rng):
    """By name, what a field might be changed to."""
    found = {"gone": GONE, "null": None}
    if isinstance(old, np.ndarray):
        return found | _of_array(old, rng)
    if isinstance(old, pa.Array):
        return found | _of_labels(old)
    if isinstance(old, bool):
        return found | {"flipped": not old}
    if isinstance(old, int | float):
        return found | {"zero": 0, "negative": -old - 1, "more": old + 1, "huge": 2**62, "tiny": old / 1e30}
    if isinstance(old, str):
        words = ["auto", "a", "zero", "implicit", "poisson", "ordinal", "tucker", "dynamic", "moments"]
        return found | {"empty": "", "nonsense": "%Q/x", "number": 3, "word": str(rng.choice(words))}
    if isinstance(old, list):
        return found | {"empty": [], "shorter": old[:-1], "longer": old + old[-1:], "reversed": old[::-1]}
    return {"empty": {}, "number": 1, "text": "a"} | (
        found if old else {"gone": GONE, "list": [1], "names": ["a"], "many": 50}
    )


def _of_array(old, rng):
    def with_one(number):
        new = old.copy()
        new.flat[rng.integers(old.size)] = number
        return new

    found = {"flat": old[None], "other type": old.astype(np.int16), "text": "a"}
    if not old.size:
        return found | {"filled": np.full([size or 1 for size in old.shape], 1000, old.dtype)}
    found |= {"shorter": old[..., :-1], "empty": old[:0], "reversed": old[..., ::-1], "zeros": old * False}
    if old.dtype == bool:
        return found | {"flipped": ~old, "ones": old | True}
    found |= {"negated": -old, "one negative": with_one(-7)}
    if old.dtype.kind == "i":
        return found | {"one huge": with_one(2**31 - 1), "one more": with_one(old.max() + 1)}
    return found | {"nan": with_one(np.nan), "one huge": with_one(1e30), "large": old * 1e9}


def _of_labels(old):
    count = len(old)
    return {
        "shorter": old[:-1],
        "reversed": old[::-1],
        "repeated": old.take([0] * count),
        "nulls": pa.nulls(count, old.type),
        "text": pa.array([f"x{n}" for n in range(count)]),
        "numbers": pa.array([*np.arange(count - 1) * 1e300 / count, np.inf]),
        "dates": pa.array([date(1 + 9 * n, 1, 1) for n in range(count)]),
        "lists": pa.array([[n] for n in range(count)]),
        "array": np.arange(count),
    }


def cases(paths, per_kind, seed=0):
    """Each change of each kind of field, in the first `per_kind` of the shuffled models that have it."""
    rng, found = np.random.default_rng(seed), {}
    for number in rng.permutation(len(paths)):
        stored = container.read_as_stored(paths[number], "model")
        for path in fields(stored.tree):
            old = _parent(stored.tree, path)[path[-1]]
            found.setdefault((kind_of(path), type(old).__name__), []).append(
                (paths[number], stored, path, old)
            )
    for same in found.values():
        for file, stored, path, old in [same[n] for n in rng.permutation(len(same))[:per_kind]]:
            for name, new in changes(old, rng).items():
                yield (
                    f"{file.parent.name}/{file.stem}: {'/'.join(map(str, path))}: {name}",
                    stored,
                    path,
                    new,
                )


def _parent(tree, path):
    for key in path[:-1]:
        tree = tree[key]
    return tree


def imported(stored, path, new, file):
    """None if the import refuses it."""
    tree = copy.deepcopy(stored.tree)
    if new is GONE:
        del _parent(tree, path)[path[-1]]
    else:
        _parent(tree, path)[path[-1]] = new
    file.unlink(missing_ok=True)  # an earlier model may still map it
    with patch.object(container, "FORMAT_VERSION", stored.version):
        container.write(file, "model", tree)
    with suppress(DamagedArchive, InvalidInput):
        check_model(model := archive.load_model(file))
        return model
    return None


def use(model):
    """Any error but a refusal comes through."""
    for query in _queries(model):
        with suppress(InvalidInput, FitDiverged), np.errstate(all="ignore"):
            query()


def _queries(model):
    cells, (first, *_, last) = model.observations, model.modes
    known = [cells.cell(n) for n in (0, -1)]
    known = [
        {name: label if isinstance(label, int) else str(label) for name, label in c.items()} for c in known
    ]
    asked = [*known, *(known[0] | {mode.name: 1000} for mode in model.modes)]
    valued = [cell | {"value": 1.0} for cell in asked]
    user, item = (
        dict(model.report.spec.roles).values() if model.report.spec.roles else (first.name, last.name)
    )
    history = [known[0] | {user: "new", "value": 1.0}]
    yield lambda: local.impute(model, asked[:2])
    yield lambda: _finite(impute(model, from_records(model.modes, asked)).numbers)
    yield lambda: impute(
        model, from_records(model.modes, [known[1] | {user: "new"}]), history=history
    ).records()
    yield lambda: local.score(model, valued[:2], joint=True)
    yield lambda: local.incidents(model)
    yield lambda: local.recommend(model, item, {user: known[0][user]}, explain=True)
    yield lambda: local.recommend(model, item, {user: "new"}, history=history, exclude_seen=False)
    yield lambda: local.similar(model, first.name, known[0][first.name])
    yield lambda: local.forecast(model, 40, quantiles=[0.1])
    yield lambda: local.forecast(model, 2, sum_over=first.name)
    yield lambda: local.completed(model, level=0.9)
    yield lambda: local.anomalies(model, fdr=0.1)
    yield lambda: local.anomalies(model, mode=first.name)
    yield lambda: (factors(model, first.name, None), core(model, None))
    yield lambda: evaluation(model, cells, EvaluateOptions(exclude_seen=False))
    yield lambda: fitting.update(model, _more(model), threads=1)
    yield lambda: forget(model, {first.name: [known[1][first.name]]}, threads=1)
    yield lambda: fitting.update(model, _again(cells), threads=1)


def _finite(numbers):
    assert np.isfinite(numbers).all()


def _again(cells):
    """So many new values that the update sweeps over all the rows."""
    half = cells.only(np.arange(len(cells.values)) % 2 == 0)
    return replace(half, values=half.values[::-1].copy(), gaps=half.gaps[:, :0])


def _more(model):
    """One cell, of the next time if there are times."""
    cells = model.observations
    none, index = no_cells(cells), cells.index[:, :1].copy()
    more = replace(none, index=index, values=np.ones(1))
    if model.predictor.time_rows:
        mode = model.predictor.time_rows.mode
        following = timeline(model).labels_after(1)
        modes = [*cells.modes]
        modes[mode], index[mode] = Mode(modes[mode].name, following), 0
        more = replace(more, modes=tuple(modes))
    return replace(more, events=cells.events and Events(index, more.values, cells.events.times[-1:]))
