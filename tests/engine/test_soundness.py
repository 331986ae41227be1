"""An archive with one field changed is refused at import, or else answers every query and takes updates."""

import pytest

from tests.engine import damage
from tuckerbox import archive
from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container
from tuckerbox.soundness import check_model


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    return damage.archives(tmp_path_factory.mktemp("archives"))


def faults(cases, folder):
    found, imports = [], 0
    for name, stored, path, new in cases:
        try:
            if model := damage.imported(stored, path, new, folder / "damaged"):
                imports += 1
                damage.use(model)
        except Exception as error:
            found.append(f"{name}: {error!r}")
    assert imports, "some changes are harmless, and must reach the queries"
    return found


def test_whole_models_of_every_release_pass(archives):
    for file in archives:
        check_model(archive.load_model(file))


def test_a_sample_of_changes_does_no_harm(archives, tmp_path):
    assert faults(list(damage.cases(archives, per_kind=1))[::97], tmp_path) == []


@pytest.mark.parametrize(
    ("name", "path", "new"), [("days", ("averaged",), {}), ("ratings", ("item_tables", "centres"), None)]
)
def test_a_part_that_only_updates_read_does_no_harm_when_emptied(archives, tmp_path, name, path, new):
    whole = container.read_as_stored(next(file for file in archives if file.stem == name), "model")
    harmless = ("unchanged", whole, ("absent",), whole.tree["absent"])
    assert faults([harmless, (name, whole, path, new)], tmp_path) == []


def test_centres_of_the_wrong_length_are_refused_even_without_totals(archives, tmp_path):
    whole = container.read_as_stored(next(file for file in archives if file.stem == "ratings"), "model")
    tables = whole.tree["item_tables"]
    changed = tables | {"totals": None, "centres": tables["centres"][:-1]}
    assert damage.imported(whole, ("item_tables",), changed, tmp_path / "damaged") is None


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_no_change_of_any_field_does_harm(archives, tmp_path):
    assert faults(damage.cases(archives, per_kind=1, seed=1), tmp_path) == []


@pytest.mark.parametrize(
    ("name", "field", "change", "cause"),
    [
        ("zeros", "gaps", lambda gaps: gaps + 100, "gaps must be cells"),
        ("zeros", "index", lambda index: index[:, ::-1], "cells must be in order"),
        ("stars", "labels/1", lambda labels: labels[::-1], "'item' must be sorted"),
        ("stars", "predictor/low_rank/ensemble/slots", lambda slots: slots - 9, "ensemble.slots must be"),
        ("stars", "predictor/low_rank/ensemble/covariances", lambda old: -old, "must be covariances"),
        ("stars", "predictor/noise", lambda noise: noise * float("nan"), "noise must be finite"),
        ("stars", "report/spec/rank", lambda _: 1, "not of the spec's rank"),
        ("days", "predictor/low_rank/time_rows/calendar/grid/length", lambda _: 1.0, "its calendar"),
    ],
)
def test_a_refusal_names_the_field(archives, tmp_path, name, field, change, cause):
    node = tree = container.read(next(file for file in archives if file.stem == name), "model")
    *parents, last = field.split("/")
    for key in parents:
        node = node[key]
    node[last] = change(node[last])
    container.write(tmp_path / "damaged", "model", tree)
    with pytest.raises(DamagedArchive, match=cause):
        check_model(archive.load_model(tmp_path / "damaged"))
