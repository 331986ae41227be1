"""Observations as a file."""

from pathlib import Path
from typing import Any

from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations
from tuckerbox.formats import container
from tuckerbox.formats.container import Contents


def save_observations(observations: Observations, path: Path) -> None:
    container.write(path, "dataset", to_contents(observations))


def load_observations(path: Path) -> Observations:
    """Map the file into memory. The arrays are read-only."""
    return from_contents(container.read(path, "dataset"))


def to_contents(observations: Observations) -> Contents:
    header: dict[str, Any] = {
        "modes": [mode.name for mode in observations.modes],
        "absent": observations.absent,
    }
    header["duplicates"] = observations.duplicates
    header["date_formats"] = [mode.date_format for mode in observations.modes]
    header["mixed"] = [mode.name for mode in observations.modes if mode.mixed]
    labels = {f"labels/{m}": mode.labels for m, mode in enumerate(observations.modes)}
    cells = {"index": observations.index, "values": observations.values, "gaps": observations.gaps}
    return Contents(header, labels | cells)


def from_contents(contents: Contents) -> Observations:
    header, arrays = contents.header, contents.arrays
    spelled = enumerate(zip(header["modes"], header["date_formats"], strict=True))
    modes = tuple(
        Mode(name, arrays[f"labels/{m}"], date_format, name in header.get("mixed", ()))
        for m, (name, date_format) in spelled
    )
    return Observations(
        modes, arrays["index"], arrays["values"], header["absent"], arrays["gaps"], header["duplicates"]
    )
