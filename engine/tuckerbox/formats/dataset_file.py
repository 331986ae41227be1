"""Observations as a file."""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tuckerbox.data.events import Events
from tuckerbox.data.modes import Bucket, Mode
from tuckerbox.data.observations import Headings, LeftOut, Observations, Tally
from tuckerbox.formats import container
from tuckerbox.formats.attribute_file import attribute_table_from, attribute_tree


def save_observations(observations: Observations, path: Path) -> None:
    pairs = {"pairs": [column.pairs for column in observations.left_out]}
    container.write(path, "dataset", dataset_tree(observations) | pairs)


def load_observations(path: Path) -> Observations:
    """Map the file into memory. The arrays are read-only."""
    return observations_from(container.read(path, "dataset"))


def dataset_tree(observations: Observations) -> dict[str, Any]:
    modes, events = observations.modes, observations.events
    return {
        "modes": [mode.name for mode in modes],
        "labels": {str(number): mode.labels for number, mode in enumerate(modes)},
        "date_formats": [mode.date_format for mode in modes],
        "mixed": [mode.name for mode in modes if mode.mixed],
        "buckets": [mode.bucket for mode in modes],
        "index": observations.index,
        "values": observations.values,
        "gaps": observations.gaps,
        "absent": observations.absent,
        "duplicates": observations.duplicates,
        "events": events and {"index": events.index, "values": events.values, "times": events.times},
        "averaged": observations.averaged and observations.averaged._asdict(),
        "left_out": [[column.name, column.label, column.twin] for column in observations.left_out],
        "headings": observations.headings._asdict(),
        "attributes": [m.attributes and attribute_tree(m.attributes) | {"unseen": m.unseen} for m in modes],
    }


def observations_from(tree: dict[str, Any]) -> Observations:
    modes = tuple(
        Mode(name, tree["labels"][str(number)], tree["date_formats"][number], name in tree["mixed"])
        for number, name in enumerate(tree["modes"])
    )
    buckets = (Bucket(*bucket) if bucket else None for bucket in tree["buckets"])
    modes = tuple(replace(mode, bucket=bucket) for mode, bucket in zip(modes, buckets, strict=True))
    if tables := tree.get("attributes"):
        modes = tuple(_described(m, table) if table else m for m, table in zip(modes, tables, strict=True))
    events = Events(**tree["events"]) if tree.get("events") else None
    cells = {name: tree[name] for name in ("index", "values", "absent", "gaps", "duplicates")}
    left_out = tuple(
        LeftOut(name, label, twin, (pairs[0], pairs[1]) if pairs else None)
        for (name, label, twin), pairs in zip_longest(tree.get("left_out", ()), tree.get("pairs", ()))
    )
    averaged = Tally(**tree["averaged"]) if tree.get("averaged") else None
    told = Headings(**tree.get("headings", {}))
    cells |= {"left_out": left_out, "headings": told._replace(unused=tuple(told.unused))}
    return Observations(modes, **cells, events=events, averaged=averaged)


def _described(mode: Mode, tree: dict[str, Any]) -> Mode:
    table, unseen = attribute_table_from(tree), tree["unseen"]
    masks = unseen is None or (unseen.shape == (len(mode),) and unseen.dtype == bool)
    if not masks or any(len(column) != len(table.keys) for column in table.columns.columns):
        raise ValueError("its parts do not fit together")
    return replace(mode, attributes=table, unseen=unseen)
