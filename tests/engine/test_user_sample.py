from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tuckerbox import spill
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.attributes import check_keys, rows_of_labels
from tuckerbox.data.duplicates import settled
from tuckerbox.data.events import Events
from tuckerbox.data.modes import Mode
from tuckerbox.data.user_sample import of_whole_labels


def log(described=range(200)):
    rng, keys = np.random.default_rng(0), pa.array(described)
    table = AttributeTable(Mode("user", keys), pa.table({"age": keys.cast(pa.float64())}))
    modes = Mode("item", pa.array(range(50))), Mode("user", pa.array(range(200)), attributes=table)
    index = rng.integers(0, [[50], [200]], (2, 4000), np.int32)
    values = np.where(rng.random(4000) < 0.05, np.nan, rng.integers(1, 4, 4000))
    events = Events.in_order(index, values, rng.random(4000))
    return replace(settled(modes, index, values, "implicit", "mean"), events=events)


def rows(cells, index, *columns):
    return list(zip(index[0], cells.modes[1].labels_at(index[1]), *columns, strict=True))


def test_the_sampled_users_keep_all_that_is_theirs(monkeypatch):
    monkeypatch.setattr(spill, "PIECE", 300)
    whole = log()
    sample = of_whole_labels(whole, 1, 1000, seed=1)
    users = sample.modes[1].labels.to_pylist()
    assert 950 < len(sample.events.times) <= 1000
    assert sample.shape == (50, len(users))
    for part in (
        lambda c: (c.index, c.values),
        lambda c: (c.gaps,),
        lambda c: c.averaged,
        lambda c: (c.events.index, c.events.values, c.events.times),
    ):
        assert rows(sample, *part(sample)) == [row for row in rows(whole, *part(whole)) if row[1] in users]
    assert (
        sample.modes[1].attributes.columns["age"].take(rows_of_labels(sample.modes[1])).to_pylist() == users
    )
    assert of_whole_labels(whole, 1, 1000, seed=1).modes[1].labels.to_pylist() == users
    assert of_whole_labels(whole, 1, 1000, seed=2).modes[1].labels.to_pylist() != users


def test_few_cells_are_their_own_sample():
    whole = log()
    assert of_whole_labels(whole, 1, 4000, seed=0) is whole


@pytest.mark.parametrize("described", [range(200), [7]])
def test_a_sample_is_never_empty_and_can_be_planned(described):
    sample = of_whole_labels(log(described), 1, 1, seed=0)
    assert sample.shape == (50, 1)
    assert len(sample.values)
    check_keys(sample, None)
