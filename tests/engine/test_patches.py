"""A chain of patches gives, bit for bit, the model that was written, and holds little but what changed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tuckerbox import archive, fitting
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container, edits
from tuckerbox.spec import parse_spec


def applied(old, edit, rows):
    kept = np.delete(old, edit.dropped, axis=0)
    return np.insert(kept, edit.placed - np.arange(len(edit.placed)), rows, axis=0)


def edited(array, draw, rng):
    """Some rows gone, some new and some changed."""
    new = np.delete(array, rng.choice(len(array), 3, replace=False), axis=0)
    new = np.insert(new, rng.integers(len(new) + 1, size=4), draw(4), axis=0)
    new[rng.integers(len(new), size=2)] = draw(2)
    return new


@pytest.mark.parametrize("kind", ["rows", "ratings", "rare flags", "constant"])
def test_edits_are_right_and_short_and_join(kind):
    rng = np.random.default_rng(0)
    draw = {
        "rows": lambda n: rng.normal(size=(n, 3, 20)).astype(np.float32),
        "ratings": lambda n: rng.integers(1, 6, n) * 1.0,
        "rare flags": lambda n: rng.random(n) < 0.05,
        "constant": lambda n: np.ones(n, np.int32),
    }[kind]
    for _ in range(20):
        first = draw(5000)
        third = edited(second := edited(first, draw, rng), draw, rng)
        one, two = edits.between(first, second), edits.between(second, third)
        assert np.array_equal(applied(first, one, second[one.placed]), second)
        assert len(one.placed) < (8 if kind == "rows" else 250)
        both, sources = one.then(two)
        rows = np.concatenate([second[one.placed], third[two.placed]])[sources]
        assert np.array_equal(applied(first, both, rows), third)
        assert all(np.array_equal(first[was], third[goes]) for was, goes in both.runs(len(first)))


def cells_of(users, rng):
    count, distinct = len(users), np.unique(users)
    modes = Mode("user", pa.array([f"u{n:05}" for n in distinct])), Mode("item", pa.array(range(200)))
    index = np.array([np.searchsorted(distinct, users), rng.integers(200, size=count)])
    return Observations.from_cells(modes, index, np.sin(users) * np.cos(index[1]) + rng.normal(0, 0.1, count))


def assert_same_archive(model, other, folder):
    trees = []
    for number, each in enumerate([model, other]):
        archive.save_model(each, path := folder / f"whole{number}")
        assert archive.size_of(each) == path.stat().st_size
        trees.append(container.flattened(container.read(path, "model")))
    (header, arrays), (other_header, others) = trees
    assert header == other_header
    assert arrays.keys() == others.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, others[name], err_msg=name, strict=True)


@pytest.mark.parametrize("spec", [{"kind": "bayesian_cp", "max_sweeps": 30}, {"kind": "cp"}])
def test_a_chain_with_new_labels_among_the_old(spec, tmp_path):
    rng = np.random.default_rng(0)
    first = fitting.fit(cells_of(2 * rng.integers(2000, size=40_000), rng), parse_spec(spec | {"rank": 2}))
    archive.save_model(first, whole := tmp_path / "first")
    chain, patches = [first], [tmp_path / f"patch{n}" for n in range(5)]
    for path in patches:
        chain.append(fitting.update(chain[-1], cells_of(rng.integers(4000, size=10), rng)))
        assert archive.save_patch(chain[-1], chain[-2], path, whole.stat().st_size)
    assert len(chain[-1].modes[0]) > len(first.modes[0])
    assert np.median([path.stat().st_size for path in patches]) < whole.stat().st_size / 10
    assert_same_archive(archive.load_model(whole, *patches), chain[-1], tmp_path)
    assert_same_archive(
        archive.patched_model(archive.load_model(whole, *patches[:2]), patches[2:]), chain[-1], tmp_path
    )

    assert not archive.save_patch(chain[-1], first, tmp_path / "too large", 100)
    assert not archive.save_patch(first, chain[-1], tmp_path / "fewer labels", 2**30)
    assert archive.save_patch(replace(first), first, tmp_path / "same", 2**30)
    with pytest.raises(DamagedArchive):
        archive.load_model(whole, *patches[1:])
